"""Compressed audio and video through FFmpeg's libraries."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import chain, islice, starmap
from typing import Any

import av
import numpy as np

from antiphon.audio.blocks import skip_seconds
from antiphon.audio.source import BROKEN_OFF, AudioBlock, FileView, Samples
from antiphon.audio.tracks import Track, TrackChoice, choose_track
from antiphon.errors import InvalidRequest

# Only containers that hold their own samples. Playlists (HLS, DASH, concat) name other files.
_OPTIONS = {
    "format_whitelist": (
        "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dss,dts,eac3,flac,flv,loas,matroska,mov,mp3,mpc,mpc8,"
        "mpeg,mpegts,mxf,nistsphere,nut,ogg,oma,rm,tta,voc,w64,wav,wv"
    ),
    "protocol_whitelist": "none",
}
# Before version 19, PyAV fails on a tag that is not UTF-8 unless it is given this argument.
_LENIENT_TAGS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
)
# Those whose timestamps count from the start. A broadcast's clock can be reset on the way.
_SEEKABLE = {"aac", "flac", "matroska", "mov", "mp3", "ogg"}
_GUESSED_DURATIONS = {"aac", "ac3", "amr", "dts", "eac3", "loas", "mpeg", "mpegts", "wav"}
_SEEK_MARGIN_SECONDS = 0.75
_UNSETTLED_FRAMES = 1  # after a seek, its time may be wrong
_LONGEST_TRAILER = 4096
_LARGEST_OGG_PAGE = 65_307
_SMALLEST_GAP_SECONDS = 0.1  # timestamps jitter below this
_LONGEST_GAP_SECONDS = 600  # a longer jump is a clock that was reset, not a silence


class FfmpegSource:
    """Raises `av.FFmpegError` for a file that it cannot open."""

    def __init__(self, view: FileView, choice: TrackChoice) -> None:
        self._view = view
        self._container = _open(view)
        tracks = self._container.streams.audio
        try:
            chosen, self._choice_warnings = choose_track(
                list(starmap(_described, enumerate(tracks))), choice
            )
        except InvalidRequest:
            self._container.close()
            raise
        self._track = tracks[chosen.number]
        self.channels = max(1, self._track.codec_context.channels)
        self._header_duration = self._stated_duration()
        self.warnings = list(self._choice_warnings)

    def measure(self, longest: float) -> float | None:
        with closing(self._view.reopened()) as scan:
            return _scanned_duration(scan, self._track.index, longest) or self._header_duration

    def blocks(self, start: int = 0) -> Iterator[AudioBlock]:
        clock = (self._container.start_time or 0) / av.time_base
        if start and self._container.format.name.partition(",")[0] in _SEEKABLE:
            if (blocks := self._seek(start, clock)) is not None:
                return blocks
            self._rewind()
        return skip_seconds(self._timed(self._frames(), clock, 0), start)

    def close(self) -> None:
        self._container.close()

    def _seek(self, start: int, origin: float) -> Iterator[AudioBlock] | None:
        """None if the file's timestamps do not lead to the second `start`."""
        first = next(self._frames(), None)
        if first is None or first.time is None:
            return None
        if first.time - origin <= _SMALLEST_GAP_SECONDS:
            origin = first.time
        try:
            target = (origin + start - _SEEK_MARGIN_SECONDS) / (self._track.time_base or 1)
            self._container.seek(int(target), stream=self._track)
        except (av.FFmpegError, OverflowError):
            return None
        frames = self._frames()
        frame = next(islice(frames, _UNSETTLED_FRAMES, None), None)
        if frame is None or frame.time is None or not 0 <= frame.time - origin <= start:
            return None
        self.warnings = list(self._choice_warnings)  # a seek's first packets look damaged
        seconds = frame.time - origin
        return skip_seconds(
            self._timed(chain([frame], frames), frame.time, seconds), start - seconds
        )

    def _rewind(self) -> None:
        index = self._track.index
        self._container.close()
        self._container = _open(self._view)
        self._track = next(track for track in self._container.streams.audio if track.index == index)
        self.warnings = list(self._choice_warnings)

    def _timed(
        self, frames: Iterator[av.AudioFrame], clock: float, seconds: float
    ) -> Iterator[AudioBlock]:
        """Samples in order, with silence for what is missing, so times match a player's."""
        for frame in frames:
            gap = (frame.time or 0) - clock if frame.pts is not None else 0
            if _SMALLEST_GAP_SECONDS < gap < _LONGEST_GAP_SECONDS:
                yield from _silence(gap, frame.layout.nb_channels, frame.sample_rate)
                seconds += gap
            if abs(gap) > _SMALLEST_GAP_SECONDS:
                clock += gap
            yield AudioBlock(_as_float(frame), frame.sample_rate)
            clock += frame.samples / frame.sample_rate
            seconds += frame.samples / frame.sample_rate
        if self._container.format.name == "ogg":  # its duration is only that of its last page
            cut_short = _ends_inside_a_page(self._view)
        else:
            cut_short = seconds < (self._header_duration or 0) - 0.5
        if cut_short:
            self._warn(BROKEN_OFF)

    def _frames(self) -> Iterator[av.AudioFrame]:
        undecoded = 0  # bytes
        try:
            for packet in self._container.demux(self._track):
                try:
                    frames = packet.decode()
                except av.FFmpegError:
                    undecoded += max(1, packet.size)
                    continue
                # A little after the last frame is a tag of an unknown kind.
                if undecoded > (0 if frames else _LONGEST_TRAILER):
                    self._warn("part of the file is damaged and was skipped")
                yield from (frame for frame in frames if frame.sample_rate and frame.samples)
        except (av.FFmpegError, IndexError):  # PyAV's answer to a track that appears midway
            self._warn(BROKEN_OFF)

    def _stated_duration(self) -> float | None:
        name, track = self._container.format.name, self._track
        # An MP3 states its length only in a Xing header, which also sets a start time.
        if name in _GUESSED_DURATIONS or (name == "mp3" and not track.start_time):
            return None
        if track.duration and track.time_base:
            return float(track.duration * track.time_base)
        if self._container.duration and len(self._container.streams) == 1:
            return self._container.duration / av.time_base
        return None

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)


