"""Kaldi's log mel filter banks, which speaker embedding models take."""

from functools import cache

import numpy as np
from scipy.sparse import csr_array

from antiphon.speech.arrays import Frames, Samples
from antiphon.speech.speakers.types import SAMPLE_RATE

BANDS = 80

_FRAME_SAMPLES, _HOP = 400, 160
# WeSpeaker's. Models that were trained with Povey's window tell voices apart as well with it.
_WINDOW = np.hamming(_FRAME_SAMPLES).astype(np.float32)
_FFT_SIZE = 512
_PRE_EMPHASIS = 0.97
_LOWEST_HERTZ = 20


def filter_banks(samples: Samples) -> Frames:
    """[frames, BANDS], less each band's mean. It takes 25 ms at least.

    The clip is scaled to 16 bits, whose rounding noise is the floor: the logarithm of digital
    silence would otherwise outweigh the voice.
    """
    scaled = samples * np.float32(32_767 / max(np.abs(samples).max(), 1e-20))
    frames = np.lib.stride_tricks.sliding_window_view(scaled, _FRAME_SAMPLES)[::_HOP]
    frames = frames - frames.mean(axis=1, keepdims=True)
    frames -= _PRE_EMPHASIS * np.concatenate([frames[:, :1], frames[:, :-1]], axis=1)
    power = np.abs(np.fft.rfft(frames * _WINDOW, _FFT_SIZE)) ** 2
    energies: Frames = np.log(np.maximum((_mel_filters() @ power.T).T, 1))
    energies -= energies.mean(axis=0)
    return energies


@cache
def _mel_filters() -> csr_array:
    """[BANDS, bins]: triangles on the mel scale.

    A dense matrix would wake BLAS's threads, whose spinning takes a third of the model's speed.
    """
    bins = np.log1p(np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE) / 700)
    edges, width = np.linspace(np.log1p(_LOWEST_HERTZ / 700), bins[-1], BANDS + 2, retstep=True)
    weights = np.maximum(0, 1 - np.abs(bins[:, None] - edges[1:-1]) / width)
    return csr_array(weights.T.astype(np.float32))
