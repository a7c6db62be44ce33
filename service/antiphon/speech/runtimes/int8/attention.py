"""Attention with relative positions, in fp32, over clips that are packed end to end.

    score[i, j] = (query[i] + content bias) . key[j]
                + (query[i] + position bias) . position key[i - j]

It takes a few queries at a time, so no [steps, steps] matrix exists, and only the distances that
those queries have are multiplied. Right-hand sides are panels: [columns / LANES, depth, LANES].
"""

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from antiphon.speech.runtimes.int8 import vectors
from antiphon.speech.runtimes.int8.vectors import (
    LANES,
    Floats,
    Halves,
    load,
    new_floats,
    splat,
    store,
)
from antiphon.speech.runtimes.threads import next_task
from antiphon_kernels.jit import helper, kernel, math_kernel

ROWS = 6  # whose sums fill AVX2's registers


def as_panels(keys: Tensor) -> Tensor:
    """From [heads, distances, head size], where `LANES` divides the distances."""
    return torch.unflatten(keys, 1, (-1, LANES)).transpose(2, 3).contiguous()


@math_kernel(parallel={"prange": True})
def attend(
    x: Floats, edges: NDArray[np.int64], biases: Floats, positions: Floats, threads: int
) -> None:
    """Each row of x is queries, keys and values, and its result takes the queries' place.

    Clips lie between `edges`. biases is [2, heads, head size]: for content, then for positions.
    positions is `as_panels` of keys for at least the longest clip's distances.
    """
    heads, size = biases.shape[1:]
    counter = np.zeros(1, np.int64)
    for _ in numba.prange(threads):
        task = next_task(counter)
        while task < (len(edges) - 1) * heads:
            clip, head = x[edges[task // heads] : edges[task // heads + 1]], task % heads
            padded = len(clip) + -len(clip) % LANES
            keys, values = new_floats(padded * size), new_floats(padded * size)
            rows = new_floats(3 * ROWS * (max(padded, size) + 2 * LANES))
            _pack(clip, head * size, size, heads * size, keys, values)
            _attend_one_head(clip, head, biases, positions[head], keys, values, rows)
            task = next_task(counter)


@kernel
def _pack(clip: Floats, column: int, size: int, width: int, keys: Floats, values: Floats) -> None:
    padded = len(keys) // size
    keys[(padded - LANES) * size :] = 0
    for step in range(len(clip)):
        key, into = (
            clip[step, width + column :],
            keys[step // LANES * size * LANES + step % LANES :],
        )
        for i in range(size):
            into[i * LANES] = key[i]
        for i in range(0, size, LANES):
            store(values, i * padded + step * LANES, load(key, width + i))


@kernel
def _attend_one_head(
    clip: Floats,
    head: int,
    biases: Floats,
    positions: Floats,
    keys: Floats,
    values: Floats,
    rows: Floats,
) -> None:
    steps, size, stride = len(clip), biases.shape[2], len(rows) // (3 * ROWS)
    padded, column, middle = len(keys) // size, head * size, len(positions) * LANES // 2
    queries, scores, by_distance = rows, rows[ROWS * stride :], rows[2 * ROWS * stride :]
    rows[:] = 0
    for start in range(0, steps, ROWS):
        count = min(ROWS, steps - start)
        _add_bias(clip[start : start + count], column, biases[0, head], size**-0.5, queries, stride)
        for j in range(0, steps, LANES):
            multiply(queries, stride, keys[j * size :], size, scores[j:])
        # The key for step j, from step i, is at middle - i + j.
        first, last = (middle - start - count + 1) // LANES, (middle - start + steps - 1) // LANES
        _add_bias(clip[start : start + count], column, biases[1, head], 1.0, queries, stride)
        for panel in range(first, last + 1):
            multiply(
                queries, stride, positions[panel], size, by_distance[(panel - first) * LANES :]
            )
        for row in range(count):
            shifted = by_distance[row * stride + middle - start - row - first * LANES :]
            _softmax_of_sum(scores[row * stride :], shifted, steps, padded)
        for i in range(0, size, LANES):
            multiply(scores, stride, values[i * padded :], steps, queries[i:])
        for row in range(count):
            for i in range(0, size, LANES):
                store(clip[start + row], column + i, load(queries, row * stride + i))


@helper
def _add_bias(x: Floats, column: int, bias: Floats, scale: float, out: Floats, stride: int) -> None:
    for row in range(len(x)):
        for i in range(0, len(bias), LANES):
            store(out, row * stride + i, (load(x[row], column + i) + load(bias, i)) * scale)


@helper
def multiply(x: Floats, stride: int, panel: Floats | Halves, depth: int, out: Floats) -> None:
    """`ROWS` rows by one panel. The rows of `x` and of `out` are `stride` apart."""
    a = b = c = d = e = f = splat(0.0)
    for i in range(depth):
        across = load(panel, i * LANES)
        a = a + across * vectors.broadcast(x, i)
        b = b + across * vectors.broadcast(x, i + stride)
        c = c + across * vectors.broadcast(x, i + 2 * stride)
        d = d + across * vectors.broadcast(x, i + 3 * stride)
        e = e + across * vectors.broadcast(x, i + 4 * stride)
        f = f + across * vectors.broadcast(x, i + 5 * stride)
    store(out, 0, a)
    store(out, stride, b)
    store(out, 2 * stride, c)
    store(out, 3 * stride, d)
    store(out, 4 * stride, e)
    store(out, 5 * stride, f)


@helper
def _softmax_of_sum(scores: Floats, others: Floats, count: int, padded: int) -> None:
    for i in range(0, count, LANES):
        store(scores, i, load(scores, i) + load(others, i))
    scale = np.float32(1 / exponentiate(scores, count, padded))
    for i in range(0, count, LANES):
        store(scores, i, load(scores, i) * scale)


@helper
def exponentiate(scores: Floats, count: int, padded: int) -> float:
    """A softmax, but for the division by the sum that it gives."""
    scores[count:padded] = -np.inf
    peaks, sums = splat(-np.inf), splat(0.0)
    for i in range(0, count, LANES):
        peaks = vectors.maximum(peaks, load(scores, i))
    peak = vectors.largest(peaks)
    for i in range(0, count, LANES):
        weights = vectors.exp(load(scores, i) - peak)
        store(scores, i, weights)
        sums = sums + weights
    return float(vectors.total(sums))
