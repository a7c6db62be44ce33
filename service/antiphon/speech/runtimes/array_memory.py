"""Addressing a numba array from LLVM instructions."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from antiphon_kernels.llvm import I32, I64, declare, splat


class ArrayMemory:
    """An array, addressed by its first index and by bytes from there."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array = context.make_array(kind)(context, builder, value)
        self.shape = cgutils.unpack_tuple(builder, array.shape)
        self.stride = cgutils.unpack_tuple(builder, array.strides)[0]
        self._builder, self._data = builder, array.data

    def at(self, index: Any, offset: Any, kind: Any) -> Any:
        index = I64(index) if isinstance(index, int) else index
        offset = self._builder.add(self._builder.mul(index, self.stride), offset)
        return cgutils.pointer_add(self._builder, self._data, offset, kind.as_pointer())

    def load(self, index: Any, offset: Any, kind: Any) -> Any:
        return self._builder.load(self.at(index, offset, kind), align=1)

    def broadcast(self, index: Any, offset: Any, vector: Any) -> Any:
        return splat(self._builder, self.load(index, offset, vector.element), vector)

    def prefetch(self, offset: Any) -> None:
        """Into the second-level cache, for later. Past the array's end it is harmless."""
        arguments = [self.at(0, offset, ir.IntType(8)), I32(0), I32(2), I32(1)]
        kinds = [argument.type for argument in arguments]
        function = declare(self._builder, "llvm.prefetch.p0", ir.VoidType(), kinds)
        self._builder.call(function, arguments)
