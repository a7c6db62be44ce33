"""Work on a device over static buffers: one copy in, one graph, one copy out."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from numpy.typing import NDArray
from torch import Tensor

from antiphon_kernels.gpu.graphs import DeviceGraphs

_ALIGNMENT = 128  # bytes; a multiple of every item size, and of the widest load
Tensors = Mapping[str, Tensor]


class BufferSpec(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    on_host: bool = True  # if not, it is left out of the block and of the copies

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class StagingBuffers:
    """Zeroed fields in one block, as tensors in `device` and as arrays in `host`."""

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


class LogProbSource(Hashable, Protocol):
    """Makes a batch's log-probabilities inside a program, from inputs of its own.

    It is part of the key of a graph, so it is hashable and holds nothing of any one request.
    """

    @property
    def batch(self) -> int: ...

    @property
    def frames(self) -> int: ...

    def fields(self) -> Mapping[str, BufferSpec]: ...

    def log_probs(self, inputs: Tensors) -> Tensor:
        """Contiguous [batch, frames, vocab], without waiting for the device."""


def memory_of(tensors: Iterable[Tensor]) -> dict[int, int]:
    """The bytes behind some tensors, by address."""
    storages = [tensor.untyped_storage() for tensor in tensors]
    return {storage.data_ptr(): storage.nbytes() for storage in storages}


class GraphProgram:
    """`work(inputs, outputs)`, replayed from a graph if `captured`. Make and run it in `exclusive`.

    A graph holds addresses, not objects. So `work` is kept, and with it all that it reads; `holds`
    names the tensors among that which count towards the size of the cache. `work` runs once
    before it is captured: on zeros, or on the `example` of its inputs.
    """

    def __init__(
        self,
        graphs: DeviceGraphs,
        inputs: Mapping[str, BufferSpec],
        outputs: Mapping[str, BufferSpec],
        work: Callable[[Tensors, Tensors], None],
        *,
        captured: bool,
        holds: Iterable[Tensor] = (),
        example: Mapping[str, NDArray[Any]] | None = None,
    ) -> None:
        self.inputs = StagingBuffers(inputs, graphs.device)
        if example:
            self.inputs.write_rows(**example)
            self.inputs.upload()
        self.outputs = StagingBuffers(outputs, graphs.device)
        self._work = partial(work, self.inputs.device, self.outputs.device)
        self._graph = graphs.capture(self._work) if captured else None
        buffers = [*self.inputs.device.values(), *self.outputs.device.values()]
        self.memory = memory_of([*buffers, *holds])

    def run(self) -> Mapping[str, NDArray[Any]]:
        """The outputs for what is now in `inputs`. The next run overwrites them."""
        self.inputs.upload()
        if self._graph is None:
            self._work()
        else:
            self._graph.replay()
        self.outputs.download()
        return self.outputs.host
