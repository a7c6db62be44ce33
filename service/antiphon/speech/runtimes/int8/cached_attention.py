"""Plain attention, over keys and values that are kept in half precision to be read again.

    score[i, j] = query[i] . key[j] / sqrt(head size)

Rows hold their queries first, and each result takes its query's place. Sums are in fp32.
"""

from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from antiphon.speech.runtimes.int8 import vectors
from antiphon.speech.runtimes.int8.attention import ROWS, exponentiate, multiply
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
from antiphon_kernels.jit import kernel, math_kernel

Indices = NDArray[np.int64]

_TASK_ROWS = 16 * ROWS


class PackedKeys(NamedTuple):
    """The keys and values of one clip, as `attention`'s panels."""

    keys: Halves  # [heads, steps / LANES, head size, LANES]
    values: Halves  # [heads, head size / LANES, steps, LANES]
    steps: int  # before they were padded to whole vectors


def pack(x: Floats, column: int, heads: int, size: int, threads: int) -> PackedKeys:
    """Each row of x has its keys from `column` on, and then its values."""
    blocks = -(-len(x) // LANES)
    keys = np.empty((heads, blocks, size, LANES), np.uint16)
    values = np.empty((heads, size // LANES, blocks * LANES, LANES), np.uint16)
    _pack(x, column, keys, values, threads)
    return PackedKeys(keys, values, len(x))


@math_kernel(parallel={"prange": True})
def _pack(x: Floats, column: int, keys: Halves, values: Halves, threads: int) -> None:
    heads, blocks, size, _ = keys.shape
    for part in numba.prange(threads):
        turned = new_floats(size * LANES)
        for block in range(blocks * part // threads, blocks * (part + 1) // threads):
            steps = min(LANES, len(x) - block * LANES)
            turned[:] = 0
            for head in range(heads):
                for lane in range(steps):
                    row = x[block * LANES + lane, column + head * size :]
                    for i in range(size):
                        turned[i * LANES + lane] = row[i]
                    for i in range(size // LANES):
                        value = load(row, heads * size + i * LANES)
                        store(values[head, i], (block * LANES + lane) * LANES, value)
                for i in range(0, size * LANES, LANES):
                    store(keys[head, block], i, load(turned, i))


@math_kernel(parallel={"prange": True})
def attend_to_all(x: Floats, keys: Halves, values: Halves, steps: int, threads: int) -> None:
    """Every row of x attends to every step of a `PackedKeys`."""
    heads, blocks, size, _ = keys.shape
    parts, counter = -(-len(x) // _TASK_ROWS), np.zeros(1, np.int64)
    for _ in numba.prange(threads):
        scratch = new_floats(2 * ROWS * (max(blocks * LANES, size) + LANES) + ROWS)
        task = next_task(counter)
        while task < heads * parts:
            head, first = task // parts, task % parts * _TASK_ROWS
            rows = x[first : first + _TASK_ROWS]
            _attend_one_head(rows, head * size, keys[head], values[head], steps, scratch)
            task = next_task(counter)


@kernel
def _attend_one_head(
    x: Floats, column: int, keys: Halves, values: Halves, steps: int, scratch: Floats
) -> None:
    blocks, size, _ = keys.shape
    stride = (len(scratch) - ROWS) // (2 * ROWS)
    queries, scores, sums = scratch, scratch[ROWS * stride :], scratch[2 * ROWS * stride :]
    for start in range(0, len(x), ROWS):
        count = min(ROWS, len(x) - start)
        for row in range(ROWS):
            query, scale = x[start + row % count], np.float32(size**-0.5 * (row < count))
            for i in range(0, size, LANES):
                store(queries, row * stride + i, load(query, column + i) * scale)
        for block in range(blocks):
            multiply(queries, stride, keys[block], size, scores[block * LANES :])
        for row in range(count):
            sums[row] = exponentiate(scores[row * stride :], steps, blocks * LANES)
        for i in range(size // LANES):
            multiply(scores, stride, values[i], steps, queries[i * LANES :])
        for row in range(count):
            for i in range(0, size, LANES):
                store(x[start + row], column + i, load(queries, row * stride + i) / sums[row])


@math_kernel(parallel={"prange": True})
def attend_to_ancestors(
    x: Floats, cache: Halves, nodes: Indices, parents: Indices, heads: int, threads: int
) -> None:
    """Each row of x is a node of a tree, and attends to itself and to the nodes above it.

    x has queries, keys and values. The last two are first stored in `cache`, [nodes, 2 * width], at
    `nodes`. `parents` has a negative number for a root.
    """
    width = cache.shape[1] // 2
    for row in range(len(x)):
        for i in range(0, 2 * width, LANES):
            store(cache[nodes[row]], i, load(x[row], width + i))
    counter = np.zeros(1, np.int64)
    for _ in numba.prange(threads):
        row = next_task(counter)
        while row < len(x):
            depth, node = 0, nodes[row]
            while node >= 0:
                depth, node = depth + 1, parents[node]
            scores = new_floats(heads * (depth + -depth % LANES))
            _attend_along_path(x[row], cache, nodes[row], parents, depth, heads, scores)
            row = next_task(counter)


@kernel
def _attend_along_path(
    query: Floats,
    cache: Halves,
    last: int,
    parents: Indices,
    depth: int,
    heads: int,
    scores: Floats,
) -> None:
    width, padded = cache.shape[1] // 2, len(scores) // heads
    size, node = width // heads, last
    scale = np.float32(size**-0.5)
    for place in range(depth):
        for head in range(heads):
            products = splat(0.0)
            for i in range(head * size, (head + 1) * size, LANES):
                products = products + load(query, i) * load(cache[node], i)
            scores[head * padded + place] = vectors.total(products) * scale
        node = parents[node]
    for head in range(heads):
        weights = scores[head * padded :]
        share = np.float32(1 / exponentiate(weights, depth, padded))
        for i in range(0, padded, LANES):
            store(weights, i, load(weights, i) * share)
    query[:width], node = 0, last
    for place in range(depth):
        for head in range(heads):
            weight = vectors.broadcast(scores, head * padded + place)
            for i in range(head * size, (head + 1) * size, LANES):
                store(query, i, load(query, i) + weight * load(cache[node], width + i))
        node = parents[node]
