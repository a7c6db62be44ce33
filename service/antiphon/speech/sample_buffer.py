"""The recent part of an endless stream of samples."""

from collections import deque

import numpy as np

from antiphon.speech.arrays import NO_SAMPLES, Samples


class SampleBuffer:
    """Holds the samples from `start` to `end`, which count from the stream's beginning."""

    def __init__(self) -> None:
        self.start = 0
        self.end = 0
        self._pieces: deque[Samples] = deque()

    def __len__(self) -> int:
        return self.end - self.start

    def append(self, samples: Samples) -> None:
        if len(samples):
            self._pieces.append(samples)
            self.end += len(samples)

    def read(self) -> Samples:
        return np.concatenate([NO_SAMPLES, *self._pieces])

    def take(self, until: int) -> Samples:
        """Remove and return whatever is held before `until`."""
        return np.concatenate(self.drop(until))

    def drop(self, until: int) -> list[Samples]:
        """Likewise, in the pieces that it came in."""
        taken = [NO_SAMPLES]
        while self._pieces and self.start < until:
            piece, wanted = self._pieces.popleft(), until - self.start
            if len(piece) > wanted:
                self._pieces.appendleft(piece[wanted:])
            taken.append(piece[:wanted])
            self.start += len(taken[-1])
        return taken
