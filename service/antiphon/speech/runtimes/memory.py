"""Addressing a numba array from LLVM instructions."""

from typing import Any

from numba.core import cgutils

from antiphon_kernels.llvm import I64, splat


class ArrayMemory:
    """An array, addressed by its first index and by bytes from there."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array = context.make_array(kind)(context, builder, value)
        self.shape = cgutils.unpack_tuple(builder, array.shape)
        self._stride = cgutils.unpack_tuple(builder, array.strides)[0]
        self._builder, self._data = builder, array.data

    def at(self, index: int, offset: Any, kind: Any) -> Any:
        offset = self._builder.add(self._builder.mul(I64(index), self._stride), offset)
        return cgutils.pointer_add(self._builder, self._data, offset, kind.as_pointer())

    def load(self, index: int, offset: Any, kind: Any) -> Any:
        return self._builder.load(self.at(index, offset, kind), align=1)

    def broadcast(self, index: int, offset: Any, vector: Any) -> Any:
        return splat(self._builder, self.load(index, offset, vector.element), vector)
