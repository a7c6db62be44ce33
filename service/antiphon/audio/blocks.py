"""Cuts a stream of samples anew."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import TypeVar

import numpy as np

from antiphon.audio.source import AudioBlock, Samples

T = TypeVar("T")

_MOST_SAMPLES = 1 << 22  # in a block, whatever its rate and channels


def skip_seconds(blocks: Iterable[AudioBlock], seconds: float) -> Iterator[AudioBlock]:
    for samples, rate in blocks:
        skipped = min(max(0, round(seconds * rate)), samples.shape[1])
        seconds -= skipped / rate
        if skipped < samples.shape[1]:
            seconds = 0
            yield AudioBlock(samples[:, skipped:], rate)


def regroup(blocks: Iterable[AudioBlock], seconds: int) -> Iterator[AudioBlock]:
    """Blocks of that length. The last before a change of rate or channels may be shorter."""
    for (channels, rate), run in groupby(blocks, lambda block: (len(block.samples), block.rate)):
        size = min(seconds * rate, _MOST_SAMPLES // channels)
        held: list[Samples] = []
        count = 0
        for samples, _ in run:
            held.append(samples)
            count += samples.shape[1]
            if count >= size:
                *whole, rest = np.split(np.hstack(held), range(size, count + 1, size), axis=1)
                yield from (AudioBlock(piece, rate) for piece in whole)
                held, count = [rest], rest.shape[1]
        if count:
            yield AudioBlock(np.hstack(held), rate)


def with_neighbours(items: Iterable[T]) -> Iterator[tuple[T | None, T, T | None]]:
    before = item = None
    for after in chain(items, [None]):
        if item is not None:
            yield before, item, after
        before, item = item, after
