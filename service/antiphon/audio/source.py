"""What the two decoding libraries have in common."""

import io
import os
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from antiphon.audio.headerless import RawFormat

Samples = NDArray[np.float32]

BROKEN_OFF = "the file breaks off before its end; the transcript covers what it held"


class AudioBlock(NamedTuple):
    samples: Samples  # [channels, frames]
    rate: int  # it can change within a file, as can the channels


class AudioSource(Protocol):
    channels: int
    warnings: list[str]  # complete once `blocks` has ended

    def measure(self, longest: float) -> float | None:
        """The duration as far as it is known without decoding. It may stop past `longest`."""

    def blocks(self, start: int = 0) -> Iterator[AudioBlock]:
        """The samples from the second `start` on."""

    def close(self) -> None: ...


class Part(NamedTuple):
    """The bytes of a file that are one recording."""

    start: int
    end: int
    patch: tuple[int, bytes] = (0, b"")  # mends a size in its header; the offset is from `start`
    warning: str | None = None
    raw: RawFormat | None = None  # if it has no header


class FileView(io.RawIOBase):
    """An open file, or a part of one, with a position and a lifetime of its own.

    It has no name, so that no library judges a format by anything but its content.
    """

    def __init__(self, descriptor: int, part: Part | None = None) -> None:
        self._descriptor = os.dup(descriptor)
        self._part = part or Part(0, os.fstat(descriptor).st_size)
        self._position = 0
        self.size = self._part.end - self._part.start

    def reopened(self) -> "FileView":
        return self.of_part(self._part)

    def of_part(self, part: Part) -> "FileView":
        return FileView(self._descriptor, part)

    def read_at(self, position: int, count: int) -> bytes:
        self.seek(position)
        return self.read(count) or b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._position >= self.size:
            return 0
        target = memoryview(buffer).cast("B")[: self.size - self._position]
        count = os.preadv(self._descriptor, [target], self._part.start + self._position)
        offset, patch = self._part.patch
        for place, byte in enumerate(patch, offset - self._position):
            if 0 <= place < count:
                target[place] = byte
        self._position += count
        return count

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_CUR: self._position, os.SEEK_END: self.size}.get(whence, 0)
        self._position = min(max(0, origin + offset), 1 << 62)
        return self._position

    def close(self) -> None:
        if not self.closed:
            os.close(self._descriptor)
        super().close()
