"""A numba type for 16 floats in registers, for loops that LLVM would not vectorise by itself.

Vectors have + - * and /. A float beside a vector stands for itself in every lane.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from antiphon_kernels import llvm
from antiphon_kernels.jit import helper, math_kernel
from antiphon_kernels.llvm import I32

LANES = 16

Floats = NDArray[np.float32]
Halves = NDArray[np.uint16]  # the bits of float16, which numba lacks; `load` and `store` convert
Vector: TypeAlias = Any

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_HALVES, _HALF_BITS = ir.VectorType(ir.HalfType(), LANES), ir.IntType(16)
_INTEGERS = ir.VectorType(I32, LANES)
_BYTES = ir.VectorType(ir.IntType(8), LANES)
_ROUNDER = 1.5 * 2**23  # a sum with it has the nearest integer in its lowest bits
_FUSABLE = ("contract",)


class _VectorType(types.Type):  # type: ignore[misc]
    pass


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


_VECTOR = _VectorType("float32x16")


def _lowered(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Arrays reach `emit` as pointers, and floats as vectors."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def operand(kind: Any, value: Any) -> Any:
            if isinstance(kind, types.Array):
                return context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Float):
                return llvm.splat(
                    builder, context.cast(builder, value, kind, types.float32), _FLOATS
                )
            return value

        return emit(builder, *map(operand, signature.args, values))

    return generate


def _instruction(result: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn a function of a builder and up to three LLVM values into one that kernels can call."""

    def define(emit: Callable[..., Any]) -> Callable[..., Any]:
        lowered = _lowered(emit)
        typers = (
            lambda context, a: (result(a), lowered),
            lambda context, a, b: (result(a, b), lowered),
            lambda context, a, b, c: (result(a, b, c), lowered),
        )
        function: Callable[..., Any] = intrinsic(typers[emit.__code__.co_argcount - 2])
        return function

    return define


def _define_operator(function: Callable[..., Any], name: str) -> None:
    type_callable(function)(lambda context: lambda a, b: _VECTOR if _VECTOR in (a, b) else None)
    emit = _lowered(lambda builder, a, b: getattr(builder, name)(a, b, flags=_FUSABLE))
    for kinds in ((_VECTOR, _VECTOR), (_VECTOR, types.Float), (types.Float, _VECTOR)):
        lower_builtin(function, *kinds)(emit)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _all(value: float) -> Any:
    return _FLOATS([value] * LANES)


def _address(builder: Any, data: Any, index: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(data, [index]), kind.as_pointer())


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _swapped(builder: Any, vector: Any, distance: int) -> Any:
    order = _INTEGERS([lane ^ distance for lane in range(LANES)])
    return builder.shuffle_vector(vector, vector, order)


def _reduced(builder: Any, vector: Any, join: Callable[[Any, Any], Any]) -> Any:
    for distance in (8, 4, 2, 1):
        vector = join(vector, _swapped(builder, vector, distance))
    return builder.extract_element(vector, I32(0))


@_instruction(_VECTOR)
def splat(builder: Any, value: Any) -> Any:
    return value


@_instruction(_VECTOR)
def load(builder: Any, array: Any, index: Any) -> Any:
    """From a contiguous array, where `index` counts elements from its start."""
    if array.type.pointee == _HALF_BITS:
        return builder.fpext(
            builder.load(_address(builder, array, index, _HALVES), align=2), _FLOATS
        )
    return builder.load(_address(builder, array, index, _FLOATS), align=4)


@_instruction(_VECTOR)
def broadcast(builder: Any, array: Any, index: Any) -> Any:
    return llvm.splat(builder, builder.load(builder.gep(array, [index])), _FLOATS)


@_instruction(types.void)
def store(builder: Any, array: Any, index: Any, vector: Any) -> None:
    if array.type.pointee == _HALF_BITS:
        vector = builder.fptrunc(vector, _HALVES)
    builder.store(vector, _address(builder, array, index, vector.type), align=2)


