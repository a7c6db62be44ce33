"""Gives a clip the level and the noise floor of the recordings that a model was trained on.

Parakeet's features are logarithms, normalised over the whole clip. Digital silence, as an editor,
a noise gate or a speech synthesiser leaves it, is so far below any room's that it swamps those
statistics, and the model then writes nothing for clear speech.
"""

import numpy as np

from antiphon.speech.arrays import Samples

_FRAME = 160  # samples
_LEAST_PEAK = 0.1
_FLOOR = 2e-4  # of the clip's peak
_NOISE = np.random.default_rng(0).standard_normal(101 * _FRAME).astype(np.float32)


def with_noise_floor(clip: Samples) -> Samples:
    """Only a quiet clip is raised, and only its all but silent frames get noise."""
    peak = float(np.abs(clip).max())
    if 0 < peak < _LEAST_PEAK:
        clip, peak = clip * np.float32(_LEAST_PEAK / peak), _LEAST_PEAK
    frames = np.pad(clip, (0, -len(clip) % _FRAME), "edge").reshape(-1, _FRAME)
    is_silent = np.repeat(frames.std(axis=1) < _FLOOR * peak / 2, _FRAME)[: len(clip)]
    if not is_silent.any():
        return clip
    noise = np.resize(_NOISE, len(clip)) * np.float32(_FLOOR * peak)
    return np.where(is_silent, clip + noise, clip)
