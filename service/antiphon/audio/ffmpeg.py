"""Compressed audio and video through FFmpeg's libraries."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress

import av
import numpy as np

from antiphon.audio.source import BROKEN_OFF, AudioBlock, FileView, Samples
from antiphon.errors import InvalidRequest

# Only containers that hold their own samples. Playlists (HLS, DASH, concat) name other files.
_OPTIONS = {
    "format_whitelist": (
        "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dss,dts,eac3,flac,flv,loas,matroska,mov,mp3,mpc,mpc8,"
        "mpeg,mpegts,mxf,nistsphere,nut,ogg,oma,rm,tta,voc,w64,wav,wv"
    ),
    "protocol_whitelist": "none",
}
_GUESSED_DURATIONS = {"aac", "ac3", "amr", "dts", "eac3", "loas", "mpeg", "mpegts", "wav"}
_LARGEST_OGG_PAGE = 65_307
_SMALLEST_GAP_SECONDS = 0.1  # timestamps jitter below this
_LONGEST_GAP_SECONDS = 600  # a longer jump is a clock that was reset, not a silence


class FfmpegSource:
    """Raises `av.FFmpegError` for a file that it cannot open."""

    def __init__(self, view: FileView, longest: float) -> None:
        self._view = view
        self._container = _open(view)
        tracks = [track for track in self._container.streams.audio if track.codec_context]
        if not tracks:
            unknown = bool(self._container.streams.audio)
            self._container.close()
            cause = "its audio is in an unknown codec" if unknown else "it has no audio track"
            raise InvalidRequest(f"the file cannot be transcribed: {cause}", param="file")
        default = [track for track in tracks if track.disposition & av.stream.Disposition.default]
        self._track = (default or tracks)[0]
        self.channels = max(1, self._track.codec_context.channels)
        self._header_duration = self._stated_duration()
        with closing(view.reopened()) as scan:
            held = _scanned_duration(scan, self._track.index, longest)
        self.stated_duration = held or self._header_duration
        self.warnings: list[str] = []

    def blocks(self) -> Iterator[AudioBlock]:
        """Samples in order, with silence for what is missing, so times match a player's."""
        clock = (self._container.start_time or 0) / av.time_base
        seconds = 0.0
        for frame in self._frames():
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

    def close(self) -> None:
        self._container.close()

    def _frames(self) -> Iterator[av.AudioFrame]:
        damaged = False
        try:
            for packet in self._container.demux(self._track):
                try:
                    frames = packet.decode()
                except av.FFmpegError:
                    damaged = True  # a tag after the last frame looks like this too
                    continue
                if damaged and frames:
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
    return av.open(view, "r", options=_OPTIONS, metadata_errors="ignore")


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
