"""The inner loop of a matrix multiplication in 16-bit integers, as LLVM vector instructions.

    out[row, column] = sum(x[row, :] * panel[:, column]) * step[row] * gain[column] + bias[column]

x86 multiplies two neighbouring pairs and adds them in one instruction (pmaddwd), which is twice the
work of an fp32 one. So a panel keeps each pair of inputs side by side: [depth / 2, PANEL, 2].
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from antiphon.speech.runtimes.array_memory import ArrayMemory
from antiphon_kernels.llvm import I32, I64, declare, prefetch

HAS_AVX2 = bool(binding.get_host_cpu_features().get("avx2"))

_LANES = 8
PANEL, ROWS = 2 * _LANES, 6  # twelve sums, which leaves four of the sixteen registers
_PREFETCH_BYTES = 1024

_SHORTS = ir.VectorType(ir.IntType(16), 2 * _LANES)
_SUMS = ir.VectorType(I32, _LANES)
_FLOATS = ir.VectorType(ir.FloatType(), _LANES)


@intrinsic  # type: ignore[untyped-decorator]
def multiply_tile(context: Any, x: Any, steps: Any, panel: Any, affine: Any, out: Any) -> Any:
    """x [ROWS, depth], steps [ROWS], affine [2, PANEL] (gains, biases) and out [ROWS, PANEL]."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        x, steps, panel, affine, out = (
            ArrayMemory(context, builder, kind, value)
            for kind, value in zip(signature.args, values, strict=True)
        )
        for (row, half), total in _emit_sums(builder, x, panel).items():
            offset = I64(4 * _LANES * half)
            gain, bias = (affine.load(which, offset, _FLOATS) for which in (0, 1))
            scale = builder.fmul(steps.broadcast(row, I64(0), _FLOATS), gain)
            value = builder.fmul(builder.sitofp(builder.load(total), _FLOATS), scale)
            builder.store(builder.fadd(value, bias), out.at(row, offset, _FLOATS), align=1)

    return types.void(x, steps, panel, affine, out), generate


def _emit_sums(builder: Any, x: ArrayMemory, panel: ArrayMemory) -> dict[tuple[int, int], Any]:
    """The integer sums, by row and by half of the panel."""
    pair_products = declare(builder, "llvm.x86.avx2.pmadd.wd", _SUMS, [_SHORTS, _SHORTS])
    places = [(row, half) for row in range(ROWS) for half in (0, 1)]
    sums = {place: cgutils.alloca_once_value(builder, _SUMS(None)) for place in places}
    with cgutils.for_range(builder, panel.shape[0]) as loop:
        in_x, in_panel = (builder.mul(loop.index, I64(size)) for size in (4, 4 * PANEL))
        prefetch(builder, panel.at(0, in_panel, _SHORTS), _PREFETCH_BYTES)
        weights = [
            panel.load(0, builder.add(in_panel, I64(4 * _LANES * half)), _SHORTS) for half in (0, 1)
        ]
        for row in range(ROWS):
            pair = builder.bitcast(x.broadcast(row, in_x, _SUMS), _SHORTS)
            for half, weight in enumerate(weights):
                products, total = builder.call(pair_products, [pair, weight]), sums[row, half]
                builder.store(builder.add(builder.load(total), products), total)
    return sums
