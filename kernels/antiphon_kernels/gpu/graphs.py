"""Capturing CUDA graphs, and taking turns with them on a device."""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch

from antiphon_kernels.gpu.buckets import GraphCache

MAX_GRAPHS = 256  # on each device
MAX_HELD_BYTES = 2 << 30  # of static buffers and LMs that those graphs keep alive

_capture_lock = threading.Lock()  # PyTorch allows one capture at a time in a process
_registry_lock = threading.Lock()
_graphs_by_device: dict[torch.device, "DeviceGraphs"] = {}


def resolve_device(device: torch.device | str) -> torch.device:
    """The device with its index, so that `cuda` and `cuda:0` are one key."""
    device = torch.device(device)
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


def graphs_on(device: torch.device) -> "DeviceGraphs":
    with _registry_lock:
        if device not in _graphs_by_device:
            _graphs_by_device[device] = DeviceGraphs(device)
        return _graphs_by_device[device]


class DeviceGraphs:
    """The static buffers and graphs of one device, with the stream on which they run.

    The graphs share their scratch memory. That is safe because they run one at a time, and keep
    nothing there from one run to the next. On the CPU there is only the cache and the lock.

    They are recorded on a stream that runs nothing, so that cuBLAS's workspace for it is part of
    that scratch. PyTorch frees a stream's workspace with any graph that was recorded there, and
    anywhere else the other graphs would go on writing to memory that is no longer theirs.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.cache = GraphCache(MAX_GRAPHS, MAX_HELD_BYTES)
        self._lock = threading.RLock()
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._recording_stream: torch.cuda.Stream | None = None
        self._sharing: weakref.WeakSet[torch.cuda.CUDAGraph] = weakref.WeakSet()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Have the cache and the stream alone, after the work that the caller has queued."""
        with self._lock, torch.inference_mode():
            if self._stream is None:
                yield
                return
            self._stream.wait_stream(torch.cuda.current_stream(self.device))
            with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
                try:
                    yield
                except torch.OutOfMemoryError:
                    self.cache.clear()  # so that the next call, or a smaller one, has room
                    raise
                finally:
                    self._stream.synchronize()

    @contextmanager
    def on_trial(self) -> Iterator[None]:
        """For a model's start-up check. If it fails, no graph is left to keep its weights alive."""
        try:
            yield
        except Exception:
            with self._lock:
                self.cache.clear()
            raise

    def capture(self, work: Callable[[], object], *, raw: bool = False) -> torch.cuda.CUDAGraph:
        """Run `work` once, to compile and load what it needs, then record it. Needs `exclusive`.

        A `raw` graph is one to be built into another.
        """
        work()
        graph = torch.cuda.CUDAGraph(keep_graph=raw)
        # A pool ends with its last graph, so one of them is held while its pool is joined.
        neighbour = next(iter(self._sharing), None)
        pool = torch.cuda.graph_pool_handle() if neighbour is None else neighbour.pool()
        if neighbour is None:  # of another priority, as PyTorch hands out each stream many times
            self._recording_stream = torch.cuda.Stream(self.device, priority=-1)
        with _capture_lock, torch.cuda.stream(self._recording_stream):
            # The pool cannot use what the run above has left cached, nor free it while recording.
            torch.cuda.empty_cache()
            # In a stricter mode, memory that any thread frees meanwhile can break the capture.
            graph.capture_begin(pool=pool, capture_error_mode="relaxed")
            try:
                work()
                graph.capture_end()
            except BaseException:
                self._abandon(graph, pool)
                raise
        self._sharing.add(graph)
        return graph

    def _abandon(self, graph: torch.cuda.CUDAGraph, pool: tuple[int, int]) -> None:
        """Leave a failed capture, so that the device is fit for the next thing to be tried."""
        self._sharing.clear()
        try:
            graph.capture_end()
        except RuntimeError:
            # It gave up before it told the allocator and the random number generator.
            with suppress(RuntimeError, AttributeError):
                torch._C._cuda_endAllocateToPool(self.device.index, pool)
            generator = torch.cuda.default_generators[self.device.index]
            generator.graphsafe_set_state(generator.clone_state())
