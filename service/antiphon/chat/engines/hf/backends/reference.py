"""The five operations that the decoder is made of, in plain torch.

This is the reference that the CPU and Triton back ends are checked against, and what runs if
their check fails.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from antiphon.chat.engines.hf.backends.batch import Batch
from antiphon.chat.engines.hf.backends.quantization import quantize
from antiphon.chat.engines.hf.scheduling.block_pool import BLOCK_SIZE


class AttnSpec(NamedTuple):
    """What is fixed about one layer's attention on this rank."""

    heads: int
    kv_heads: int
    head_dim: int
    window: int | None
    qk_norm: Tensor | None  # [2, head_dim]
    norm_eps: float


class Rotation(NamedTuple):
    cos: Tensor  # [tokens, head_dim / 2], float32
    sin: Tensor
    query_scale: Tensor  # [tokens]: the softmax scale, and log-n if it is on


class KvCache(NamedTuple):
    """One layer's keys and values: [blocks, kv_heads, ...], the rest as its back end likes."""

    keys: Tensor
    values: Tensor


class Matrices:
    """One matrix, or one for each expert or adapter."""

    def __init__(self, weights: Tensor) -> None:
        self.weights = weights  # [groups, outputs, inputs]

    @property
    def nbytes(self) -> int:
        return self.weights.nbytes

    def __call__(self, x: Tensor) -> Tensor:
        """[tokens, inputs] to [tokens, outputs], by the only matrix."""
        return functional.linear(x, self.weights[0])

    def grouped(self, x: Tensor, spans: Tensor) -> Tensor:
        """Matrix g takes the rows from spans[g, 0] up to spans[g, 1]. Other rows give zero."""
        out = x.new_zeros(len(x), self.weights.shape[1])
        for weight, (start, stop) in zip(self.weights, spans.tolist(), strict=True):
            out[start:stop] = functional.linear(x[start:stop], weight)
        return out

    def assign(self, group: int, weight: Tensor) -> None:
        """Overwrite one matrix in place, with [outputs, inputs]."""
        self.weights[group].copy_(weight)

    def rows(self, indices: Tensor) -> Tensor:
        """Rows of the only matrix, as an embedding table, in float32."""
        return self.weights[0][indices].float()


class DenseLayer(NamedTuple):
    """A layer with no experts, held whole. Each projection is its matrix and its bias."""

    attention_norm: Tensor
    attention: AttnSpec
    mlp_norm: Tensor
    projections: list[tuple[Matrices, Tensor | None]]  # qkv, out, gate_up and down
    residual_scale: float


FusedLayer = Callable[[Tensor, KvCache, Batch, Rotation], None]  # updates the hidden state in place


class Backend:
    name = "torch"
    capturable = False  # whether a step never waits for the device

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device = device
        self.dtype = dtype  # of activations and the cache

    def stepping(self) -> AbstractContextManager[None]:
        """Surrounds each step."""
        return nullcontext()

    def matrices(self, weights: Tensor) -> Matrices:
        """Take over [groups, outputs, inputs], which may be a view of a mapped file."""
        return Matrices(weights.to(self.device, self.dtype, copy=True).contiguous())

    def int8_matrices(self, weights: Tensor) -> Matrices:
        """As `matrices`, rounded to 8 bits. They cannot be assigned to."""
        return self.matrices(quantize(weights).dequantize())

    def fuse(self, layer: DenseLayer) -> FusedLayer | None:
        """The layer as one operation, if that is faster here."""
        return None

    def new_cache(self, blocks: int, attention: AttnSpec) -> KvCache:
        shape = (blocks, attention.kv_heads, BLOCK_SIZE, attention.head_dim)
        return KvCache(*(torch.empty(shape, dtype=self.dtype, device=self.device) for _ in "kv"))

    def add_norm(
        self, hidden: Tensor, update: Tensor | None, scale: float, weight: Tensor, eps: float
    ) -> Tensor:
        """Add `scale * update` to the float32 `hidden` in place, and return its RMS norm."""
        if update is not None:
            hidden.add_(update, alpha=scale)
        return _rms_norm(hidden, weight, eps).to(self.dtype)

    def swiglu(self, gate_up: Tensor) -> Tensor:
        gate, up = gate_up.chunk(2, -1)
        return functional.silu(gate) * up

    def attend(
        self, qkv: Tensor, attention: AttnSpec, cache: KvCache, batch: Batch, rotation: Rotation
    ) -> Tensor:
        """Rotate, store the new keys and values, and attend. `qkv` may be overwritten.

        [tokens, (heads + 2 * kv_heads) * head_dim] to [tokens, heads * head_dim].
        """
        heads, kv_heads, head_dim, window, qk_norm, eps = attention
        q, k, v = qkv.view(len(qkv), -1, head_dim).split([heads, kv_heads, kv_heads], 1)
        if qk_norm is not None:
            q, k = _rms_norm(q, qk_norm[0], eps), _rms_norm(k, qk_norm[1], eps)
        q = (_rotate(q, rotation) * rotation.query_scale[:, None, None]).to(self.dtype)
        block = batch.blocks[batch.tables + batch.positions // BLOCK_SIZE]
        cache.keys[block, :, batch.positions % BLOCK_SIZE] = _rotate(k, rotation).to(self.dtype)
        cache.values[block, :, batch.positions % BLOCK_SIZE] = v

        out = torch.empty_like(q)
        positions, tables = batch.positions.tolist(), batch.tables.tolist()
        for start, stop in pairwise(batch.starts.tolist()):
            seen = torch.arange(positions[stop - 1] + 1, device=self.device)
            block = batch.blocks[tables[start] + seen // BLOCK_SIZE]
            keys, values = (part[block, :, seen % BLOCK_SIZE] for part in cache)
            age = batch.positions[start:stop, None] - seen
            out[start:stop] = functional.scaled_dot_product_attention(
                q[None, start:stop].transpose(1, 2),
                keys[None].transpose(1, 2),
                values[None].transpose(1, 2),
                attn_mask=(age >= 0) & (age < (window or len(seen))),
                scale=1.0,
                enable_gqa=True,
            )[0].transpose(0, 1)
        return out.flatten(1)


def _rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    x = x.float()
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight


def _rotate(x: Tensor, rotation: Rotation) -> Tensor:
    first, second = x.chunk(2, -1)  # [tokens, heads, head_dim / 2]
    cos, sin = rotation.cos[:, None], rotation.sin[:, None]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)
