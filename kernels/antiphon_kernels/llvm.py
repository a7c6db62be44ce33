"""The LLVM instructions that the matrix kernels share."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

I32, I64 = ir.IntType(32), ir.IntType(64)


def declare(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    return cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, arguments), name)


def splat(builder: Any, value: Any, vector: Any) -> Any:
    """A vector of this type with `value` in every lane."""
    first = builder.insert_element(vector(None), value, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, vector.count)(None))


def prefetch(builder: Any, pointer: Any, bytes_ahead: int) -> None:
    """Ask early for the memory ahead. A prefetch past the end of an array is harmless."""
    ahead = cgutils.pointer_add(builder, pointer, I64(bytes_ahead), cgutils.voidptr_t)
    function = declare(builder, "llvm.prefetch.p0", ir.VoidType(), [ahead.type, I32, I32, I32])
    for_reading, into_all_levels, as_data = I32(0), I32(3), I32(1)
    builder.call(function, [ahead, for_reading, into_all_levels, as_data])
