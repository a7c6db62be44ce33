"""Transducer decoding on a GPU. Only `triton_backend` and what it imports need Triton."""

from antiphon_kernels.transducer.gpu.backend import check_device, choose_path

__all__ = ["check_device", "choose_path"]
