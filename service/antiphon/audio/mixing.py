"""Mixes channels to one: their mean, with those that would cancel another turned over."""

from collections.abc import Iterable, Iterator

import numpy as np

from antiphon.audio.blocks import with_neighbours
from antiphon.audio.source import AudioBlock, Samples

_MOST_CHANNELS = 64  # comparing them takes time with the square of their number
_FRAME_SECONDS = 0.05
_LONGEST_LAG_SECONDS = 0.02
# Two channels' covariance over their mean variance. It is -1 if one is the other turned over,
# and -0.5 if each also has noise as loud as the sound.
_OPPOSED = -0.5
_MIRRORED = -0.98


def mix(blocks: Iterable[AudioBlock]) -> Iterator[AudioBlock]:
    """Takes blocks of about a second. Polarity may change within one, so neighbours have a say."""
    judged = ((block, _polarity(block)) for block in blocks)
    for nearby in with_neighbours(judged):
        (samples, rate), _ = nearby[1]
        found = (entry[1] for entry in nearby if entry)
        polarities = [signs for signs in found if len(signs) == len(samples) and signs.min() < 0]
        mixed = samples.mean(axis=0, keepdims=True)
        if polarities:
            mixes = np.vstack([mixed, np.stack(polarities) @ samples / len(samples)])
            frames = _frames(mixes, rate)
            mixed = np.hstack([frame[[frame.var(axis=1).argmax()]] for frame in frames])
        yield AudioBlock(mixed, rate)


def _polarity(block: AudioBlock) -> Samples:
    """For each channel, the sign that makes it agree with the others."""
    samples, rate = block
    signs = np.ones(len(samples), np.float32)
    if not 1 < len(samples) <= _MOST_CHANNELS:
        return signs
    centred = samples - samples.mean(axis=1, keepdims=True)
    likeness = _likeness(centred)
    # A moment's reversal is lost in the sum over a second, but it is plain if it is exact.
    briefly = np.ones_like(likeness)
    for frame in _frames(centred, rate, 2 * _FRAME_SECONDS):
        np.minimum(briefly, _likeness(frame), out=briefly)
    for channel in range(1, len(samples)):
        mirror, other = briefly[channel, :channel].argmin(), likeness[channel, :channel].argmin()
        if briefly[channel, mirror] < _MIRRORED:
            signs[channel] = -signs[mirror]
        elif likeness[channel, other] < _OPPOSED and _is_reversed(centred[[channel, other]], rate):
            signs[channel] = -signs[other]
    return signs


def _likeness(samples: Samples) -> Samples:
    products = samples @ samples.T
    energy = products.diagonal()
    return np.asarray(2 * products / (energy + energy[:, None] + 1e-12))


def _is_reversed(pair: Samples, rate: int) -> bool:
    """Microphones that stand apart can be opposed too, but they agree better at some lag."""
    lags = round(_LONGEST_LAG_SECONDS * rate)
    spectra = np.fft.rfft(pair, 1 << (pair.shape[1] + lags).bit_length())
    correlation = np.roll(np.fft.irfft(spectra[0] * spectra[1].conj()), lags)[: 2 * lags + 1]
    return bool(-correlation.min() > correlation.max())


def _frames(samples: Samples, rate: int, seconds: float = _FRAME_SECONDS) -> list[Samples]:
    return np.array_split(samples, max(1, round(samples.shape[1] / rate / seconds)), axis=1)
