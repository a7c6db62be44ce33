"""Tensors in and out of the numba kernels."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from antiphon.chat.engines.hf.backends.batch import Batch
from antiphon.chat.engines.hf.backends.cpu import kernels
from antiphon.chat.engines.hf.backends.cpu.matmul_tile import PANEL, WIDENS_FLOAT16
from antiphon.chat.engines.hf.backends.cpu.thread_count import ThreadCount
from antiphon.chat.engines.hf.backends.reference import (
    AttnSpec,
    Backend,
    KvCache,
    Matrices,
    Rotation,
)
from antiphon.chat.engines.hf.scheduling.block_pool import BLOCK_SIZE

_BITS = {torch.bfloat16: torch.uint16, torch.float16: torch.int16, torch.float32: torch.float32}
_ALL_ROWS = np.array([[0, 2**31 - 1]], np.int32)
_NO_NORM = np.empty((0, 0), np.float32)
_ONE_CALLER = threading.Lock()  # numba's last-resort thread pool aborts under two at once
_SLAB_BYTES = 64 << 20

Guard = contextlib.AbstractContextManager[Any]


class PanelMatrices(Matrices):
    """`weights` is [groups, outputs / PANEL, inputs, PANEL]: the order that the kernel reads."""

    def __init__(self, panels: Tensor, outputs: int, guard: Guard) -> None:
        super().__init__(panels)
        self._panels = panels.view(_BITS[panels.dtype]).numpy()
        self._outputs, self._width = outputs, _padded(outputs)
        self._guard = guard

    def __call__(self, x: Tensor) -> Tensor:
        return self._matmul(x, _ALL_ROWS, np.empty((x.shape[0], self._width), np.float32))

    def grouped(self, x: Tensor, spans: Tensor) -> Tensor:
        return self._matmul(x, spans.numpy(), np.zeros((x.shape[0], self._width), np.float32))

    def assign(self, group: int, weight: Tensor) -> None:
        _fill_panels(self.weights[group : group + 1], weight[None])

    def rows(self, indices: Tensor) -> Tensor:
        return self.weights[0, indices // PANEL, :, indices % PANEL].float()

    def _matmul(self, x: Tensor, spans: kernels.Ints, out: kernels.Floats) -> Tensor:
        with self._guard:
            kernels.matmul(x.numpy(), self._panels, spans, out)
        return _trimmed(out, self._outputs)


class CpuBackend(Backend):
    """Use it on the thread that made it, whose count of threads is the most that it takes."""

    name = "numba"

    def __init__(self) -> None:
        super().__init__(torch.device("cpu"), torch.float32)
        self._count = ThreadCount(min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS))
        self._use_threads(self._count.current)
        shared = numba.threading_layer() == "workqueue"
        self._guard: Guard = _ONE_CALLER if shared else contextlib.nullcontext()
        self._slab = torch.empty(0, dtype=torch.uint8)
        self._tokens: tuple[Rotation, kernels.AttentionInputs] | None = None

    @contextlib.contextmanager
    def stepping(self) -> Iterator[None]:
        if (threads := self._count.before_step()) != self._threads:
            self._use_threads(threads)
        yield
        self._count.after_step()

    def matrices(self, weights: Tensor) -> Matrices:
        dtype = weights.dtype
        if dtype not in _BITS or (dtype == torch.float16 and not WIDENS_FLOAT16):
            dtype = torch.float32
        groups, outputs, inputs = weights.shape
        shape = (groups, _padded(outputs) // PANEL, inputs, PANEL)
        panels = self._allocate(int(np.prod(shape)) * dtype.itemsize).view(dtype).view(shape)
        _fill_panels(panels, weights)
        return PanelMatrices(panels, outputs, self._guard)

    def new_cache(self, blocks: int, attention: AttnSpec) -> KvCache:
        heads, dim = attention.kv_heads, attention.head_dim
        keys = torch.empty(blocks, heads, dim, BLOCK_SIZE)
        return KvCache(keys, torch.empty(blocks, heads, BLOCK_SIZE, _padded(dim)))

    def add_norm(
        self, hidden: Tensor, update: Tensor | None, scale: float, weight: Tensor, eps: float
    ) -> Tensor:
        state = hidden.numpy()
        out = np.empty_like(state)
        if update is None:
            kernels.add_norm(state, state, 0.0, weight.numpy(), eps, out)
        else:
            kernels.add_norm(state, update.numpy(), scale, weight.numpy(), eps, out)
        return torch.from_numpy(out)

    def swiglu(self, gate_up: Tensor) -> Tensor:
        values = gate_up.numpy()
        out = np.empty((len(values), values.shape[1] // 2), np.float32)
        kernels.swiglu(values, out)
        return torch.from_numpy(out)

    def attend(
        self, qkv: Tensor, attention: AttnSpec, cache: KvCache, batch: Batch, rotation: Rotation
    ) -> Tensor:
        if self._tokens is None or self._tokens[0] is not rotation:  # once a step
            fields = (batch.positions, batch.tables, batch.blocks, *rotation)
            self._tokens = rotation, kernels.AttentionInputs(*(field.numpy() for field in fields))
        tokens, count = self._tokens[1], qkv.shape[0]
        heads = qkv.numpy().reshape(count, -1, attention.head_dim)
        keys, values = cache.keys.numpy(), cache.values.numpy()
        norm = _NO_NORM if attention.qk_norm is None else attention.qk_norm.numpy()
        kernels.rotate_and_store(heads, norm, attention.norm_eps, keys, values, tokens)
        out = np.empty((count, attention.heads, values.shape[3]), np.float32)
        window = attention.window or 2**31
        with self._guard:
            kernels.attend(heads, keys, values, tokens, window, self._threads, out)
        return _trimmed(out, attention.head_dim).view(count, -1)

    def _use_threads(self, threads: int) -> None:
        self._threads = threads
        numba.set_num_threads(threads)
        torch.set_num_threads(threads)  # second, as numba's first call resets the OpenMP they share

    def _allocate(self, size: int) -> Tensor:
        """Zeroed bytes, cut from slabs: numpy asks Linux for huge pages only for large arrays."""
        if size > len(self._slab):
            slab = np.zeros(max(size, _SLAB_BYTES) + 64, np.uint8)
            self._slab = torch.from_numpy(slab[-slab.ctypes.data % 64 :])
        taken, self._slab = self._slab[:size], self._slab[size:]
        return taken


def _fill_panels(panels: Tensor, weights: Tensor) -> None:
    whole, rest = divmod(weights.shape[1], PANEL)
    panels[:, :whole] = weights[:, : whole * PANEL].unflatten(1, (whole, PANEL)).mT
    if rest:
        panels[:, whole, :, :rest] = weights[:, whole * PANEL :].mT


def _padded(width: int) -> int:
    return -(-width // PANEL) * PANEL


def _trimmed(values: kernels.Floats, width: int) -> Tensor:
    if values.shape[-1] != width:
        values = np.ascontiguousarray(values[..., :width])
    return torch.from_numpy(values)
