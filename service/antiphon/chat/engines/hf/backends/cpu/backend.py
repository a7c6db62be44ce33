"""Tensors in and out of the numba kernels."""

import contextlib
import itertools
import math
import threading
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from antiphon.chat.engines.hf.backends.batch import Batch
from antiphon.chat.engines.hf.backends.cpu import kernels
from antiphon.chat.engines.hf.backends.cpu.fused_layer import LayerArrays, LinearArrays, run_layer
from antiphon.chat.engines.hf.backends.cpu.matmul_tile import LANES, PANEL, WIDENS_FLOAT16
from antiphon.chat.engines.hf.backends.cpu.thread_count import ThreadCount
from antiphon.chat.engines.hf.backends.quantization import GROUP_SIZE, Int8Weights, quantize
from antiphon.chat.engines.hf.backends.reference import (
    AttnSpec,
    Backend,
    DenseLayer,
    FusedLayer,
    KvCache,
    Matrices,
    Rotation,
)
from antiphon.chat.engines.hf.scheduling.block_pool import BLOCK_SIZE

_BITS = {
    torch.bfloat16: torch.uint16,
    torch.float16: torch.int16,
    torch.float32: torch.float32,
    torch.int8: torch.int8,
}
_ALL_ROWS = np.array([[0, 2**31 - 1]], np.int32)
_NO_NORM = np.empty((0, 0), np.float32)
_ONE_CALLER = threading.Lock()  # numba's last-resort thread pool aborts under two at once
_NO_WINDOW = 2**31
_QUANTIZED_AT_ONCE = 32 * PANEL  # rows, whose copies in float32 stay small
_SLAB_BYTES = 64 << 20

Guard = contextlib.AbstractContextManager[Any]


