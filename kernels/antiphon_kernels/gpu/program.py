"""Work on a device over static buffers: one copy in, one graph, one copy out."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any, Protocol

from numpy.typing import NDArray
from torch import Tensor

from antiphon_kernels.gpu.graphs import DeviceGraphs
from antiphon_kernels.gpu.staging import BufferSpec, StagingBuffers

Tensors = Mapping[str, Tensor]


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
    names the tensors among that which count towards the size of the cache.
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
    ) -> None:
        self.inputs = StagingBuffers(inputs, graphs.device)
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
