"""Changes the sample rate of a stream that arrives in pieces."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr

from antiphon.audio.source import AudioBlock, Samples

_NOTHING: Samples = np.zeros(0, np.float32)


class Resampler:
    def __init__(self, target_rate: int) -> None:
        self._target_rate = self._rate = target_rate
        self._stream: soxr.ResampleStream | None = None

    def feed(self, samples: Samples, rate: int) -> Samples:
        """What can be given out so far. `rate` may differ from one piece to the next."""
        held = _NOTHING
        if rate != self._rate:
            held = self.flush()
            self._rate = rate
            if rate != self._target_rate:
                self._stream = soxr.ResampleStream(rate, self._target_rate, 1, "float32")
        if self._stream:
            samples = self._stream.resample_chunk(np.ascontiguousarray(samples))
        return np.concatenate([held, samples]) if len(held) else samples

    def flush(self) -> Samples:
        """What the filter still holds. The next piece starts afresh."""
        held = self._stream.resample_chunk(_NOTHING, last=True) if self._stream else _NOTHING
        self._stream, self._rate = None, self._target_rate
        return held


def resample(blocks: Iterable[AudioBlock], rate: int) -> Iterator[AudioBlock]:
    """All blocks have the same channels."""
    resamplers: list[Resampler] = []
    for block in blocks:
        resamplers = resamplers or [Resampler(rate) for _ in block.samples]
        channels = zip(resamplers, block.samples, strict=True)
        yield AudioBlock(np.stack([each.feed(row, block.rate) for each, row in channels]), rate)
    if resamplers:
        yield AudioBlock(np.stack([each.flush() for each in resamplers]), rate)
