"""The inner loop of every matrix multiplication on the CPU, as LLVM vector instructions.

    out[rows, PANEL] (+)= x[rows, depth] @ weights[depth, PANEL]

The sums stay in registers while the weights stream past and are widened to float32. Each sum
runs along `depth` in order, so a row's result does not depend on the rows beside it.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from antiphon_kernels.llvm import I32, I64, declare, prefetch, splat

PANEL = 32  # outputs that lie side by side in memory

_FEATURES = binding.get_host_cpu_features()
# As many sums as leave registers for the weights: 16 of AVX-512's 32, or 12 of AVX2's 16.
LANES, ROWS = (32, 8) if _FEATURES.get("avx512f") else (16, 6)
WIDENS_FLOAT16 = _FEATURES.get("f16c", True)  # only old x86 processors cannot
_PREFETCH_BYTES = 2048

# numba has no 16-bit floats, so their bits travel as integers.
BFLOAT16_BITS, FLOAT16_BITS = types.uint16, types.int16

_FLOATS = ir.VectorType(ir.FloatType(), LANES)


class _Matrix:
    """A two-dimensional array whose rows are contiguous."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array = context.make_array(kind)(context, builder, value)
        self.dtype = kind.dtype
        self.rows, self.columns = cgutils.unpack_tuple(builder, array.shape)
        self._builder, self._data = builder, array.data
        self._stride = cgutils.unpack_tuple(builder, array.strides)[0]
        self._element = context.get_data_type(kind.dtype)

    def at(self, row: Any, column: Any) -> Any:
        start = cgutils.pointer_add(self._builder, self._data, self._builder.mul(row, self._stride))
        return self._builder.gep(start, [column])

    def vector_at(self, row: Any, column: Any) -> Any:
        vector = ir.VectorType(self._element, LANES)
        return self._builder.bitcast(self.at(row, column), vector.as_pointer())

    def load(self, row: Any, column: Any) -> Any:
        """`LANES` neighbours, as float32."""
        builder = self._builder
        values = builder.load(self.vector_at(row, column), align=1)
        if self.dtype == BFLOAT16_BITS:
            words = ir.VectorType(I32, LANES)
            shifted = builder.shl(builder.zext(values, words), words([16] * LANES))
            return builder.bitcast(shifted, _FLOATS)
        if self.dtype == FLOAT16_BITS:
            halves = builder.bitcast(values, ir.VectorType(ir.HalfType(), LANES))
            return builder.fpext(halves, _FLOATS)
        return values

    def broadcast(self, row: Any, column: Any) -> Any:
        return splat(self._builder, self._builder.load(self.at(row, column)), _FLOATS)


@intrinsic  # type: ignore[untyped-decorator]
def multiply_tile(typing_context: Any, x: Any, weights: Any, out: Any, add: Any) -> Any:
    """For an `x` of 1 to `ROWS` rows. With `add`, the sums start from what `out` holds."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pairs = zip(signature.args[:3], values[:3], strict=True)
        matrices = [_Matrix(context, builder, kind, value) for kind, value in pairs]
        done = builder.append_basic_block("done")
        switch = builder.switch(matrices[0].rows, done)
        for rows in range(1, ROWS + 1):
            case = builder.append_basic_block(f"rows_{rows}")
            switch.add_case(I64(rows), case)
            builder.position_at_end(case)
            for column in range(0, PANEL, LANES):
                _emit_sums(builder, matrices, rows, I64(column), add=values[3])
            builder.branch(done)
        builder.position_at_end(done)

    return types.void(x, weights, out, types.boolean), generate


def _emit_sums(builder: Any, matrices: list[_Matrix], rows: int, column: Any, add: Any) -> None:
    x, weights, out = matrices
    multiply_add = declare(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, [_FLOATS] * 3)
    sums = [cgutils.alloca_once(builder, _FLOATS) for _ in range(rows)]
    for row, total in enumerate(sums):
        builder.store(builder.select(add, out.load(I64(row), column), _FLOATS(None)), total)
    with cgutils.for_range(builder, x.columns) as loop:
        prefetch(builder, weights.at(loop.index, column), _PREFETCH_BYTES)
        weight = weights.load(loop.index, column)
        for row, total in enumerate(sums):
            terms = [x.broadcast(I64(row), loop.index), weight, builder.load(total)]
            builder.store(builder.call(multiply_add, terms), total)
    for row, total in enumerate(sums):
        builder.store(builder.load(total), out.vector_at(I64(row), column), align=1)
