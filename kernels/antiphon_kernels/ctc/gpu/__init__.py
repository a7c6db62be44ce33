"""CTC decoding on a GPU. Only `triton_backend` and what it imports need Triton."""

from antiphon_kernels.ctc.gpu.backend import check_device

__all__ = ["check_device"]
