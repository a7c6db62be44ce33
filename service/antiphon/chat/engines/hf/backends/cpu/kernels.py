"""The decoder's operations as numba functions over float32 arrays."""

from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from antiphon.chat.engines.hf.backends.cpu.matmul_tile import PANEL, ROWS, multiply_tile
from antiphon.chat.engines.hf.scheduling.block_pool import BLOCK_SIZE
from antiphon_kernels.jit import math_kernel

Floats = NDArray[np.float32]
Ints = NDArray[np.int32]

assert BLOCK_SIZE == PANEL  # a block's keys are one panel


class AttentionInputs(NamedTuple):
    """The fields of a `Batch` and its `Rotation` that attention needs."""

    positions: Ints
    tables: Ints
    blocks: Ints
    cos: Floats
    sin: Floats
    query_scale: Floats


class Panels(NamedTuple):
    """Matrices in the order that the tile reads."""

    weights: NDArray[Any]  # [groups, 2, outputs / PANEL, inputs, LANES]
    scales: Floats  # the same, with a row for each GROUP_SIZE of inputs; none unless int8


@math_kernel()
def _multiply(
    x: Floats, weights: NDArray[Any], scales: Floats, out: Floats, add: bool | np.bool_
) -> None:
    tiles = -(-len(x) // ROWS)  # of even sizes, since one of few rows leaves the processor waiting
    for tile in range(tiles):
        start, stop = tile * len(x) // tiles, (tile + 1) * len(x) // tiles
        multiply_tile(x[start:stop], weights, scales, out[start:stop], add)


@math_kernel(parallel=True)
def matmul(x: Floats, panels: Panels, spans: Ints, out: Floats) -> None:
    """x is [tokens, inputs], and spans [groups, 2]."""
    weights, scales = panels.weights, panels.scales
    for panel in numba.prange(weights.shape[2]):
        for group in range(len(weights)):
            start, stop = spans[group, 0], spans[group, 1]
            columns = out[start:stop, panel * PANEL : (panel + 1) * PANEL]
            own_weights, own_scales = weights[group, :, panel], scales[group, :, panel]
            _multiply(x[start:stop], own_weights, own_scales, columns, np.bool_(False))


@math_kernel(fastmath={"contract"})
def _exp(x: np.float32) -> np.float32:
    """e to the x within two units of the last place. Unlike libm's, it vectorises."""
    f32 = np.float32
    x = min(max(x, f32(-60)), f32(60))
    twos = np.floor(x * f32(1.442695041) + f32(0.5))
    r = x - twos * f32(0.693359375) + twos * f32(2.12194440e-4)  # ln 2, in two parts
    series = f32(1 / 120) + r * (f32(1 / 720) + r * f32(1 / 5040))
    series = f32(1 / 2) + r * (f32(1 / 6) + r * (f32(1 / 24) + r * series))
    power = np.int32((np.int32(twos) + np.int32(127)) << np.int32(23)).view(np.float32)
    return f32((f32(1) + r + r * r * series) * power)


@math_kernel()
def _normalise(x: Floats, weight: Floats, eps: float, out: Floats) -> None:
    squares = np.float32(0)
    for i in range(len(x)):
        squares += x[i] * x[i]
    factor = np.float32(1 / np.sqrt(squares / len(x) + eps))
    for i in range(len(x)):
        out[i] = x[i] * factor * weight[i]


@math_kernel()
def add_norm(
    hidden: Floats, update: Floats, scale: float, weight: Floats, eps: float, out: Floats
) -> None:
    for token in range(len(hidden)):
        if scale:
            for i in range(hidden.shape[1]):
                hidden[token, i] += np.float32(scale) * update[token, i]
        _normalise(hidden[token], weight, eps, out[token])


@math_kernel()
def swiglu(gate_up: Floats, out: Floats) -> None:
    size = out.shape[1]
    for token in range(len(out)):
        gate, up = gate_up[token, :size], gate_up[token, size:]
        for i in range(size):
            out[token, i] = gate[i] / (np.float32(1) + _exp(-gate[i])) * up[i]


@math_kernel()
def rotate_and_store(
    qkv: Floats, qk_norm: Floats, eps: float, keys: Floats, values: Floats, tokens: AttentionInputs
) -> None:
    """Rotate the queries of qkv [tokens, heads + 2 * kv_heads, head_dim], and cache the rest.

    keys are [blocks, kv_heads, head_dim, BLOCK_SIZE] and values [blocks, kv_heads, BLOCK_SIZE,
    head_dim or more]. qk_norm is [2, head_dim], or empty.
    """
    kv_heads, dim = keys.shape[1], keys.shape[2]
    heads = qkv.shape[1] - 2 * kv_heads
    for token in range(len(qkv)):
        cos, sin = tokens.cos[token], tokens.sin[token]
        for head in range(heads + kv_heads):
            x = qkv[token, head]
            if len(qk_norm):
                _normalise(x, qk_norm[int(head >= heads)], eps, x)
            scale = tokens.query_scale[token] if head < heads else np.float32(1)
            first, second = x[: dim // 2], x[dim // 2 :]
            for i in range(dim // 2):
                a, b = first[i], second[i]
                first[i] = (a * cos[i] - b * sin[i]) * scale
                second[i] = (b * cos[i] + a * sin[i]) * scale
        index, place = divmod(tokens.positions[token], BLOCK_SIZE)
        block = tokens.blocks[tokens.tables[token] + index]
        for head in range(kv_heads):
            for i in range(dim):
                keys[block, head, i, place] = qkv[token, heads + head, i]
                values[block, head, place, i] = qkv[token, heads + kv_heads + head, i]


@math_kernel()
def _softmax(scores: Floats) -> None:
    # Floats of one sign are ordered as their bits are, and a maximum of integers vectorises.
    bits = scores.view(np.int32)
    high = low = bits[0]
    for i in range(len(bits)):
        high, low = max(high, bits[i]), min(low, bits[i])
    best = np.int32(high if high >= 0 else low).view(np.float32)
    total = np.float32(0)
    for i in range(len(scores)):
        scores[i] = _exp(scores[i] - best)
        total += scores[i]
    share = np.float32(1) / total
    for i in range(len(scores)):
        scores[i] *= share


@math_kernel()
def _attend_head(
    queries: Floats, keys: Floats, values: Floats, table: Ints, seen: tuple[int, int], out: Floats
) -> None:
    """One token's queries [group, head_dim] over one KV head's cache, at the positions `seen`."""
    start, stop = seen
    first, last = start // BLOCK_SIZE, (stop - 1) // BLOCK_SIZE
    scores = np.empty((len(queries), (last + 1) * BLOCK_SIZE), np.float32)
    no_scales = scores[:0]
    for index in range(first, last + 1):
        columns = scores[:, index * BLOCK_SIZE : (index + 1) * BLOCK_SIZE]
        _multiply(queries, keys[table[index]], no_scales, columns, np.bool_(False))
    for head in range(len(queries)):
        _softmax(scores[head, start:stop])
    for index in range(first, last + 1):
        offset = index * BLOCK_SIZE
        low, high = max(start, offset), min(stop, offset + BLOCK_SIZE)
        for column in range(0, out.shape[1], PANEL):
            panel = values[table[index], low - offset :, column:]
            _multiply(scores[:, low:high], panel, no_scales, out[:, column:], index > first)


@math_kernel(parallel=True)
def attend(
    qkv: Floats,
    keys: Floats,
    values: Floats,
    tokens: AttentionInputs,
    window: int,
    threads: int,
    out: Floats,
) -> None:
    """Fill out [tokens, heads, as wide as values]. Threads take turns, as costs differ."""
    positions, tables, blocks = tokens.positions, tokens.tables, tokens.blocks
    kv_heads = keys.shape[1]
    group = out.shape[1] // kv_heads
    for thread in numba.prange(threads):
        for task in range(thread, kv_heads * len(qkv), threads):
            head, token = divmod(task, len(qkv))
            stop = positions[token] + 1
            _attend_head(
                qkv[token, head * group : (head + 1) * group],
                keys[:, head],
                values[:, head],
                blocks[tables[token] :],
                (max(stop - window, 0), stop),
                out[token, head * group : (head + 1) * group],
            )