@_instruction(_VECTOR)
def store_rounded(builder: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store the nearest integers as signed bytes, and give them as floats."""
    shifted = builder.fadd(vector, _all(_ROUNDER), flags=_FUSABLE)
    lowest = builder.trunc(builder.bitcast(shifted, _INTEGERS), _BYTES)
    builder.store(lowest, _address(builder, array, index, _BYTES), align=1)
    return builder.fsub(shifted, _all(_ROUNDER))


@_instruction(_VECTOR)
def maximum(builder: Any, a: Any, b: Any) -> Any:
    """`b` where either is NaN."""
    return _larger(builder, a, b)


@_instruction(_VECTOR)
def magnitude(builder: Any, vector: Any) -> Any:
    return builder.call(llvm.declare(builder, "llvm.fabs.v16f32", _FLOATS, [_FLOATS]), [vector])


@_instruction(_VECTOR)
def neighbours(builder: Any, vector: Any) -> Any:
    """Lanes 0 and 1 change places, as do 2 and 3, and so on."""
    return _swapped(builder, vector, 1)


@_instruction(_VECTOR)
def alternate_pair_sums(builder: Any, vector: Any) -> Any:
    """Lane 0 gets the sum of lanes 0, 1, 4, 5, 8, 9, 12 and 13, and lane 2 that of the others."""
    for distance in (8, 4, 1):
        vector = builder.fadd(vector, _swapped(builder, vector, distance))
    return vector


@_instruction(_VECTOR)
def hadamard(builder: Any, vector: Any) -> Any:
    """The Walsh-Hadamard transform of the lanes, which makes the vector four times as long."""
    for distance in (1, 2, 4, 8):
        signs = _FLOATS([-1.0 if lane & distance else 1.0 for lane in range(LANES)])
        fused = llvm.declare(builder, "llvm.fma.v16f32", _FLOATS, [_FLOATS] * 3)
        vector = builder.call(fused, [vector, signs, _swapped(builder, vector, distance)])
    return vector


@_instruction(types.float32)
def lane(builder: Any, vector: Any, index: Any) -> Any:
    return builder.extract_element(vector, index)


@_instruction(types.float32)
def total(builder: Any, vector: Any) -> Any:
    return _reduced(builder, vector, builder.fadd)


@_instruction(types.float32)
def largest(builder: Any, vector: Any) -> Any:
    return _reduced(builder, vector, lambda a, b: _larger(builder, a, b))


@_instruction(_VECTOR)
def exp(builder: Any, vector: Any) -> Any:
    """To about five digits. Arguments are held within 60 of zero, so nothing is ever subnormal."""
    vector = _larger(builder, _all(-60.0), vector)
    vector = builder.select(builder.fcmp_ordered("<", _all(60.0), vector), _all(60.0), vector)
    power = builder.fmul(vector, _all(math.log2(math.e)))
    shifted = builder.fadd(power, _all(_ROUNDER))
    fraction = builder.fsub(power, builder.fsub(shifted, _all(_ROUNDER)))
    series = _all(math.log(2) ** 5 / math.factorial(5))  # Taylor's, for 2 ** fraction
    for order in range(4, -1, -1):
        term = _all(math.log(2) ** order / math.factorial(order))
        series = builder.fadd(builder.fmul(series, fraction, flags=_FUSABLE), term, flags=_FUSABLE)
    exponent = builder.shl(builder.bitcast(shifted, _INTEGERS), _INTEGERS([23] * LANES))
    return builder.bitcast(builder.add(builder.bitcast(series, _INTEGERS), exponent), _FLOATS)


@helper
def sigmoid(vector: Vector) -> Vector:
    return 1.0 / (1.0 + exp(0.0 - vector))


@helper
def gelu(vector: Vector) -> Vector:
    """By the usual tanh formula, which is within 0.0005."""
    return vector * sigmoid(vector * (1.5957691 + 0.0713548 * (vector * vector)))


@math_kernel()
def new_floats(count: int) -> Floats:
    """Scratch space that starts on a cache line, so that no vector in it straddles two."""
    room = np.empty(count + LANES, np.float32)
    start = -np.int64(room.ctypes.data) % (4 * LANES) // 4
    return room[start : start + count]
