"""Launching the Triton kernels. Nothing here waits for the device, so a step can be captured."""

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from antiphon.chat.engines.hf.backends.batch import Batch
from antiphon.chat.engines.hf.backends.gpu import attention as paged
from antiphon.chat.engines.hf.backends.gpu import layers
from antiphon.chat.engines.hf.backends.reference import (
    AttnSpec,
    Backend,
    KvCache,
    Matrices,
    Rotation,
)
from antiphon.chat.engines.hf.scheduling.block_pool import BLOCK_SIZE

_MAX_SPLITS = 16
_PROGRAMS = 512  # about as many as keep a large card busy


class TritonMatrices(Matrices):
    def grouped(self, x: Tensor, spans: Tensor) -> Tensor:
        groups, outputs, inputs = self.weights.shape
        out = x.new_zeros(len(x), outputs)
        rows = 16 if len(x) <= 16 * groups else 64
        grid = (max(cdiv(len(x), groups * rows), 1), cdiv(outputs, 64), groups)
        depth = min(max(next_power_of_2(inputs), 16), 256 // x.element_size())
        layers.grouped_matmul[grid](
            x, self.weights, spans, out, inputs, outputs, ROWS=rows, COLUMNS=64, DEPTH=depth
        )
        return out


class TritonBackend(Backend):
    name = "triton"
    capturable = True

    def matrices(self, weights: Tensor) -> Matrices:
        return TritonMatrices(super().matrices(weights).weights)

    def add_norm(
        self, hidden: Tensor, update: Tensor | None, scale: float, weight: Tensor, eps: float
    ) -> Tensor:
        count, size = hidden.shape
        out = torch.empty_like(hidden, dtype=self.dtype)
        layers.add_norm[(count,)](
            hidden, update, weight, out, scale, eps, size, next_power_of_2(size), num_warps=8
        )
        return out

    def swiglu(self, gate_up: Tensor) -> Tensor:
        count, size = len(gate_up), gate_up.shape[1] // 2
        out = gate_up.new_empty(count, size)
        layers.swiglu[count, cdiv(size, 1024)](gate_up, out, size, COLUMNS=1024)
        return out

    def attend(
        self, qkv: Tensor, attention: AttnSpec, cache: KvCache, batch: Batch, rotation: Rotation
    ) -> Tensor:
        heads, kv_heads, dim, window, qk_norm, eps = attention
        count, chunks, group = len(qkv), len(batch.starts) - 1, heads // kv_heads
        width = max(next_power_of_2(dim), 16)
        common = (qkv, *cache, batch.positions, batch.tables, batch.blocks)
        shape = (heads, kv_heads, dim, width, BLOCK_SIZE)
        paged.rotate_and_store[count, heads + kv_heads](
            *common, *rotation, qk_norm, eps, *shape, num_warps=1
        )

        out = parts = qkv.new_empty(count, heads * dim)
        rows, splits, log_sums = 64, 1, None
        if batch.longest == 1:  # too few queries to fill the card, so their keys are shared out
            rows, splits = 16, min(cdiv(_PROGRAMS, chunks * kv_heads), _MAX_SPLITS)
            parts = qkv.new_empty(count, heads, splits, dim, dtype=torch.float32)
            log_sums = qkv.new_empty(count, heads, splits, dtype=torch.float32)
        keys = 64 if width * qkv.element_size() <= 256 else 32  # to fit in shared memory
        paged.attend[cdiv(batch.longest * group, rows), chunks, kv_heads * splits](
            *common,
            batch.starts,
            parts,
            log_sums,
            window or 2**30,
            splits,
            *shape,
            ROWS=rows,
            KEYS=keys,
            num_stages=2,
        )
        if log_sums is not None:
            paged.merge[(count * heads,)](parts, log_sums, out, splits, dim, width, _MAX_SPLITS)
        return out
