"""Writes 16-bit mono samples as an audio file, piece by piece."""

import io
from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np

from antiphon_client.types.speech import SpeechFormat


class _Format(NamedTuple):
    media_type: str
    container: str
    codec: str
    bit_rate: int = 0


FORMATS: dict[SpeechFormat, _Format] = {
    "mp3": _Format("audio/mpeg", "mp3", "libmp3lame", 64_000),
    "opus": _Format("audio/opus", "ogg", "libopus", 32_000),
    "aac": _Format("audio/aac", "adts", "aac", 64_000),
    "flac": _Format("audio/flac", "flac", "flac"),
    "wav": _Format("audio/wav", "wav", "pcm_s16le"),
    "pcm": _Format("audio/pcm", "s16le", "pcm_s16le"),
}
# No name of the encoder in the header, and no waiting for a buffer or an Ogg page to fill.
_OPTIONS = {"fflags": "+bitexact", "flush_packets": "1", "page_duration": "100000"}


class _Pipe:
    """FFmpeg goes back to mend the header of whatever can seek."""

    def __init__(self, buffer: io.BytesIO) -> None:
        self.write = buffer.write


class AudioEncoder:
    """Its methods block. A stream's header cannot say how long it is; a whole file's does."""

    def __init__(self, form: SpeechFormat, rate: int, *, whole: bool) -> None:
        """With `whole`, all the bytes come from `finish`."""
        self._buffer, self._is_whole = io.BytesIO(), whole
        self._rate, self._samples = rate, 0
        sink: Any = self._buffer if whole else _Pipe(self._buffer)
        chosen = FORMATS[form]
        self._container = av.open(sink, "w", chosen.container, container_options=_OPTIONS)
        stream = self._container.add_stream(chosen.codec, rate, layout="mono")
        assert isinstance(stream, av.AudioStream)
        stream.bit_rate = chosen.bit_rate
        self._stream = stream

    def feed(self, pcm: bytes) -> bytes:
        if pcm:
            frame = av.AudioFrame.from_ndarray(np.frombuffer(pcm, "<i2")[None], "s16", "mono")
            frame.sample_rate, frame.time_base = self._rate, Fraction(1, self._rate)
            frame.pts, self._samples = self._samples, self._samples + frame.samples
            self._container.mux(self._stream.encode(frame))
        return b"" if self._is_whole else self._taken()

    def finish(self) -> bytes:
        if not self._samples:  # a file with no samples does not open everywhere
            return self.feed(bytes(self._rate // 10 * 2)) + self.finish()
        self._container.mux(self._stream.encode(None))
        self._container.close()
        return self._taken()

    def _taken(self) -> bytes:
        data = self._buffer.getvalue()
        self._buffer.seek(0)
        self._buffer.truncate()
        return data
