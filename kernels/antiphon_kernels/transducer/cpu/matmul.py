"""A few vectors times a matrix of floats or narrow integers, which is read once for all of them.

A matrix is [inputs, outputs], so the rows of inputs that are zero need not be read at all. Each
output is summed in the order of the inputs, so the other vectors never change it.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from antiphon_kernels.jit import helper
from antiphon_kernels.llvm import I64, declare, splat

ROWS_AT_ONCE = 8
_COLUMN_MULTIPLE = 16
_CACHE_LINE = 64
_LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8


class Matrices(NamedTuple):
    """Matrices of one shape. A weight is its value times the scale of its row."""

    values: NDArray[Any]  # [matrices, inputs, padded outputs]
    scales: NDArray[np.float32]  # [matrices, inputs]


class MatmulScratch(NamedTuple):
    rows: NDArray[np.int64]  # [ROWS_AT_ONCE]
    factors: NDArray[np.float32]  # [vectors, ROWS_AT_ONCE]


def padded(outputs: int) -> int:
    return outputs + -outputs % _COLUMN_MULTIPLE


def aligned_zeros(shape: tuple[int, ...], dtype: type[np.generic] = np.float32) -> NDArray[Any]:
    """An array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(shape)


def pack(weights: list[NDArray[np.float32]], dtype: type[np.generic]) -> Matrices:
    """From torch's layout, [outputs, inputs]."""
    outputs, inputs = weights[0].shape
    values = aligned_zeros((len(weights), inputs, padded(outputs)), dtype)
    scales = np.ones((len(weights), inputs), np.float32)
    for index, weight in enumerate(weights):
        if values.dtype.kind == "i":
            scales[index] = np.abs(weight).max(axis=0).clip(min=1e-20) / np.iinfo(values.dtype).max
            weight = np.rint(weight / scales[index])
        values[index, :, :outputs] = weight.T
    return Matrices(values, scales)


def _define_add_rows(_typing: Any, *kinds: Any) -> tuple[Any, Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, rows, factors, out = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        vectors, columns = cgutils.unpack_tuple(builder, out.shape)
        floats = ir.VectorType(ir.FloatType(), _LANES)
        stored = ir.VectorType(values.data.type.pointee, _LANES)
        multiply_add = declare(builder, f"llvm.fmuladd.v{_LANES}f32", floats, [floats] * 3)

        def row_of(array: Any, index: Any, width: Any) -> Any:
            return builder.gep(array.data, [builder.mul(index, width)])

        def lanes(row: Any, column: Any, kind: Any) -> Any:
            return builder.bitcast(builder.gep(row, [column]), kind.as_pointer())

        indices = [builder.load(builder.gep(rows.data, [I64(n)])) for n in range(ROWS_AT_ONCE)]
        starts = [row_of(values, index, columns) for index in indices]
        with cgutils.for_range_slice(builder, I64(0), columns, I64(_LANES)) as (column, _):
            weights = [builder.load(lanes(start, column, stored), align=1) for start in starts]
            if stored != floats:
                weights = [builder.sitofp(each, floats) for each in weights]
            with cgutils.for_range(builder, vectors) as vector:
                place = lanes(row_of(out, vector.index, columns), column, floats)
                total = builder.load(place, align=4)
                own = row_of(factors, vector.index, I64(ROWS_AT_ONCE))
                for n, weight in enumerate(weights):
                    factor = splat(builder, builder.load(builder.gep(own, [I64(n)])), floats)
                    total = builder.call(multiply_add, [factor, weight, total])
                builder.store(total, place, align=4)
        return context.get_dummy_value()

    return types.void(*kinds), generate


# out[vector] += factors[vector] @ values[rows], all contiguous.
_add_rows = cast(
    Callable[..., None],
    intrinsic(lambda typing, a, b, c, d: _define_add_rows(typing, a, b, c, d)),
)


@helper
def add_matmul(
    matrices: Matrices,
    index: int,
    vectors: NDArray[np.float32],  # [vectors, inputs]
    out: NDArray[np.float32],  # [vectors, padded outputs], added to
    scratch: MatmulScratch,
) -> None:
    row, inputs = 0, vectors.shape[1]
    while row < inputs:
        filled = 0
        while row < inputs and filled < ROWS_AT_ONCE:
            needed = False
            for vector in range(len(vectors)):
                needed |= vectors[vector, row] != 0
                scratch.factors[vector, filled] = vectors[vector, row] * matrices.scales[index, row]
            scratch.rows[filled] = row
            filled += needed
            row += 1
        for spare in range(filled, ROWS_AT_ONCE):
            scratch.rows[spare] = 0
            for vector in range(len(vectors)):
                scratch.factors[vector, spare] = 0
        _add_rows(matrices.values[index], scratch.rows, scratch.factors, out)
