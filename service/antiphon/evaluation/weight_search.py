"""Searches for the LM weight and word bonus with the fewest word errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class TrialWeights(NamedTuple):
    weight: float
    word_bonus: float


# For a decoder whose own weight is about a half, as CTC's is.
_WEIGHTS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0)
_BONUSES = (-3.0, -2.0, -1.0, 0.0, 1.0, 2.0, 3.0)
_STEP = TrialWeights(0.05, 0.5)
USUAL_TRIALS = len(_WEIGHTS) * len(_BONUSES) + 15
_MOST_STEPS = 30
_FOLDS = 5


class SearchGrid(NamedTuple):
    weights: tuple[float, ...]
    bonuses: tuple[float, ...]
    step: TrialWeights  # of the walk from its best point


def grid_around(usual_weight: float) -> SearchGrid:
    """Halved until it ends at under four times the weight that the decoder takes by itself."""
    scale = 1.0
    while 0 < 4 * usual_weight <= scale * _WEIGHTS[-1]:
        scale /= 2
    return SearchGrid(
        tuple(scale * weight for weight in _WEIGHTS),
        tuple(scale * bonus for bonus in _BONUSES),
        TrialWeights(scale * _STEP.weight, scale * _STEP.word_bonus),
    )


@dataclass(frozen=True)
class WeightSearchResult:
    grid: SearchGrid
    start: TrialWeights
    best: TrialWeights
    errors: dict[TrialWeights, int]  # for each setting that was tried
    # With each clip decoded by the setting that is best for the others; None for too few clips.
    held_out_errors: int | None

    @property
    def is_better(self) -> bool:
        """Than the start; and on clips left out of the search too, if there are enough."""
        return max(self.errors[self.best], self.held_out_errors or 0) < self.errors[self.start]


def search_weights(
    errors_at: Callable[[TrialWeights], Sequence[int]], start: TrialWeights, usual_weight: float
) -> WeightSearchResult:
    """Try a grid, and walk downhill from its best point. `errors_at` counts for each clip.

    Of equally good settings, the nearest to `start` wins, so no evidence means no change.
    """
    grid = grid_around(usual_weight)
    tried: dict[TrialWeights, NDArray[np.int64]] = {}

    def best_of(
        candidates: Sequence[TrialWeights], clips: slice | NDArray[np.bool_]
    ) -> TrialWeights:
        for candidate in candidates:
            if candidate not in tried:
                tried[candidate] = np.array(errors_at(candidate), np.int64)
        return min(candidates, key=lambda each: (tried[each][clips].sum(), _distance(each, start)))

    points = [start, *(TrialWeights(*pair) for pair in product(grid.weights, grid.bonuses))]
    best = best_of(points, slice(None))
    for _ in range(_MOST_STEPS):
        previous, best = best, best_of([best, *_neighbours(best, grid.step)], slice(None))
        if best == previous:
            break

    held_out = None
    if len(tried[start]) >= _FOLDS:
        folds = np.arange(len(tried[start])) % _FOLDS
        # Only the grid: the other settings were picked with all the clips in sight.
        winners = [best_of(points, folds != fold) for fold in range(_FOLDS)]
        held_out = sum(int(tried[each][folds == fold].sum()) for fold, each in enumerate(winners))
    return WeightSearchResult(
        grid, start, best, {each: int(errors.sum()) for each, errors in tried.items()}, held_out
    )


def _neighbours(centre: TrialWeights, step: TrialWeights) -> list[TrialWeights]:
    return [
        TrialWeights(
            round(max(0.0, centre.weight + across * step.weight), 5),
            round(centre.word_bonus + down * step.word_bonus, 5),
        )
        for across, down in product((-1, 0, 1), repeat=2)
    ]


def _distance(one: TrialWeights, other: TrialWeights) -> float:
    return sum(abs(a - b) / step for a, b, step in zip(one, other, _STEP, strict=True))
