"""Whether one setting makes fewer errors than another on the same clips, beyond chance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_RESAMPLINGS = 2000
FEWEST_CLIPS = 10  # for an interval to mean anything


@dataclass(frozen=True)
class WerChange:
    """In points of WER, so a fall is negative."""

    points: float
    interval: tuple[float, float] | None  # at 95%
    clips_better: int
    clips_worse: int


def wer_change(words: Sequence[int], before: Sequence[int], after: Sequence[int]) -> WerChange:
    """From each clip's words and errors, by a paired bootstrap over the clips. It is seeded."""
    lengths, changes = np.array(words), np.subtract(after, before)

    def points(clips: object) -> float:
        chosen = np.asarray(clips)
        return float(100 * changes[chosen].sum() / max(1, lengths[chosen].sum()))

    interval, rng = None, np.random.default_rng(0)
    if len(words) >= FEWEST_CLIPS:
        drawn = [points(rng.integers(len(words), size=len(words))) for _ in range(_RESAMPLINGS)]
        low, high = np.percentile(drawn, [2.5, 97.5]).tolist()
        interval = low, high
    return WerChange(
        points(range(len(words))), interval, int((changes < 0).sum()), int((changes > 0).sum())
    )
