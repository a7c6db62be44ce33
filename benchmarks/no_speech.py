"""Ten minutes with no speech in them: silence, noises, tones and tunes, in random order."""

import numpy as np

RATE = 16_000


def _noise(rng, time):
    spectrum = np.fft.rfft(rng.normal(size=len(time)))
    slope = rng.choice([0, 0.5, 1])
    noise = np.fft.irfft(spectrum / np.arange(20, len(spectrum) + 20) ** slope, len(time))
    return noise * (1 + rng.choice([0, 0.9]) * np.sin(2 * np.pi * rng.uniform(0.2, 5) * time))


def _tones(rng, time):
    pitches = rng.choice([50, 120, 350, 440, 480, 620, 697, 1000, 1336, 3000], rng.integers(1, 4))
    period = rng.choice([0.2, 1, 6, 100])
    return np.sin(2 * np.pi * pitches[:, None] * time).sum(0) * (time % period < period / 2)


def _sweep(rng, time):
    pitch = rng.uniform(300, 900) * (1 + 0.5 * np.sin(2 * np.pi * rng.uniform(0.1, 3) * time))
    return np.sin(2 * np.pi * np.cumsum(pitch) / RATE)


def _tune(rng, time):
    beat = rng.uniform(0.15, 0.7)
    steps = rng.choice([0, 2, 4, 5, 7, 9, 12], 400)[(time / beat).astype(int)]
    pitch = rng.uniform(110, 330) * 2 ** (steps / 12) * (1 + 0.01 * np.sin(35 * time))
    phase, brightness = 2 * np.pi * np.cumsum(pitch) / RATE, rng.uniform(1, 2)
    notes = sum(np.sin(k * phase) / k**brightness for k in range(1, 9))
    return notes * np.exp(-rng.uniform(0, 8) * (time % beat))


def _knocks(rng, time):
    return rng.normal(size=len(time)) * np.exp(-rng.uniform(15, 80) * (time % rng.uniform(0.3, 3)))


def no_speech(seconds=600, seed=0):
    rng, parts = np.random.default_rng(seed), []
    while sum(map(len, parts)) < seconds * RATE:
        time = np.arange(round(rng.uniform(2, 15) * RATE)) / RATE
        sound = rng.choice([_noise, _tones, _sweep, _tune, _knocks, None])
        part = sound(rng, time) if sound else np.zeros(len(time))
        parts.append(part / (np.abs(part).max() or 1) * 10 ** rng.uniform(-2.5, -0.2))
    return np.concatenate(parts)[: seconds * RATE].astype(np.float32)
