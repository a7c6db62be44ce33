"""Named static buffers in one block, so that all of them cross to or from a device in one copy."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray

_ALIGNMENT = 128  # bytes; a multiple of every item size, and of the widest load


class BufferSpec(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    on_host: bool = True  # if not, it is left out of the block and of the copies

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class StagingBuffers:
    """Zeroed fields, as tensors in `device` and as arrays in `host`."""

    def __init__(self, fields: Mapping[str, BufferSpec], device: torch.device) -> None:
        starts, size = {}, 0
        for name, field in fields.items():
            if field.on_host:
                starts[name] = size
                size += -(-field.nbytes // _ALIGNMENT) * _ALIGNMENT
        self._host_block = torch.zeros(size, dtype=torch.uint8, pin_memory=device.type == "cuda")
        self._block = torch.zeros(size, dtype=torch.uint8, device=device)

        def view(block: torch.Tensor, name: str) -> torch.Tensor:
            field = fields[name]
            return block.narrow(0, starts[name], field.nbytes).view(field.dtype).view(field.shape)

        self.host: dict[str, NDArray[Any]] = {
            name: view(self._host_block, name).numpy() for name in starts
        }
        self.device = {
            name: view(self._block, name)
            if field.on_host
            else torch.zeros(field.shape, dtype=field.dtype, device=device)
            for name, field in fields.items()
        }

    def write_rows(self, **columns: Any) -> None:
        """Write the first rows of some fields on the host, and zero the rest."""
        for name, values in columns.items():
            self.host[name][: len(values)] = values
            self.host[name][len(values) :] = 0

    def upload(self) -> None:
        """Queue the copy to the device on the current stream."""
        self._block.copy_(self._host_block, non_blocking=True)

    def download(self) -> None:
        """Copy to the host, and wait for that and for everything before it on the stream."""
        self._host_block.copy_(self._block)
