"""WAV, AIFF and their kin through libsndfile, which gets their byte orders right."""

import re
from collections.abc import Iterator

import soundfile

from antiphon.audio.source import BROKEN_OFF, AudioBlock, FileView, skip_seconds

SIGNATURES = (b"RIFF", b"RIFX", b"RF64", b"riff", b"FORM", b".snd", b"dns.", b"NIST", b"caff")

_UNCOMPRESSED = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")
_BLOCK_SAMPLES = 1 << 17
# libsndfile reports a data chunk that is shorter than its header says only in its log.
_SHORT_CHUNK = re.compile(r"^\s*(?:data|SSND|Data Size)\s*: (\d+) \(should be (\d+)\)", re.M)
_UNKNOWN_SIZE = 0x7FFF_0000  # recorders that cannot seek write a size from here up


class SndfileSource:
    """Raises `soundfile.SoundFileError` for a file that it cannot open."""

    def __init__(self, view: FileView) -> None:
        view.seek(0)
        self._file = soundfile.SoundFile(view)
        self.channels: int = self._file.channels
        self.warnings: list[str] = []
        short = _SHORT_CHUNK.search(self._file.extra_info)
        if short and int(short[2]) < int(short[1]) < _UNKNOWN_SIZE:
            self.warnings.append(BROKEN_OFF)

    @property
    def is_trusted(self) -> bool:
        """libsndfile sees no samples behind a size field of zero, and pads compressed blocks."""
        return bool(self._file.frames and self._file.subtype.startswith(_UNCOMPRESSED))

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
