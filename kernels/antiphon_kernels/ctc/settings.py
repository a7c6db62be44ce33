"""Checks a caller's settings and fills in the defaults, row by row."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

from antiphon_kernels.ctc.backend import RowOptions, SearchOptions
from antiphon_kernels.decoding.inputs import check_count
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.fusion.options import (
    FusionOptions,
    KeywordList,
    PerRowWeight,
    check_weight,
    options_for_rows,
)
from antiphon_kernels.lm import NGramLM

_DEFAULT_BEAM_SIZE = 16
# A word LM can judge a word only once it is spelled, when a greedy search can no longer change it.
_MIN_WORD_LM_BEAM = 4
_MAX_THRESHOLD = 1e30  # finite, so that what is impossible is still pruned


class CtcSettings:
    """A decoder's own settings, which those of a call override."""

    def __init__(
        self,
        models: FusionModels,
        lm_weight: float | None = None,
        word_bonus: float | None = None,
        beam_size: int | None = None,
        token_threshold: float | None = None,
        beam_threshold: float | None = None,
    ) -> None:
        self.models = models
        tuned_weight, tuned_bonus = _default_weights(models.lm, greedy=beam_size == 1)
        lm_weight = check_weight("lm_weight", lm_weight, tuned_weight)
        word_bonus = check_weight("word_bonus", word_bonus, tuned_bonus)
        self.defaults = FusionOptions(lm_weight, word_bonus, keywords=None)
        self.beam_size = None if beam_size is None else check_count("beam_size", beam_size)
        self.token_threshold = _threshold("token_threshold", token_threshold)
        self.beam_threshold = _threshold("beam_threshold", beam_threshold)

    def plan(
        self,
        batch: int,
        keywords: KeywordList | Sequence[KeywordList] = None,
        lm_weight: PerRowWeight = None,
        word_bonus: PerRowWeight = None,
        n_best: int = 1,
    ) -> list[tuple[SearchOptions, RowOptions]]:
        """Each row's settings. Searches differ only where keywords call for the default beam."""
        n_best = check_count("n_best", n_best)
        rows = options_for_rows(self.models, self.defaults, batch, keywords, lm_weight, word_bonus)
        plans = {row: self._plan_row(row, n_best) for row in set(rows)}
        return [plans[row] for row in rows]

    def _plan_row(self, row: FusionOptions, n_best: int) -> tuple[SearchOptions, RowOptions]:
        beam_size = self.beam_size
        if beam_size is None:
            searches = self.models.lm is not None or row.keywords or n_best > 1
            beam_size = max(_DEFAULT_BEAM_SIZE, 2 * n_best) if searches else 1
        if beam_size == 1 and self.models.lexicon is not None:
            beam_size = _MIN_WORD_LM_BEAM
        max_tokens = min(max(8, beam_size // 4), 64, len(self.models.vocab) - 1)
        token_threshold, beam_threshold = _default_thresholds(beam_size, n_best, row)
        return SearchOptions(beam_size, min(n_best, beam_size), max_tokens), RowOptions(
            **vars(row),
            token_threshold=self.token_threshold or token_threshold,
            beam_threshold=self.beam_threshold or beam_threshold,
        )


def _default_weights(lm: NGramLM | None, greedy: bool) -> tuple[float, float]:
    """The LM's weight and the word bonus. docs/decoder.md says how the defaults were chosen."""
    if lm is None:
        return 0.0, 0.0
    if lm.unit == "token":
        return 0.3 if greedy else 0.55, 0.0
    return (0.4, -1.25) if lm.name == "en-us" else (0.63, -0.3)


def _default_thresholds(beam_size: int, n_best: int, row: FusionOptions) -> tuple[float, float]:
    """The thresholds widen with the beam, so that its size alone trades speed for accuracy.

    They widen too for whatever the caller has asked to overrule the acoustic model by more than
    usual, since nothing can favour a hypothesis that has been pruned.
    """
    lightest, heaviest = row.keywords.weight_range if row.keywords else (0.0, 0.0)
    reach = min(max(0.0, 4.0 * (heaviest - 1.0), -8.0 * lightest, 10.0 * (n_best > 1)), 20.0)
    scale = max(1.0, row.lm_weight)
    return (4.0 + beam_size / 8) * scale + reach, (6.0 + beam_size * 3 / 16) * scale + reach


def _threshold(name: str, value: Any) -> float | None:
    if value is None:
        return None
    if not isinstance(value, Real) or not float(value) > 0:
        raise DecodeError(f"{name} must be a number above 0, not {value!r}")
    return min(float(value), _MAX_THRESHOLD)
