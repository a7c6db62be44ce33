"""CTC decoding on a GPU. Only `triton_backend` and what it imports need Triton."""

from antiphon_kernels.ctc.gpu.backend import GpuBackend, check_device

__all__ = ["GpuBackend", "check_device"]
