"""`tile`'s multiplication on Intel's AMX, from the same rows and panels, and with the same result.

A register holds 16 rows of 64 bytes: 16 inputs' next 64 values, or those of a panel's 16 columns,
or 16 by 16 sums. Registers 0 to 3 are sums, 4 and 5 inputs, and 6 and 7 weights.
"""

import ctypes
import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from antiphon.speech.runtimes.array_memory import ArrayMemory
from antiphon.speech.runtimes.int8.quantize import HEADER_WORDS
from antiphon.speech.runtimes.int8.tile import FEATURES, PANEL, write_sums
from antiphon_kernels.llvm import I32, I64, declare

_HEIGHT, DEPTH = 16, 64  # of a register, in rows and in bytes
ROWS, PANELS = 2 * _HEIGHT, 2
_IS_COMPILED = {"+amx-tile", "+amx-int8"} <= FEATURES  # elsewhere the instructions are left out
_BYTE = ir.IntType(8)
_SUMS = ir.VectorType(I32, PANEL)

_SHAPES = np.zeros(64, np.uint8)  # as ldtilecfg takes them
_SHAPES[0], _SHAPES[16:32:2], _SHAPES[48:56] = 1, DEPTH, _HEIGHT


def request() -> bool:
    """Whether this process may use AMX. Linux has to be asked first."""
    if not _IS_COMPILED or sys.platform != "linux":
        return False
    arch_prctl, request_permission, tile_data = map(ctypes.c_long, (158, 0x1023, 18))
    return bool(ctypes.CDLL(None).syscall(arch_prctl, request_permission, tile_data) == 0)


def _call(builder: Any, name: str, *arguments: Any) -> None:
    """Integers among the arguments are registers."""
    if _IS_COMPILED:
        values = [_BYTE(each) if isinstance(each, int) else each for each in arguments]
        kinds = [value.type for value in values]
        builder.call(declare(builder, f"llvm.x86.{name}", ir.VoidType(), kinds), values)


@intrinsic  # type: ignore[untyped-decorator]
def claim_registers(context: Any) -> Any:
    """Each thread calls this before it multiplies."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        shapes = cgutils.alloca_once_value(builder, cgutils.make_bytearray(_SHAPES.tobytes()))
        _call(builder, "ldtilecfg", builder.bitcast(shapes, cgutils.voidptr_t))

    return types.void(), generate


@intrinsic  # type: ignore[untyped-decorator]
def release_registers(context: Any) -> Any:
    return types.void(), lambda context, builder, signature, values: _call(builder, "tilerelease")


@intrinsic  # type: ignore[untyped-decorator]
def multiply_tile(
    context: Any, x: Any, panels: Any, affine: Any, out: Any, add: Any, ahead: Any, pace: Any
) -> Any:
    """As `tile`'s, for up to `ROWS` rows. It reads past x's end, to a multiple of `ROWS`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        x, panels, affine, out = (
            ArrayMemory(context, builder, kind, value)
            for kind, value in zip(signature.args[:4], values, strict=False)
        )
        sums = cgutils.alloca_once(builder, _SUMS, size=ROWS * PANELS)
        sums.align = DEPTH
        with builder.if_else(builder.icmp_signed(">", x.shape[0], I64(_HEIGHT))) as branches:
            for branch, halves in zip(branches, (2, 1), strict=True):
                with branch:
                    _accumulate(builder, halves, x, panels, sums, *values[5:])
        with cgutils.for_range(builder, x.shape[0]) as row:
            start = x.broadcast(row.index, I64(4), _SUMS)
            for panel in range(PANELS):
                place = builder.add(builder.mul(row.index, I64(PANELS)), I64(panel))
                total = builder.add(builder.load(builder.gep(sums, [place])), start)
                write_sums(builder, total, row.index, panel * PANEL, x, affine, out, values[4])

    return types.void(x, panels, affine, out, types.boolean, types.int64, types.int64), generate


def _accumulate(
    builder: Any, halves: int, x: ArrayMemory, panels: ArrayMemory, sums: Any, ahead: Any, pace: Any
) -> None:
    for register in range(halves * PANELS):
        _call(builder, "tilezero", register)
    with cgutils.for_range(builder, builder.udiv(panels.shape[1], I64(DEPTH // 4))) as step:
        in_x = builder.add(I64(4 * HEADER_WORDS), builder.mul(step.index, I64(DEPTH)))
        in_panel = builder.mul(step.index, I64(DEPTH * PANEL))
        for half in range(halves):
            _call(builder, "tileloaddt164", 4 + half, x.at(half * _HEIGHT, in_x, _BYTE), x.stride)
            for panel in range(PANELS):
                if not half:
                    weights = panels.at(panel, in_panel, _BYTE)
                    _call(builder, "tileloadd64", 6 + panel, weights, I64(DEPTH))
                _call(builder, "tdpbsud", half * PANELS + panel, 4 + half, 6 + panel)
        wanted = builder.add(ahead, builder.mul(step.index, pace))
        with cgutils.for_range_slice(builder, I64(0), pace, I64(DEPTH)) as (offset, _):
            panels.prefetch(builder.add(wanted, offset))
    for half in range(halves):
        for panel in range(PANELS):
            first = builder.gep(sums, [I64(half * _HEIGHT * PANELS + panel)])
            address = builder.bitcast(first, cgutils.voidptr_t)
            _call(builder, "tilestored64", half * PANELS + panel, address, I64(PANELS * DEPTH))
