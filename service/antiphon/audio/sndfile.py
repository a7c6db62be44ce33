"""WAV, AIFF and their kin through libsndfile, which gets their byte orders right."""

from collections.abc import Iterator

import soundfile

from antiphon.audio.blocks import skip_seconds
from antiphon.audio.headerless import RawFormat
from antiphon.audio.source import BROKEN_OFF, AudioBlock, FileView
from antiphon.audio.tracks import Track, TrackChoice, choose_track

SIGNATURES = (b"RIFF", b"RIFX", b"RF64", b"riff", b"FORM", b".snd", b"dns.", b"NIST", b"caff")

_UNCOMPRESSED = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")
_BLOCK_SAMPLES = 1 << 17
_LARGEST_32_BIT_FILE = 1 << 32


class SndfileSource:
    """Raises `soundfile.SoundFileError` for a file that it cannot open."""

    def __init__(self, view: FileView, choice: TrackChoice, raw: RawFormat | None = None) -> None:
        choose_track([Track()], choice)
        view.seek(0)
        if raw is None:
            self._file = soundfile.SoundFile(view)
        else:
            endian = "LITTLE" if raw.subtype == "PCM_16" else "FILE"
            self._file = soundfile.SoundFile(view, "r", raw.rate, 1, raw.subtype, endian, "RAW")
        self.channels: int = self._file.channels
        self.warnings: list[str] = []
        self._outgrew_header = view.size > _LARGEST_32_BIT_FILE and self._file.format != "RF64"

    @property
    def is_trusted(self) -> bool:
        """libsndfile stops at the size that a header can state, and pads compressed blocks."""
        is_plain = self._file.subtype.startswith(_UNCOMPRESSED)
        return bool(self._file.frames and is_plain and not self._outgrew_header)

    def measure(self, longest: float) -> float:
        return float(self._file.frames / self._file.samplerate)

    def blocks(self, start: int = 0) -> Iterator[AudioBlock]:
        if start and self._file.seekable():
            self._file.seek(min(start * self._file.samplerate, self._file.frames))
            start = 0
        return skip_seconds(self._blocks(), start)

    def _blocks(self) -> Iterator[AudioBlock]:
        rate = self._file.samplerate
        frames = max(1, min(_BLOCK_SAMPLES // self.channels, 2 * rate))
        try:
            while len(samples := self._file.read(frames, dtype="float32", always_2d=True)):
                yield AudioBlock(samples.T, rate)
        except soundfile.SoundFileError:
            self.warnings = [BROKEN_OFF]

    def close(self) -> None:
        self._file.close()
