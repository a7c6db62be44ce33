"""Takes out of one channel of a call the quiet, perhaps delayed, copy of another.

A speech model ignores loudness, so it would transcribe that copy. The path of the leak is
estimated anew for each block, from the moments when the channel is far the quieter one. The leak is
subtracted, which keeps speech that overlaps it, and what then holds no speech is muted.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from antiphon.audio.blocks import regroup, with_neighbours
from antiphon.audio.source import AudioBlock, Samples

Spectra = NDArray[np.complex64]  # [frames, frequencies]

_BLOCK_SECONDS = 4
_CONTEXT_SECONDS = 1
_MOST_PATHS = 2  # such as crosstalk in the wires, and the line's echo
_HOP_SECONDS = 0.016
# These lengths are in hops.
_LONGEST_DELAY = 40
_SHORTEST_LEAK = 8
_SHORTEST_SPEECH = 3
_SPEECH_MARGIN = 12  # kept on each side, for soft beginnings and ends
_ECHO_DECAY = 0.7 ** np.arange(30, dtype=np.float32)  # a room's: 60 dB in 0.6 s
# These are ratios of power.
_LOUDEST_LEAK = 0.1
_ABOVE_NOISE = 4
_PEAK_DEVIATIONS = 8  # by which the correlation at the delay stands out
_TINY = 1e-20


class LeakFilter:
    def __init__(self, channel: int) -> None:
        self._channel = channel
        self._sources: set[int] = set()

    @property
    def warnings(self) -> list[str]:
        return [
            f"channel {source} leaks into channel {self._channel}, and that copy was left out"
            for source in sorted(self._sources)
        ]

    def clean(self, blocks: Iterable[AudioBlock]) -> Iterator[AudioBlock]:
        """The one channel, from blocks of one rate. It is unchanged where nothing leaks."""
        for before, (samples, rate), after in with_neighbours(regroup(blocks, _BLOCK_SECONDS)):
            context = _CONTEXT_SECONDS * rate
            lead = before.samples[:, -context:] if before else samples[:, :0]
            window = np.hstack(
                [lead, samples, after.samples[:, :context] if after else lead[:, :0]]
            )
            own = window[self._channel]
            for source, other in enumerate(window):
                if source == self._channel:
                    continue
                if (cleaned := _without_leak(own, other, round(_HOP_SECONDS * rate))) is not None:
                    own = cleaned
                    self._sources.add(source)
            yield AudioBlock(own[None, lead.shape[1] :][:, : samples.shape[1]], rate)


def _without_leak(own: Samples, other: Samples, hop: int) -> Samples | None:
    """None if there is no leak."""
    delay = _delay(own, other, hop)
    if delay is None:
        return None
    rest = _stft(own, hop)
    observed, source_power = _power(rest), _power(_stft(other, hop))
    leaked = np.zeros_like(observed)
    for path in range(_MOST_PATHS):
        if path and (delay := _delay(_inverse_stft(rest, hop)[: len(own)], other, hop)) is None:
            break
        source = _stft(np.pad(other, (delay, 0))[: len(own)], hop)
        leak = _fitted_leak(rest, source)
        rest, leaked = rest - leak, leaked + _power(leak)
        source_power = np.maximum(source_power, _power(source))
    gain = _envelope_gain(observed, source_power)
    leaked = np.maximum(leaked, gain * source_power)
    leaking = (observed < _LOUDEST_LEAK * source_power) & (observed > 0) & (leaked > 0.1 * observed)
    if leaking.sum() < _SHORTEST_LEAK:
        return None
    kept = _is_speech(_power(rest), leaked, leaking, share=0.7 if gain else 0.25)
    return _inverse_stft(rest * kept[:, None], hop)[: len(own)]


def _fitted_leak(observed: Spectra, source: Spectra) -> Spectra:
    """By least squares at each frequency. Frames with speech of their own count for little."""
    leak = np.zeros_like(observed)
    quiet = (_power(observed) < _LOUDEST_LEAK * _power(source)) & (_power(observed) > 0)
    if quiet.sum() < _SHORTEST_LEAK:
        return leak
    # A codec drops the faintest of a leak, so such frames must not outweigh the others.
    level = np.maximum(_power(source), _power(source)[quiet].mean() / 10)
    for _ in range(2):
        rest = _power(observed - leak)
        weights = (quiet / (rest + level * np.median((rest / level)[quiet]) + _TINY)).astype("f4")
        response = weights @ (observed * source.conj()) / (weights @ np.abs(source) ** 2 + _TINY)
        leak = source * response
    return leak


def _delay(own: Samples, other: Samples, hop: int) -> int | None:
    """By generalised cross-correlation (GCC-PHAT) over the frames that could be a leak."""
    own_power, other_power = (_frames(samples, hop).var(axis=1) for samples in (own, other))
    loudest = _spread(other_power, _LONGEST_DELAY, 0).max(axis=1)
    quiet = (own_power < _LOUDEST_LEAK * loudest) & (own_power > 0)
    if quiet.sum() < _SHORTEST_LEAK:
        return None
    gains = quiet / np.sqrt(own_power + _TINY)
    levelled = own * np.interp(np.arange(len(own)), hop * np.arange(len(gains)), gains)
    lags = _LONGEST_DELAY * hop
    spectra = np.fft.rfft(
        np.array([levelled, other], np.float32), 1 << (len(own) + lags).bit_length()
    )
    cross = spectra[0] * spectra[1].conj()
    correlation = np.abs(np.fft.irfft(cross / (np.abs(cross) + _TINY))[:lags])
    stands_out = correlation.max() > _PEAK_DEVIATIONS * np.sqrt(np.square(correlation).mean())
    return int(correlation.argmax()) if stands_out else None


def _envelope_gain(observed: Samples, source: Samples) -> float:
    """The ratio of these powers, if the one rises and falls with the other, and else zero.

    A codec that couples the channels keeps a leak's loudness but not its waveform, and can put some
    of it at no delay.
    """
    quiet = (observed < _LOUDEST_LEAK * source) & (observed > 0) & (source > source.max() / 1000)
    if quiet.sum() < 4 * _SHORTEST_LEAK:
        return 0
    ratios = np.log(observed[quiet] / source[quiet])
    usual, level = np.median(ratios), np.log(source[quiet])
    follows = np.median(np.abs(ratios - usual)) < np.median(np.abs(level - np.median(level))) / 2
    return float(np.exp(usual)) if follows else 0


def _is_speech(
    rest: Samples, leak: Samples, leaking: NDArray[np.bool_], share: float
) -> NDArray[np.bool_]:
    """Which frames hold more than noise and the remains of the leak, given the powers of both.

    At least `share` of the `leaking` frames hold nothing else.
    """
    echo = (_spread(leak, len(_ECHO_DECAY) - 1, 0) * _ECHO_DECAY[::-1]).max(axis=1)
    remains = np.clip(10 * np.quantile(rest[leaking] / echo[leaking], share), 0.1, 8) * echo
    nearby = _spread(leak, _LONGEST_DELAY, _LONGEST_DELAY).max(axis=1)
    noise = np.minimum(_ABOVE_NOISE * np.quantile(rest, 0.1), nearby)
    lasting = _spread(rest > remains + noise, 0, _SHORTEST_SPEECH - 1).min(axis=1)
    return np.asarray(_spread(lasting, _SPEECH_MARGIN, _SPEECH_MARGIN).max(axis=1))


def _spread(values: NDArray[np.generic], before: int, after: int) -> Samples:
    """[frames, before + 1 + after]: each value with those around it."""
    return sliding_window_view(np.pad(values, (before, after), "edge"), before + 1 + after)


def _frames(samples: Samples, hop: int) -> Samples:
    """[frames, 2 * hop]. Frame n is centred on sample n * hop."""
    return sliding_window_view(np.pad(samples, (hop, 2 * hop)), 2 * hop)[::hop]


def _taper(hop: int) -> Samples:
    return np.sin(np.pi * (np.arange(2 * hop, dtype=np.float32) + 0.5) / (2 * hop))


def _stft(samples: Samples, hop: int) -> Spectra:
    return np.fft.rfft(_frames(samples, hop) * _taper(hop)).astype(np.complex64)


def _inverse_stft(spectra: Spectra, hop: int) -> Samples:
    frames = np.fft.irfft(spectra) * _taper(hop)
    return (frames[:-1, hop:] + frames[1:, :hop]).ravel().astype(np.float32)


def _power(spectra: Spectra) -> Samples:
    return np.asarray(np.square(np.abs(spectra)).sum(axis=1))