def _open(view: FileView) -> av.container.InputContainer:
    view.seek(0)
    container: av.container.InputContainer = av.open(view, "r", options=_OPTIONS, **_LENIENT_TAGS)
    return container


def _described(number: int, stream: av.AudioStream) -> Track:
    return Track(
        number,
        language=stream.language or "",
        title=stream.metadata.get("title") or stream.metadata.get("name", ""),
        is_default=bool(stream.disposition & av.stream.Disposition.default),
        is_readable=bool(stream.codec_context),
    )


def _scanned_duration(view: FileView, track: int, longest: float) -> float:
    """The sum of the packets' lengths, found without decoding, up to just past `longest`.

    A header may state no duration or a false one, and hours of silence pack into kilobytes.
    """
    seconds = 0.0
    with suppress(av.FFmpegError, IndexError), _open(view) as container:
        for packet in container.demux(container.streams[track]):
            seconds += (packet.duration or 0) * float(packet.time_base or 0)
            if seconds > longest + 1:
                break
    return seconds


def _as_float(frame: av.AudioFrame) -> Samples:
    """[channels, frames], from -1 to 1."""
    raw = frame.to_ndarray()
    if not frame.format.is_planar:
        raw = raw.reshape(-1, frame.layout.nb_channels).T
    samples: Samples = raw.astype(np.float32, copy=False)
    if raw.dtype == np.uint8:
        samples -= 128
    if raw.dtype.kind != "f":
        samples /= 2.0 ** (8 * raw.dtype.itemsize - 1)
    return samples


def _ends_inside_a_page(ogg: FileView) -> bool:
    ogg.seek(-_LARGEST_OGG_PAGE, os.SEEK_END)
    tail = ogg.read()
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < 27:
        return True
    body = 27 + page[26]  # byte 26 counts the segments, and their sizes follow it
    return len(page) < body + sum(page[27:body])


def _silence(seconds: float, channels: int, rate: int) -> Iterator[AudioBlock]:
    frames = round(seconds * rate)
    for start in range(0, frames, rate):
        yield AudioBlock(np.zeros((channels, min(rate, frames - start)), np.float32), rate)
