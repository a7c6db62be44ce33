"""Reads an audio file of any format in pieces."""

import logging
import math
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import IO

import numpy as np
from cachetools import LRUCache, cached

from antiphon.audio.blocks import regroup
from antiphon.audio.leakage import LeakFilter
from antiphon.audio.mixing import mix
from antiphon.audio.parts import MOST_PARTS, find_parts
from antiphon.audio.recording import Recording
from antiphon.audio.resampling import resample
from antiphon.audio.source import AudioBlock, FileView, Part, Samples
from antiphon.audio.tracks import DEFAULT_TRACK, TrackChoice
from antiphon.errors import InvalidRequest, TooLarge

log = logging.getLogger(__name__)

PIECE_SECONDS = 2

_RATES = range(100, 1_536_001)
_CODEC_PADDING_SECONDS = 0.5
_LEAD_IN_SECONDS = 1  # for codecs and filters to settle; at whole seconds all rates are in step
_LOUDEST = 1e6  # float files are sometimes scaled like integers; nothing real is beyond this
_MOST_LEAKING_CHANNELS = 8  # each is resampled and compared with the one that is read


class AudioReader:
    """Mono pieces at `rate`: of one channel, or of all channels mixed. Its methods block."""

    def __init__(
        self,
        file: IO[bytes],
        rate: int,
        channel: int | None = None,
        longest: float = math.inf,
        track: TrackChoice = DEFAULT_TRACK,
        *,
        start: int | None = None,
        name: str | None = None,
    ) -> None:
        """With `start`, it reads from that second on, and does not measure the file.

        `name` stands in for the file's own, whose extension tells the format if no header does.
        """
        name = str(file.name) if name is None else name
        self._rate, self._channel, self._longest, self._start = rate, channel, longest, start or 0
        self._view = FileView(file.fileno())
        try:
            if start is None:
                self._recording = Recording(
                    self._view, find_parts(self._view, name), track, longest
                )
            else:
                self._recording = Recording(self._view, _known_parts(file, name), track, None)
            self.channels = self._recording.channels
            if channel is not None and not 0 <= channel < self.channels:
                message = f"there is no channel {channel}: the file has {self.channels}, from 0"
                raise InvalidRequest(message, param="channels")
        except BaseException:
            self._view.close()
            raise
        self.stated_duration = self._recording.stated_duration
        self.duration = 0.0  # of what has been read
        self._warnings: set[str] = set()
        self._leaks = LeakFilter(channel or 0)
        self._blocks = self._recording.blocks(self._start)
        self._pieces = (block.samples[0] for block in regroup(self._mono(), PIECE_SECONDS))
        self._lock = threading.Lock()  # a cancelled request closes while a thread still reads

    @property
    def warnings(self) -> list[str]:
        """Complete once it has been read to its end, or closed."""
        return [*self._recording.warnings, *sorted(self._warnings), *self._leaks.warnings]

    def read(self) -> Samples | None:
        """The next piece, or None at the end."""
        with self._lock:
            return None if self._view.closed else next(self._pieces, None)

    def close(self) -> None:
        with self._lock:
            self._blocks.close()
            self._view.close()

    def _mono(self) -> Iterator[AudioBlock]:
        blocks = map(self._finite, regroup(self._checked(), 1))
        if self._channel is None:
            return resample(mix(blocks), self._rate)
        blocks = map(self._with_all_channels, blocks)
        if 1 < self.channels <= _MOST_LEAKING_CHANNELS:
            return self._leaks.clean(resample(blocks, self._rate))
        alone = (AudioBlock(samples[[self._channel]], rate) for samples, rate in blocks)
        return resample(alone, self._rate)

    def _checked(self) -> Iterator[AudioBlock]:
        self._check_length((self.stated_duration or 0) - _CODEC_PADDING_SECONDS)
        for block in self._blocks:
            if block.rate not in _RATES:
                message = f"the file claims a sample rate of {block.rate} Hz"
                raise InvalidRequest(message, param="file")
            self.duration += block.samples.shape[1] / block.rate
            self._check_length(self.duration)
            yield block
        if not (self.duration or self._start):
            raise InvalidRequest("the file holds no audio samples", param="file")

    def _finite(self, block: AudioBlock) -> AudioBlock:
        usable = np.abs(block.samples) < _LOUDEST
        if usable.all():
            return block
        self._warnings.add("samples that are not numbers were replaced by silence")
        return AudioBlock(np.where(usable, block.samples, np.float32(0)), block.rate)

    def _with_all_channels(self, block: AudioBlock) -> AudioBlock:
        """Channels that part of a file lacks are silent there."""
        missing = self.channels - len(block.samples)
        if missing < 0:
            self._warnings.add(
                "the file gains channels midway, and they were left out; `channels=mix` has them"
            )
        padded = np.pad(block.samples[: self.channels], ((0, max(0, missing)), (0, 0)))
        return AudioBlock(padded, block.rate)

    def _check_length(self, seconds: float) -> None:
        if seconds > self._longest:
            message = f"the audio is longer than {self._longest:g} seconds (limits.audio_seconds)"
            raise TooLarge(message, param="file")


def read_audio(
    path: str | Path,
    sample_rate: int,
    offset: float = 0,
    duration: float | None = None,
    channel: int | None = None,
    track: TrackChoice = DEFAULT_TRACK,
) -> Samples:
    """A file or a span of it, as one channel or the mix of all. Warnings are logged.

    A span costs about what it holds. What lies past the file's end is not in the result.
    """
    start = max(0, math.floor(offset) - _LEAD_IN_SECONDS)
    first = round(offset * sample_rate) - start * sample_rate
    last = None if duration is None else first + round(duration * sample_rate)
    with (
        Path(path).open("rb") as file,
        closing(AudioReader(file, sample_rate, channel, track=track, start=start)) as reader,
    ):
        pieces, count = [np.zeros(0, np.float32)], 0
        while (last is None or count < last) and (piece := reader.read()) is not None:
            pieces.append(piece)
            count += len(piece)
    for warning in reader.warnings:
        log.warning("%s: %s", path, warning)
    return np.concatenate(pieces)[first:last]


def _identity(file: IO[bytes], name: str) -> tuple[object, ...]:
    status = os.fstat(file.fileno())
    return name, status.st_ino, status.st_size, status.st_mtime_ns


@cached(LRUCache(MOST_PARTS, getsizeof=len), _identity, threading.Lock())
def _known_parts(file: IO[bytes], name: str) -> Sequence[Part]:
    """Finding them can take a pass over the file, which its spans then share."""
    with FileView(file.fileno()) as view:
        return find_parts(view, name)
