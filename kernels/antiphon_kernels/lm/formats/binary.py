"""What the readers of other toolkits' binary files share: bounded reads, bit fields and words."""

import mmap
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from antiphon_kernels.files import decode_lines
from antiphon_kernels.lm.ngrams import MARKERS


class DamagedFile(Exception):
    """Its message is the cause. The reader adds the file's name and format."""


class ByteReader:
    """Hands out the arrays of a file in turn, as views."""

    def __init__(self, data: bytes | mmap.mmap, position: int = 0) -> None:
        self.data = data
        self.position = position

    def take(self, dtype: DTypeLike, count: int) -> NDArray[Any]:
        start, self.position = self.position, self.position + np.dtype(dtype).itemsize * count
        if self.position > len(self.data):
            raise DamagedFile("it is cut off")
        return np.frombuffer(self.data, dtype, count, start)


class PackedRecords:
    """An array of `count` records, and one more to end it, that are `width` bits long."""

    def __init__(self, cursor: ByteReader, count: int, width: int) -> None:
        data = cursor.take(np.uint8, ((count + 1) * width + 7) // 8 + 8)
        self._from_each_byte = np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))
        self._width = width

    def field(self, offset: int, bits: int, count: int) -> NDArray[np.int64]:
        """Of the first `count` records. Eight fill whole bytes, so each eighth has one shift."""
        values = np.empty(count, np.uint64)
        for first in range(min(8, count)):
            byte, shift = divmod(first * self._width + offset, 8)
            eighth = values[first::8]
            np.right_shift(self._from_each_byte[byte :: self._width][: len(eighth)], shift, eighth)
        values &= (1 << bits) - 1
        return values.view(np.int64)


def markers_first(spellings: Iterable[bytes]) -> tuple[list[str], NDArray[np.int32]]:
    """A file's words in our order, and the new id of each of the file's."""
    known = {marker: index for index, marker in enumerate(MARKERS)}
    ids = [
        known.setdefault(word.lower() if word.lower() in MARKERS else word, len(known))
        for word in map(decode_lines, spellings)
    ]
    return list(known), np.array(ids, np.int32)
