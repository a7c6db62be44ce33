"""Scanning a frame's scores many at a time, and asking for memory early. Portable LLVM IR.

Visit the tokens that reach a floor like this:

    for start in range(0, len(scores), LANES):
        hits = at_least(scores, start, floor)
        while hits:
            token, hits = pop(hits, start)
"""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from numpy.typing import NDArray

from antiphon_kernels import llvm
from antiphon_kernels.jit import helper

LANES = 32
UNUSABLE = -1
_SCORES_PER_LINE = 16  # of the processor's cache
_READ_AHEAD = 512


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _define_compare(_typing: Any, scores: Any, _start: Any, _floor: Any) -> tuple[Any, Any]:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array, start, floor = arguments
        vector = ir.VectorType(ir.FloatType(), LANES)
        address = _address(context, builder, scores, array, start)
        values = builder.load(builder.bitcast(address, vector.as_pointer()), align=4)
        floors = llvm.splat(builder, floor, vector)
        bits = builder.bitcast(builder.fcmp_unordered(">=", values, floors), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(scores, types.intp, types.float32), generate


def _define_prefetch(_typing: Any, array: Any, _index: Any) -> tuple[Any, Any]:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        llvm.prefetch(builder, _address(context, builder, array, *arguments), 0)
        return context.get_dummy_value()

    return types.void(array, types.intp), generate


_compare = cast(Callable[[NDArray[np.float32], int, Any], int], intrinsic(_define_compare))
# Start loading an element of a contiguous array. An index out of bounds is harmless.
prefetch = cast(Callable[[NDArray[Any], int], None], intrinsic(_define_prefetch))


@helper
def at_least(scores: NDArray[np.float32], start: int, floor: np.float32) -> int:
    """A bit for each of the LANES scores from `start` that reaches the floor, or is NaN."""
    if start + LANES <= len(scores):
        return _compare(scores, start, floor)
    hits = 0
    for lane in range(len(scores) - start):
        hits |= (not scores[start + lane] < floor) << lane
    return hits


@helper
def read_ahead(scores: NDArray[np.float32], start: int) -> None:
    """Keep memory busy with the frames to come, which the processor stops at each wrong guess."""
    for line in range(0, LANES, _SCORES_PER_LINE):
        prefetch(scores, start + _READ_AHEAD + line)


@helper
def pop(hits: int, start: int) -> tuple[int, int]:
    """The token of the lowest bit, and the other bits."""
    return start + trailing_zeros(hits), hits & (hits - 1)


@helper
def next_at_least(scores: NDArray[np.float32], start: int, floor: np.float32) -> int:
    """The first token from `start` on that reaches the floor, or `len(scores)`."""
    for block in range(start, len(scores), LANES):
        hits = at_least(scores, block, floor)
        if hits:
            token, _ = pop(hits, block)
            return token
    return len(scores)


@helper
def argmax(scores: NDArray[np.float32], guess: int) -> int:
    """The first best label, or UNUSABLE if there is a NaN or the best score is not finite."""
    best, best_score = guess, scores[guess]
    for start in range(0, len(scores), LANES):
        hits = at_least(scores, start, best_score)
        while hits:
            token, hits = pop(hits, start)
            if math.isnan(scores[token]):
                return UNUSABLE
            if scores[token] > best_score or (scores[token] == best_score and token < best):
                best, best_score = token, scores[token]
    return best if math.isfinite(best_score) else UNUSABLE
