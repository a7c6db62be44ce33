"""Rows of floats as 8-bit integers, for inputs and for weights alike.

A few large values would leave the rest of a row with hardly any bits. So each row is first rotated,
by fixed random signs and a Hadamard transform (as in QuaRot, arXiv:2404.00456), which spreads them
over all its values. Inputs and weights are rotated alike, so their dot products stay as they were.

Each row then gets the finest step that keeps it within its `Limits`. It becomes 32-bit words:

    one cache line, which starts with its step, as a float, and -128 * the sum of its values;
    its values, as bytes;
    for each group of 32 values, -128 * the sum of each half, in 16 bits each

A half of a group is every second pair in it. `tile` says what the sums and the limits are for.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from antiphon.speech.runtimes.int8 import vectors
from antiphon.speech.runtimes.int8.vectors import LANES, Floats, load, maximum, splat, store
from antiphon_kernels.jit import helper

Words = NDArray[np.int32]

GROUP = 2 * LANES
HEADER_WORDS = LINE_WORDS = 16
_LARGEST_BLOCK = 1024  # of values that are rotated together


class Limits(NamedTuple):
    """Before rounding, which adds at most 1 to a pair's size, and 2 to a half's length."""

    neighbour_share: float  # |value| + this * |its neighbour| is at most 127
    length: float  # of a half of a group, as a vector


INPUT_LIMITS = Limits(1.0, 154.0)
WEIGHT_LIMITS = Limits(0.0, 208.0)  # 156 * 210 < 2 ** 15


def random_signs(depth: int) -> Floats:
    """The same in every release of numpy, since cached weights rest on them."""
    signs: Floats = np.random.RandomState(0).randint(2, size=depth).astype(np.float32) * 2 - 1
    return signs


def row_words(depth: int) -> int:
    """Whole cache lines."""
    words = HEADER_WORDS + depth // 4 + depth // GROUP
    return words + -words % LINE_WORDS


@helper
def quantize_row(values: Floats, signs: Floats, limits: Limits, out: Words) -> None:
    """Overwrites `values`, whose length is a multiple of `GROUP`."""
    block = _rotate(values, signs)
    step = _finest_step(values, limits)
    scale, row_sum = splat(1 / step), np.int32(0)
    for group in range(len(values) // GROUP):
        start, word = group * GROUP, HEADER_WORDS + group * GROUP // 4
        first = vectors.store_rounded(out, word, load(values, start) * scale)
        second = vectors.store_rounded(out, word + LANES // 4, load(values, start + LANES) * scale)
        sums = vectors.alternate_pair_sums(first + second) * -128.0
        low, high = np.int32(vectors.lane(sums, 0)), np.int32(vectors.lane(sums, 2))
        out[HEADER_WORDS + len(values) // 4 + group] = (low & 0xFFFF) | (high << 16)
        row_sum += low + high
    out[0] = np.float32(step / np.sqrt(block)).view(np.int32)
    out[1] = row_sum


@helper
def _rotate(values: Floats, signs: Floats) -> int:
    """Gives the size of the blocks. Each has grown longer by the square root of that."""
    for i in range(0, len(values), LANES):
        store(values, i, vectors.hadamard(load(values, i) * load(signs, i)))
    size = LANES
    while size < _LARGEST_BLOCK and len(values) % (4 * size) == 0:
        for start in range(0, len(values), 4 * size):
            for i in range(start, start + size, LANES):
                a, b = load(values, i), load(values, i + size)
                c, d = load(values, i + 2 * size), load(values, i + 3 * size)
                store(values, i, (a + b) + (c + d))
                store(values, i + size, (a - b) + (c - d))
                store(values, i + 2 * size, (a + b) - (c + d))
                store(values, i + 3 * size, (a - b) - (c - d))
        size *= 4
    return size


@helper
def _finest_step(values: Floats, limits: Limits) -> float:
    sizes = squares = all_squares = splat(0.0)
    for start in range(0, len(values), GROUP):
        a = vectors.magnitude(load(values, start))
        b = vectors.magnitude(load(values, start + LANES))
        sizes = maximum(sizes, a + vectors.neighbours(a) * limits.neighbour_share)
        sizes = maximum(sizes, b + vectors.neighbours(b) * limits.neighbour_share)
        halves = vectors.alternate_pair_sums(a * a + b * b)
        squares, all_squares = maximum(squares, halves), all_squares + halves
    if not vectors.total(all_squares) < np.inf:
        values[:] = 0
        return np.nan
    # A little under 127, for the error of the scaling itself. A row of zeros needs a step too.
    by_size = max(vectors.largest(sizes) / 126.99, 1e-18)
    return float(max(by_size, np.sqrt(vectors.largest(squares)) / limits.length))