class PanelMatrices(Matrices):
    """`weights` and `scales` are laid out as `kernels.Panels` says."""

    def __init__(self, weights: Tensor, scales: Tensor, outputs: int, guard: Guard) -> None:
        super().__init__(weights)
        self.panels = kernels.Panels(weights.view(_BITS[weights.dtype]).numpy(), scales.numpy())
        self.outputs, self._width = outputs, _padded(outputs)
        self._scales, self._guard = scales, guard

    @property
    def nbytes(self) -> int:
        return self.weights.nbytes + self._scales.nbytes

    def __call__(self, x: Tensor) -> Tensor:
        return self._matmul(x, _ALL_ROWS, np.empty((x.shape[0], self._width), np.float32))

    def grouped(self, x: Tensor, spans: Tensor) -> Tensor:
        return self._matmul(x, spans.numpy(), np.zeros((x.shape[0], self._width), np.float32))

    def assign(self, group: int, weight: Tensor) -> None:
        _fill_panels(self.weights[group : group + 1], weight[None])

    def rows(self, indices: Tensor) -> Tensor:
        place = 0, indices % PANEL // LANES, indices // PANEL, slice(None), indices % LANES
        if self.weights.dtype == torch.int8:
            return Int8Weights(self.weights[place], self._scales[place]).dequantize()
        return self.weights[place].float()

    def _matmul(self, x: Tensor, spans: kernels.Ints, out: kernels.Floats) -> Tensor:
        with self._guard:
            kernels.matmul(x.numpy(), self.panels, spans, out)
        return _trimmed(out, self.outputs)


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
        panels = self._new_panels(groups, outputs, inputs, dtype)
        _fill_panels(panels, weights)
        no_scales = self._new_panels(groups, outputs, 0, torch.float32)
        return PanelMatrices(panels, no_scales, outputs, self._guard)

    def int8_matrices(self, weights: Tensor) -> Matrices:
        groups, outputs, inputs = weights.shape
        panels = self._new_panels(groups, outputs, inputs, torch.int8)
        scales = self._new_panels(groups, outputs, -(-inputs // GROUP_SIZE), torch.float32)
        for group, start in itertools.product(range(groups), range(0, outputs, _QUANTIZED_AT_ONCE)):
            rounded = quantize(weights[group, None, start : start + _QUANTIZED_AT_ONCE])
            _fill_panels(panels[group, None, :, start // PANEL :], rounded.values)
            _fill_panels(scales[group, None, :, start // PANEL :], rounded.scales)
        return PanelMatrices(panels, scales, outputs, self._guard)

    def fuse(self, layer: DenseLayer) -> FusedLayer:
        qkv, out, gate_up, down = (_linear_arrays(*each) for each in layer.projections)
        arrays = LayerArrays(
            attention_norm=layer.attention_norm.numpy(),
            qkv=qkv,
            qk_norm=_qk_norm(layer.attention),
            out=out,
            mlp_norm=layer.mlp_norm.numpy(),
            gate_up=gate_up,
            down=down,
            window=layer.attention.window or _NO_WINDOW,
            residual_scale=float(layer.residual_scale),
            eps=layer.attention.norm_eps,
        )

        def run(hidden: Tensor, cache: KvCache, batch: Batch, rotation: Rotation) -> None:
            keys, values = cache.keys.numpy(), cache.values.numpy()
            tokens = self._attention_inputs(batch, rotation)
            with self._guard:
                run_layer(hidden.numpy(), arrays, keys, values, tokens, self._threads)

        return run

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
        tokens, count = self._attention_inputs(batch, rotation), qkv.shape[0]
        heads = qkv.numpy().reshape(count, -1, attention.head_dim)
        keys, values = cache.keys.numpy(), cache.values.numpy()
        norm = _qk_norm(attention)
        kernels.rotate_and_store(heads, norm, attention.norm_eps, keys, values, tokens)
        out = np.empty((count, attention.heads, values.shape[3]), np.float32)
        window = attention.window or _NO_WINDOW
        with self._guard:
            kernels.attend(heads, keys, values, tokens, window, self._threads, out)
        return _trimmed(out, attention.head_dim).view(count, -1)

    def _attention_inputs(self, batch: Batch, rotation: Rotation) -> kernels.AttentionInputs:
        if self._tokens is None or self._tokens[0] is not rotation:  # once a step
            fields = (batch.positions, batch.tables, batch.blocks, *rotation)
            self._tokens = rotation, kernels.AttentionInputs(*(field.numpy() for field in fields))
        return self._tokens[1]

    def _use_threads(self, threads: int) -> None:
        self._threads = threads
        numba.set_num_threads(threads)
        torch.set_num_threads(threads)  # second, as numba's first call resets the OpenMP they share

    def _new_panels(self, groups: int, outputs: int, depth: int, dtype: torch.dtype) -> Tensor:
        shape = (groups, 2, _padded(outputs) // PANEL, depth, LANES)
        size = math.prod(shape) * dtype.itemsize
        values = self._allocate(size).view(dtype) if size else torch.empty(0, dtype=dtype)
        return values.view(shape)

    def _allocate(self, size: int) -> Tensor:
        """Zeroed bytes, cut from slabs: numpy asks Linux for huge pages only for large arrays."""
        if size > len(self._slab):
            slab = np.zeros(max(size, _SLAB_BYTES) + 64, np.uint8)
            self._slab = torch.from_numpy(slab[-slab.ctypes.data % 64 :])
        taken, self._slab = self._slab[:size], self._slab[size:]
        return taken


def _linear_arrays(matrices: Matrices, bias: Tensor | None) -> LinearArrays:
    assert isinstance(matrices, PanelMatrices)
    values = np.empty(0, np.float32) if bias is None else bias.numpy()
    return LinearArrays(matrices.panels, values, matrices.outputs)


def _qk_norm(attention: AttnSpec) -> kernels.Floats:
    return _NO_NORM if attention.qk_norm is None else attention.qk_norm.numpy()


def _fill_panels(panels: Tensor, weights: Tensor) -> None:
    """From [groups, outputs, inputs]."""
    if missing := -weights.shape[1] % PANEL:
        weights = pad(weights, (0, 0, 0, missing))
    by_half = weights.unflatten(1, (-1, 2, LANES)).permute(0, 2, 1, 4, 3)
    panels[:, :, : by_half.shape[2]] = by_half


def _padded(width: int) -> int:
    return -(-width // PANEL) * PANEL


def _trimmed(values: kernels.Floats, width: int) -> Tensor:
    if values.shape[-1] != width:
        values = np.ascontiguousarray(values[..., :width])
    return torch.from_numpy(values)
