"""Searches for the LM weight and word bonus with the fewest word errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class LmWeights(NamedTuple):
    weight: float
    word_bonus: float


GRID_WEIGHTS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0)
GRID_BONUSES = (-3.0, -2.0, -1.0, 0.0, 1.0, 2.0, 3.0)
USUAL_TRIALS = len(GRID_WEIGHTS) * len(GRID_BONUSES) + 15
_STEP = LmWeights(0.05, 0.5)
_MOST_STEPS = 30
_FOLDS = 5


@dataclass(frozen=True)
class WeightSearchResult:
    start: LmWeights
    best: LmWeights
    errors: dict[LmWeights, int]  # for each setting that was tried
    # With each clip decoded by the setting that is best for the others; None for too few clips.
    held_out_errors: int | None


def search_weights(
    errors_at: Callable[[LmWeights], Sequence[int]], start: LmWeights
) -> WeightSearchResult:
    """Try a grid, and walk downhill from its best point. `errors_at` counts for each clip.

    Of equally good settings, the nearest to `start` wins, so no evidence means no change.
    """
    tried: dict[LmWeights, NDArray[np.int64]] = {}

    def best_of(candidates: Sequence[LmWeights], clips: slice | NDArray[np.bool_]) -> LmWeights:
        for candidate in candidates:
            if candidate not in tried:
                tried[candidate] = np.array(errors_at(candidate), np.int64)
        return min(candidates, key=lambda each: (tried[each][clips].sum(), _distance(each, start)))

    grid = [start, *(LmWeights(*pair) for pair in product(GRID_WEIGHTS, GRID_BONUSES))]
    best = best_of(grid, slice(None))
    for _ in range(_MOST_STEPS):
        previous, best = best, best_of([best, *_neighbours(best)], slice(None))
        if best == previous:
            break

    held_out = None
    if len(tried[start]) >= _FOLDS:
        folds = np.arange(len(tried[start])) % _FOLDS
        # Only the grid: the other settings were picked with all the clips in sight.
        winners = [best_of(grid, folds != fold) for fold in range(_FOLDS)]
        held_out = sum(int(tried[each][folds == fold].sum()) for fold, each in enumerate(winners))
    return WeightSearchResult(
        start, best, {each: int(errors.sum()) for each, errors in tried.items()}, held_out
    )


def _neighbours(centre: LmWeights) -> list[LmWeights]:
    return [
        LmWeights(
            round(max(0.0, centre.weight + across * _STEP.weight), 3),
            round(centre.word_bonus + down * _STEP.word_bonus, 3),
        )
        for across, down in product((-1, 0, 1), repeat=2)
    ]


def _distance(one: LmWeights, other: LmWeights) -> float:
    return sum(abs(a - b) / step for a, b, step in zip(one, other, _STEP, strict=True))
