"""Recordings with no speech in them."""

import numpy as np

from tests.service.speech.harness import RATE

_TIME = np.arange(6 * RATE) / RATE


def _tones(*frequencies):
    return sum(0.2 * np.sin(2 * np.pi * frequency * _TIME) for frequency in frequencies)


def _noise(slope):
    spectrum = np.fft.rfft(np.random.default_rng(0).normal(size=len(_TIME)))
    noise = np.fft.irfft(spectrum / np.arange(20, len(spectrum) + 20) ** slope)
    return noise / noise.std()


def _melody():
    pitch = 260 * 2 ** (np.array([0, 4, 7, 12, 9, 5, 2, 7] * 2)[(_TIME / 0.375).astype(int)] / 12)
    notes = sum(np.sin(2 * np.pi * k * pitch * _TIME) / k**2 for k in range(1, 6))
    return 0.3 * notes * np.exp(-5 * (_TIME % 0.375))


NO_SPEECH = {
    name: sound.astype(np.float32)
    for name, sound in {
        "hiss": 0.002 * _noise(0),
        "pink noise": 0.1 * _noise(0.5),
        "rumble": 0.1 * _noise(1),
        "hum": _tones(50, 100, 150),
        "tone": _tones(440),
        "busy signal": _tones(480, 620) * (_TIME % 1 < 0.5),
        "melody": _melody(),
    }.items()
}
