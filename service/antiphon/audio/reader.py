"""Reads an audio file of any format in pieces."""

import logging
import math
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import IO

import av
import numpy as np
import soundfile

from antiphon.audio.ffmpeg import FfmpegSource
from antiphon.audio.resampling import Resampler
from antiphon.audio.sndfile import SIGNATURES, SndfileSource
from antiphon.audio.source import AudioSource, FileView, Samples
from antiphon.errors import InvalidRequest, TooLarge

log = logging.getLogger(__name__)

PIECE_SECONDS = 2

_RATES = range(100, 1_536_001)
_CODEC_PADDING_SECONDS = 0.5
_LEAD_IN_SECONDS = 1  # for codecs and filters to settle; at whole seconds all rates are in step
_LOUDEST = 1e6  # float files are sometimes scaled like integers; nothing real is beyond this


class AudioReader:
    """Mono pieces at `rate`: of one channel, or of all channels mixed. Its methods block."""

    def __init__(
        self,
        file: IO[bytes],
        rate: int,
        channel: int | None = None,
        longest: float = math.inf,
        *,
        start: int | None = None,
    ) -> None:
        """With `start`, it reads from that second on, and does not measure the file."""
        self._start = start or 0
        self._rate, self._channel, self._longest = rate, channel, longest
        self._view = FileView(file.fileno())
        try:
            self._source = _open_source(self._view)
        except BaseException:
            self._view.close()
            raise
        self.channels = self._source.channels
        self.stated_duration = self._source.measure(longest) if start is None else None
        self.duration = 0.0  # of what has been read
        self._had_bad_samples = False
        self._pieces = self._cut(self._resampled())
        self._lock = threading.Lock()  # a cancelled request closes while a thread still reads

    @property
    def warnings(self) -> list[str]:
        bad = ["samples that are not numbers were replaced by silence"] * self._had_bad_samples
        return self._source.warnings + bad

    def read(self) -> Samples | None:
        """The next piece, or None at the end."""
        with self._lock:
            return None if self._view.closed else next(self._pieces, None)

    def close(self) -> None:
        with self._lock:
            self._source.close()
            self._view.close()

    def _resampled(self) -> Iterator[Samples]:
        self._check_length((self.stated_duration or 0) - _CODEC_PADDING_SECONDS)
        resampler = Resampler(self._rate)
        for samples, rate in self._source.blocks(self._start):
            if rate not in _RATES:
                raise InvalidRequest(f"the file claims a sample rate of {rate} Hz", param="file")
            self.duration += samples.shape[1] / rate
            self._check_length(self.duration)
            yield resampler.feed(self._mono(self._finite(samples)), rate)
        if not (self.duration or self._start):
            raise InvalidRequest("the file holds no audio samples", param="file")
        yield resampler.flush()

    def _cut(self, stream: Iterator[Samples]) -> Iterator[Samples]:
        size = PIECE_SECONDS * self._rate
        held: list[Samples] = []
        count = 0
        for samples in stream:
            held.append(samples)
            count += len(samples)
            if count >= size:
                *whole, rest = np.split(np.concatenate(held), range(size, count + 1, size))
                yield from whole
                held, count = [rest], len(rest)
        if count:
            yield np.concatenate(held)

    def _finite(self, samples: Samples) -> Samples:
        usable = np.abs(samples) < _LOUDEST
        if usable.all():
            return samples
        self._had_bad_samples = True
        return np.where(usable, samples, np.float32(0))

    def _mono(self, samples: Samples) -> Samples:
        if self._channel is None:
            return _mix(samples)
        if self._channel < len(samples):
            return np.asarray(samples[self._channel])
        return np.zeros(samples.shape[1], np.float32)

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
) -> Samples:
    """A file or a span of it, as one channel or the mix of all. Warnings are logged.

    A span costs about what it holds. What lies past the file's end is not in the result.
    """
    start = max(0, math.floor(offset) - _LEAD_IN_SECONDS)
    first = round(offset * sample_rate) - start * sample_rate
    last = None if duration is None else first + round(duration * sample_rate)
    with (
        Path(path).open("rb") as file,
        closing(AudioReader(file, sample_rate, channel, start=start)) as reader,
    ):
        if channel is not None and not 0 <= channel < reader.channels:
            message = f"there is no channel {channel}: the file has {reader.channels}, from 0"
            raise InvalidRequest(message, param="channels")
        pieces, count = [np.zeros(0, np.float32)], 0
        while (last is None or count < last) and (piece := reader.read()) is not None:
            pieces.append(piece)
            count += len(piece)
    for warning in reader.warnings:
        log.warning("%s: %s", path, warning)
    return np.concatenate(pieces)[first:last]


def _open_source(view: FileView) -> AudioSource:
    if not view.size:
        raise InvalidRequest("the file is empty", param="file")
    signature = view.read(4)
    readable_by_sndfile = False
    if signature in SIGNATURES:
        with suppress(soundfile.SoundFileError):
            source = SndfileSource(view)
            if source.is_trusted or signature == b"RIFX":  # FFmpeg reads RIFX as noise
                return source
            source.close()
            readable_by_sndfile = True
    try:
        return FfmpegSource(view)
    except (av.FFmpegError, InvalidRequest) as error:
        if readable_by_sndfile:
            return SndfileSource(view)
        if isinstance(error, InvalidRequest):
            raise
        raise InvalidRequest(
            "the file is not audio or video in a known format, or its header is damaged; "
            "WAV, FLAC, MP3, M4A, Ogg, Opus, WebM and MP4 are among those that are read",
            param="file",
        ) from error


def _mix(samples: Samples) -> Samples:
    """The mean of [channels, frames], unless they cancel, as with one wired in reverse."""
    mean: Samples = samples.mean(axis=0)
    if len(samples) == 2 and np.square(mean).sum() < 0.01 * np.square(samples[0]).sum():
        return np.asarray(samples[0])
    return mean
