"""The inner loop of every matrix multiplication on the CPU, as LLVM vector instructions.

    out[rows, PANEL] (+)= x[rows, depth] @ weights[depth, PANEL]

The sums stay in registers while the weights stream past and are widened to float32. Each sum
runs along `depth` in order, so a row's result does not depend on the rows beside it.

A model's weights keep the two halves of a panel far apart: a core draws about an eighth more from
memory when it reads two streams at once.

Weights in int8 have a scale for each column and each `GROUP_SIZE` of depth, which is applied to
that group's sum.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from antiphon.chat.engines.hf.backends.quantization import GROUP_SIZE
from antiphon_kernels.llvm import I32, I64, declare, prefetch, splat

PANEL = 32  # outputs of a tile
LANES = PANEL // 2  # outputs that lie side by side in memory

_FEATURES = binding.get_host_cpu_features()
# As many sums as leave registers for the weights: 16 of AVX-512's 32, or 12 of AVX2's 16.
# Past `_WHOLE_PANEL_ROWS`, that takes a pass for each half of the panel.
ROWS, _WHOLE_PANEL_ROWS = (8, 8) if _FEATURES.get("avx512f") else (6, 2)
WIDENS_FLOAT16 = _FEATURES.get("f16c", True)  # only old x86 processors cannot
_PREFETCH_BYTES = 1024

# numba has no 16-bit floats, so their bits travel as integers.
BFLOAT16_BITS, FLOAT16_BITS = types.uint16, types.int16

_FLOATS = ir.VectorType(ir.FloatType(), LANES)


class _Matrix:
    """[rows, columns] or, with its halves apart, [2, rows, LANES]. Columns are contiguous."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array = context.make_array(kind)(context, builder, value)
        self.dtype = kind.dtype
        *_, self.rows, self.columns = cgutils.unpack_tuple(builder, array.shape)
        self._builder, self._data = builder, array.data
        self._element = context.get_data_type(kind.dtype)
        *apart, self._row_stride, _ = cgutils.unpack_tuple(builder, array.strides)
        self._half_stride = apart[0] if apart else I64(LANES * kind.dtype.bitwidth // 8)

    def at(self, row: Any, half: int) -> Any:
        builder = self._builder
        in_half = builder.mul(row, self._row_stride)
        offset = builder.add(in_half, builder.mul(I64(half), self._half_stride))
        return cgutils.pointer_add(builder, self._data, offset)

    def load(self, row: Any, half: int) -> Any:
        """As float32."""
        builder = self._builder
        values = builder.load(self._vector_at(row, half), align=1)
        if self.dtype == BFLOAT16_BITS:
            words = ir.VectorType(I32, LANES)
            shifted = builder.shl(builder.zext(values, words), words([16] * LANES))
            return builder.bitcast(shifted, _FLOATS)
        if self.dtype == FLOAT16_BITS:
            halves = builder.bitcast(values, ir.VectorType(ir.HalfType(), LANES))
            return builder.fpext(halves, _FLOATS)
        return builder.sitofp(values, _FLOATS) if self.dtype == types.int8 else values

    def store(self, row: Any, half: int, values: Any) -> None:
        self._builder.store(values, self._vector_at(row, half), align=1)

    def broadcast(self, row: Any, column: Any) -> Any:
        builder = self._builder
        return splat(builder, builder.load(builder.gep(self.at(row, 0), [column])), _FLOATS)

    def _vector_at(self, row: Any, half: int) -> Any:
        vector = ir.VectorType(self._element, LANES)
        return self._builder.bitcast(self.at(row, half), vector.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def multiply_tile(
    typing_context: Any, x: Any, weights: Any, scales: Any, out: Any, add: Any
) -> Any:
    """For an `x` of 1 to `ROWS` rows. With `add`, the sums start from what `out` holds.

    `scales` has a row for each `GROUP_SIZE` of depth, and is read only for weights in int8.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pairs = zip(signature.args[:4], values[:4], strict=True)
        matrices = [_Matrix(context, builder, kind, value) for kind, value in pairs]
        done = builder.append_basic_block("done")
        switch = builder.switch(matrices[0].rows, done)
        for rows in range(1, ROWS + 1):
            case = builder.append_basic_block(f"rows_{rows}")
            switch.add_case(I64(rows), case)
            builder.position_at_end(case)
            for halves in [(0, 1)] if rows <= _WHOLE_PANEL_ROWS else [(0,), (1,)]:
                _Pass(builder, rows, halves, matrices).emit(add=values[4])
            builder.branch(done)
        builder.position_at_end(done)

    return types.void(x, weights, scales, out, types.boolean), generate


class _Pass:
    """Emits one run along the depth, for so many rows and for these halves of the panel."""

    def __init__(
        self, builder: Any, rows: int, halves: tuple[int, ...], matrices: list[_Matrix]
    ) -> None:
        self.builder, self.rows, self.halves = builder, rows, halves
        self.x, self.weights, self.scales, self.out = matrices
        self.sums = {
            (row, half): cgutils.alloca_once(builder, _FLOATS)
            for row in range(rows)
            for half in halves
        }

    def emit(self, add: Any) -> None:
        if self.weights.dtype == types.int8:
            self._emit_groups(add)
            return
        for (row, half), total in self.sums.items():
            self.builder.store(self._starting_sum(row, half, add), total)
        self._accumulate(I64(0), self.x.columns)
        for (row, half), total in self.sums.items():
            self.out.store(I64(row), half, self.builder.load(total))

    def _emit_groups(self, add: Any) -> None:
        builder, size, depth = self.builder, I64(GROUP_SIZE), self.x.columns
        with cgutils.for_range_slice(builder, I64(0), depth, size) as (start, group):
            for total in self.sums.values():
                builder.store(_FLOATS(None), total)
            stop = builder.add(start, size)
            is_whole = builder.icmp_signed("<", stop, depth)
            self._accumulate(start, builder.select(is_whole, stop, depth))
            is_adding = builder.or_(add, builder.icmp_signed(">", group, I64(0)))
            for (row, half), total in self.sums.items():
                before = self._starting_sum(row, half, is_adding)
                scale = self.scales.load(group, half)
                after = self._multiply_add(builder.load(total), scale, before)
                self.out.store(I64(row), half, after)

    def _starting_sum(self, row: int, half: int, add: Any) -> Any:
        return self.builder.select(add, self.out.load(I64(row), half), _FLOATS(None))

    def _accumulate(self, start: Any, stop: Any) -> None:
        builder = self.builder
        with cgutils.for_range(builder, stop, start) as loop:
            weights = {half: self.weights.load(loop.index, half) for half in self.halves}
            for half in self.halves:
                prefetch(builder, self.weights.at(loop.index, half), _PREFETCH_BYTES)
            for row in range(self.rows):
                value = self.x.broadcast(I64(row), loop.index)
                for half, weight in weights.items():
                    total = self.sums[row, half]
                    builder.store(self._multiply_add(value, weight, builder.load(total)), total)

    def _multiply_add(self, *terms: Any) -> Any:
        function = declare(self.builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, [_FLOATS] * 3)
        return self.builder.call(function, terms)
