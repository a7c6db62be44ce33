"""The raw audio of a live stream: 16-bit PCM and G.711."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from antiphon.audio.resampling import Resampler
from antiphon.audio.source import Samples
from antiphon.errors import InvalidRequest
from antiphon_client.types.realtime import AudioFormat

_CONTAINERS = {
    "WebM": (0, b"\x1a\x45\xdf\xa3"),
    "Ogg": (0, b"OggS\x00"),
    "FLAC": (0, b"fLaC"),
    "WAV": (8, b"WAVEfmt "),
    "MP4": (4, b"ftyp"),
    "MP3": (0, b"ID3\x03\x00"),
    "tagged MP3": (0, b"ID3\x04\x00"),
}


def _mu_law() -> Samples:
    code = ~np.arange(256) & 0xFF
    magnitude = ((((code & 0x0F) << 3) + 0x84) << ((code >> 4) & 7)) - 0x84
    return np.asarray(np.where(code & 0x80, -magnitude, magnitude) / 32768, np.float32)


def _a_law() -> Samples:
    code = np.arange(256) ^ 0x55
    exponent, step = (code >> 4) & 7, ((code & 0x0F) << 4) + 8
    magnitude = np.where(exponent, (step + 0x100) << np.maximum(exponent - 1, 0), step)
    return np.asarray(np.where(code & 0x80, magnitude, -magnitude) / 32768, np.float32)


_G711 = {"audio/pcmu": _mu_law(), "audio/pcma": _a_law()}


def sample_rate_of(audio_format: AudioFormat) -> int:
    return 8000 if audio_format.type in _G711 else audio_format.rate or 24_000


def encode_pcm(pcm: bytes, audio_format: AudioFormat) -> bytes:
    """From 16-bit samples at the format's rate."""
    if audio_format.type not in _G711:
        return pcm
    return bytes(_nearest_codes(audio_format.type)[np.frombuffer(pcm, "<u2")])


@cache
def _nearest_codes(law: str) -> NDArray[np.uint8]:
    """For the bits of each 16-bit sample."""
    order = np.argsort(_G711[law])
    levels = _G711[law][order]
    samples = np.arange(1 << 16).astype(np.int16) / 32768
    return order[np.searchsorted((levels[1:] + levels[:-1]) / 2, samples)].astype(np.uint8)


def check_is_raw(data: bytes) -> None:
    for name, (offset, signature) in _CONTAINERS.items():
        if data.startswith(signature, offset):
            raise InvalidRequest(
                f"this is the start of a {name} file, but a live stream takes raw samples: "
                "audio/pcm (16-bit, mono, little-endian), audio/pcmu or audio/pcma",
                param="audio",
                code="invalid_audio_format",
            )


class PcmDecoder:
    """Fed slices of any size, even ones that split a sample, and flushed at a commit."""

    def __init__(self, target_rate: int) -> None:
        self._resampler = Resampler(target_rate)
        self._half_sample = b""

    def feed(self, data: bytes, audio_format: AudioFormat) -> Samples:
        if audio_format.type in _G711:
            return self._resampler.feed(_G711[audio_format.type][np.frombuffer(data, "u1")], 8000)
        data = self._half_sample + data
        self._half_sample = data[len(data) & ~1 :]
        samples = np.frombuffer(data, "<i2", len(data) // 2).astype(np.float32)
        samples /= 32768
        return self._resampler.feed(samples, sample_rate_of(audio_format))

    def flush(self) -> Samples:
        self._half_sample = b""
        return self._resampler.flush()
