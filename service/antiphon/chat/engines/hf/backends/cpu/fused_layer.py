"""A whole dense layer in one call.

Between two multiplications the weights have pushed Python out of the processor's caches, so each
return to it is slow. For a small model those returns were a third of a step.
"""

from typing import NamedTuple

import numpy as np

from antiphon.chat.engines.hf.backends.cpu.kernels import (
    AttentionInputs,
    Floats,
    Panels,
    add_norm,
    attend,
    matmul,
    rotate_and_store,
    swiglu,
)
from antiphon.chat.engines.hf.backends.cpu.matmul_tile import PANEL
from antiphon_kernels.jit import math_kernel


class LinearArrays(NamedTuple):
    panels: Panels
    bias: Floats  # or empty
    outputs: int


class LayerArrays(NamedTuple):
    attention_norm: Floats
    qkv: LinearArrays
    qk_norm: Floats  # or empty
    out: LinearArrays
    mlp_norm: Floats
    gate_up: LinearArrays
    down: LinearArrays
    window: int
    residual_scale: float
    eps: float


@math_kernel()
def _trimmed(values: Floats, width: int) -> Floats:
    """Without the columns that fill up the last panel."""
    if values.shape[1] == width:
        return values
    kept = np.empty((len(values), width), np.float32)
    for row in range(len(values)):
        for column in range(width):
            kept[row, column] = values[row, column]
    return kept


@math_kernel()
def _project(x: Floats, linear: LinearArrays) -> Floats:
    every_row = np.empty((1, 2), np.int32)
    every_row[0, 0], every_row[0, 1] = 0, len(x)
    out = np.empty((len(x), linear.panels.weights.shape[2] * PANEL), np.float32)
    matmul(x, linear.panels, every_row, out)
    for row in range(len(out)):
        for column in range(len(linear.bias)):
            out[row, column] += linear.bias[column]
    return _trimmed(out, linear.outputs)


@math_kernel()
def run_layer(
    hidden: Floats,
    layer: LayerArrays,
    keys: Floats,
    values: Floats,
    tokens: AttentionInputs,
    threads: int,
) -> None:
    """Add the layer's attention and its MLP to hidden [tokens, hidden_size]."""
    count, kv_heads, dim = len(hidden), keys.shape[1], keys.shape[2]
    heads = layer.qkv.outputs // dim - 2 * kv_heads
    x = np.empty(hidden.shape, np.float32)
    add_norm(hidden, hidden, 0.0, layer.attention_norm, layer.eps, x)

    qkv = _project(x, layer.qkv).reshape(count, heads + 2 * kv_heads, dim)
    rotate_and_store(qkv, layer.qk_norm, layer.eps, keys, values, tokens)
    attended = np.empty((count, heads, values.shape[3]), np.float32)
    attend(qkv, keys, values, tokens, layer.window, threads, attended)
    by_head = _trimmed(attended.reshape(count * heads, values.shape[3]), dim)
    update = _project(by_head.reshape(count, heads * dim), layer.out)
    add_norm(hidden, update, layer.residual_scale, layer.mlp_norm, layer.eps, x)

    activated = np.empty((count, layer.gate_up.outputs // 2), np.float32)
    swiglu(_project(x, layer.gate_up), activated)
    update = _project(activated, layer.down)
    for token in range(count):
        for i in range(hidden.shape[1]):
            hidden[token, i] += np.float32(layer.residual_scale) * update[token, i]
