"""The inner loop of a matrix multiplication in 8-bit integers, as LLVM vector instructions.

    out[row, column] (+)= (x[row] . weights[column]) * step[row] * gain[column] + bias[column]

x86 multiplies unsigned bytes by signed ones, so weights are stored with 128 added, and each sum
starts from -128 times that of its inputs. A panel holds 16 columns: [depth / 4, 16] words.

With VNNI, one instruction adds four products to a 32-bit sum. Without it, pmaddubsw adds two and
saturates at 16 bits, and widening its result would cost as much again. `quantize`'s limits remove
both troubles. Two neighbouring inputs are at most 128 in size together, so nothing saturates. And
the dot product of half a group is at most the product of two lengths, which is under 2 ** 15, so
it is summed in 16 bits, where wrapping on the way does no harm, and widened only once.

The sums are exact, so they are the same on every processor, whatever rows are beside them.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from antiphon.speech.runtimes.array_memory import ArrayMemory
from antiphon.speech.runtimes.int8.quantize import GROUP, HEADER_WORDS
from antiphon_kernels.llvm import I32, I64, declare

ROWS, PANEL = 6, 16
_QUADS = GROUP // 4  # words of four inputs in a group
MOST_PREFETCHED = 64 * _QUADS  # bytes for each group


class InstructionSet(NamedTuple):
    name: str
    feature: str  # as LLVM calls it
    lanes: int  # of 32 bits in a register
    vectors: int  # registers across a tile, whose sums take three quarters of all there are
    has_vnni: bool

    @property
    def panels(self) -> int:
        return self.lanes * self.vectors // PANEL


INSTRUCTION_SETS = (  # fastest first
    InstructionSet("avx512-vnni", "avx512vnni", 16, 4, True),
    InstructionSet("avx512", "avx512bw", 16, 4, False),
    InstructionSet("avx-vnni", "avxvnni", 8, 2, True),
    InstructionSet("avx2", "avx2", 8, 2, False),
)
FEATURES = set(cpu_target.target_context.codegen().magic_tuple()[2].split(","))
AVAILABLE = [each for each in INSTRUCTION_SETS if {f"+{each.feature}", "+fma"} <= FEATURES]
FASTEST = (AVAILABLE or INSTRUCTION_SETS)[0]


def tile_kernel(instructions: InstructionSet) -> Any:
    @intrinsic  # type: ignore[untyped-decorator]
    def multiply_tile(
        context: Any, x: Any, panels: Any, affine: Any, out: Any, add: Any, ahead: Any, pace: Any
    ) -> Any:
        """For up to `ROWS` quantised rows. affine is [2, columns]: gains, then biases.

        Meanwhile it prefetches weights: from `ahead` bytes past `panels`, `pace` for each group.
        """

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            arrays = [
                ArrayMemory(context, builder, kind, value)
                for kind, value in zip(signature.args[:4], values, strict=False)
            ]
            for rows in range(1, ROWS + 1):
                with builder.if_then(builder.icmp_signed("==", arrays[0].shape[0], I64(rows))):
                    tile = _Tile(builder, instructions, rows, *arrays[:2])
                    tile.accumulate(*values[5:])
                    tile.write(arrays[2], arrays[3], values[4])

        return types.void(x, panels, affine, out, types.boolean, types.int64, types.int64), generate

    return multiply_tile


def write_sums(
    builder: Any,
    sums: Any,
    row: Any,
    column: int,
    x: ArrayMemory,
    affine: ArrayMemory,
    out: ArrayMemory,
    add: Any,
) -> None:
    """Scale one vector of whole sums, and store it or add it to what is there."""
    floats, offset = ir.VectorType(ir.FloatType(), sums.type.count), I64(4 * column)
    gain, bias = (affine.load(which, offset, floats) for which in (0, 1))
    scale = builder.fmul(x.broadcast(row, I64(0), floats), gain)
    value = builder.fadd(builder.fmul(builder.sitofp(sums, floats), scale), bias)
    before = out.at(row, offset, floats)
    with builder.if_else(add) as (adding, replacing):
        with adding:
            builder.store(builder.fadd(value, builder.load(before, align=1)), before, align=1)
        with replacing:
            builder.store(value, before, align=1)


class _Tile:
    """Emits the instructions for one number of rows."""

    def __init__(
        self, builder: Any, kind: InstructionSet, rows: int, x: ArrayMemory, panels: ArrayMemory
    ) -> None:
        self.builder, self.kind, self.rows, self.x, self.panels = builder, kind, rows, x, panels
        self.words = ir.VectorType(I32, kind.lanes)
        self.shorts = ir.VectorType(ir.IntType(16), 2 * kind.lanes)
        self.bytes = ir.VectorType(ir.IntType(8), 4 * kind.lanes)
        self.places = [(row, vector) for row in range(rows) for vector in range(kind.vectors)]
        self.sums = {place: cgutils.alloca_once(builder, self.words) for place in self.places}

    def accumulate(self, ahead: Any, pace: Any) -> None:
        builder, has_vnni = self.builder, self.kind.has_vnni
        for (row, _), total in self.sums.items():
            start = self.x.broadcast(row, I64(4), self.words) if has_vnni else self.words(None)
            builder.store(start, total)
            if not has_vnni:  # this keeps it in memory, and the registers free for the halves
                signature = ir.FunctionType(ir.VoidType(), [total.type])
                builder.asm(signature, "", "r", [total], side_effect=True)
        halves = {place: cgutils.alloca_once(builder, self.words) for place in self.places}
        after_values = self._offset(I64(4 * HEADER_WORDS), self.panels.shape[1], 4)
        with cgutils.for_range(builder, builder.udiv(self.panels.shape[1], I64(_QUADS))) as group:
            in_x = self._offset(I64(4 * HEADER_WORDS), group.index, GROUP)
            if not has_vnni:
                in_sums = self._offset(after_values, group.index, 4)
                for (row, _), half in halves.items():
                    builder.store(self.x.broadcast(row, in_sums, self.words), half)
            wanted = builder.add(ahead, builder.mul(group.index, pace))
            for quad in range(_QUADS):
                self.panels.prefetch(builder.add(wanted, I64(quad * MOST_PREFETCHED // _QUADS)))
                word = self._offset(I64(quad), group.index, _QUADS)
                self._multiply(
                    builder.add(in_x, I64(4 * quad)), word, self.sums if has_vnni else halves
                )
            if not has_vnni:
                for place, total in self.sums.items():
                    widened = self._widened(builder.load(halves[place]))
                    builder.store(builder.add(builder.load(total), widened), total)

    def write(self, affine: ArrayMemory, out: ArrayMemory, add: Any) -> None:
        for (row, vector), total in self.sums.items():
            sums, column = self.builder.load(total), self.kind.lanes * vector
            write_sums(self.builder, sums, row, column, self.x, affine, out, add)

    def _offset(self, start: Any, index: Any, size: int) -> Any:
        return self.builder.add(start, self.builder.mul(index, I64(size)))

    def _multiply(self, in_x: Any, word: Any, sums: dict[tuple[int, int], Any]) -> None:
        builder, weights = self.builder, []
        for vector in range(self.kind.vectors):
            panel, column = divmod(vector * self.kind.lanes, PANEL)
            offset = self._offset(I64(4 * column), word, 4 * PANEL)
            weights.append(self.panels.load(panel, offset, self.bytes))
        for row in range(self.rows):
            inputs = builder.bitcast(self.x.broadcast(row, in_x, self.words), self.bytes)
            for vector, weight in enumerate(weights):
                total = sums[row, vector]
                added = self._add_products(builder.load(total), weight, inputs)
                builder.store(self._in_order(added), total)

    def _in_order(self, value: Any) -> Any:
        """Empty assembly, past which LLVM moves nothing. Its own order runs out of registers."""
        signature = ir.FunctionType(value.type, [value.type])
        return self.builder.asm(signature, "", "=v,0", [value], side_effect=True)

    def _add_products(self, total: Any, weights: Any, inputs: Any) -> Any:
        builder = self.builder
        if self.kind.has_vnni:
            name = f"avx512.vpdpbusd.{32 * self.kind.lanes}"  # LLVM picks the encoding
            return self._call(name, self.words, total, weights, inputs)
        name = "avx2.pmadd.ub.sw" if self.kind.lanes == 8 else "avx512.pmaddubs.w.512"
        pairs = self._call(name, self.shorts, weights, inputs)
        return builder.bitcast(builder.add(builder.bitcast(total, self.shorts), pairs), self.words)

    def _widened(self, halves: Any) -> Any:
        name = "avx2.pmadd.wd" if self.kind.lanes == 8 else "avx512.pmaddw.d.512"
        ones = self.shorts([1] * self.shorts.count)
        return self._call(name, self.words, self.builder.bitcast(halves, self.shorts), ones)

    def _call(self, name: str, result: Any, *arguments: Any) -> Any:
        kinds = [argument.type for argument in arguments]
        return self.builder.call(
            declare(self.builder, f"llvm.x86.{name}", result, kinds), arguments
        )
