"""What the two decoding libraries have in common."""

import io
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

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


def skip_seconds(blocks: Iterable[AudioBlock], seconds: float) -> Iterator[AudioBlock]:
    for samples, rate in blocks:
        skipped = min(max(0, round(seconds * rate)), samples.shape[1])
        seconds -= skipped / rate
        if skipped < samples.shape[1]:
            seconds = 0
            yield AudioBlock(samples[:, skipped:], rate)


class FileView(io.RawIOBase):
    """An open file with a position and a lifetime of its own.

    It has no name, so that a format is only ever judged by its content.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = os.dup(descriptor)
        self._position = 0
        self.size = os.fstat(self._descriptor).st_size

    def reopened(self) -> "FileView":
        return FileView(self._descriptor)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._position >= self.size:
            return 0
        count = os.preadv(self._descriptor, [buffer], self._position)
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
