"""Checks a caller's settings and fills in the defaults, row by row."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from antiphon_kernels.ctc import defaults
from antiphon_kernels.ctc.backend import Models, Row, Search
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.fusion.keywords import Keywords, weigh_phrases

KeywordList: TypeAlias = Keywords | Sequence[str] | Mapping[str, float] | None
RowWeights: TypeAlias = float | Sequence[float | None] | None

_WIDEST_BEAM = 1 << 16
_WIDEST_THRESHOLD = 1e30  # finite, so that what is impossible is still pruned
_GREATEST_WEIGHT = 1e4  # keeps every product with a score within float32


class Settings:
    """A decoder's own settings, which those of a call override."""

    def __init__(
        self,
        models: Models,
        lm_weight: float | None = None,
        word_bonus: float | None = None,
        beam_size: int | None = None,
        token_threshold: float | None = None,
        beam_threshold: float | None = None,
    ) -> None:
        self.models = models
        tuned = defaults.default_weights(models.lm, greedy=beam_size == 1)
        self.lm_weight = _weight("lm_weight", lm_weight, tuned.lm_weight)
        self.word_bonus = _weight("word_bonus", word_bonus, tuned.word_bonus)
        self.beam_size = None if beam_size is None else check_count("beam_size", beam_size)
        self.token_threshold = _threshold("token_threshold", token_threshold)
        self.beam_threshold = _threshold("beam_threshold", beam_threshold)

    def plan(
        self,
        batch: int,
        keywords: KeywordList | Sequence[KeywordList] = None,
        lm_weight: RowWeights = None,
        word_bonus: RowWeights = None,
        n_best: int = 1,
    ) -> list[tuple[Search, Row]]:
        """Each row's settings. Searches differ only where keywords call for the default beam."""
        n_best = check_count("n_best", n_best)
        columns = (
            _per_row("lm_weight", lm_weight, batch),
            _per_row("word_bonus", word_bonus, batch),
            self._keyword_rows(keywords, batch),
        )
        rows = list(zip(*columns, strict=True))
        plans = {row: self._plan_row(*row, n_best) for row in set(rows)}
        return [plans[row] for row in rows]

    def _plan_row(
        self, lm_weight: Any, word_bonus: Any, keywords: Keywords | None, n_best: int
    ) -> tuple[Search, Row]:
        beam_size = self.beam_size
        if beam_size is None:
            searches = self.models.lm is not None or keywords or n_best > 1
            beam_size = max(defaults.DEFAULT_BEAM_SIZE, 2 * n_best) if searches else 1
        if beam_size == 1 and self.models.lexicon is not None:
            beam_size = defaults.NARROWEST_WORD_BEAM
        lm_weight = _weight("lm_weight", lm_weight, self.lm_weight)
        pruning = defaults.default_pruning(beam_size, n_best, lm_weight, keywords)
        row = Row(
            lm_weight,
            _weight("word_bonus", word_bonus, self.word_bonus),
            keywords,
            self.token_threshold or pruning.token_threshold,
            self.beam_threshold or pruning.beam_threshold,
        )
        max_tokens = min(pruning.max_tokens, len(self.models.vocab) - 1)
        return Search(beam_size, min(n_best, beam_size), max_tokens), row

    def _keyword_rows(self, keywords: Any, batch: int) -> list[Keywords | None]:
        if not isinstance(keywords, Iterable) or isinstance(keywords, Mapping | str):
            return [self._compile(keywords)] * batch
        lists = list(keywords)
        if all(isinstance(phrase, str) for phrase in lists):
            return [self._compile(lists)] * batch
        if len(lists) != batch:
            raise DecodeError(
                f"keywords must be strings, or one list for each of the {batch} rows; "
                f"got {len(lists)} items that are not all strings"
            )
        distinct = {id(each): each for each in lists}
        compiled = {key: self._compile(each) for key, each in distinct.items()}
        return [compiled[id(each)] for each in lists]

    def _compile(self, keywords: Any) -> Keywords | None:
        if isinstance(keywords, Keywords):
            theirs, ours = keywords.models, self.models
            if theirs.vocab != ours.vocab or theirs.lexicon is not ours.lexicon:
                raise DecodeError("these keywords were compiled for another vocabulary or word LM")
            return keywords
        if keywords is None:
            return None
        if not isinstance(keywords, Iterable):
            raise DecodeError(f"keywords must be a list of phrases, not {keywords!r}")
        weights = weigh_phrases(keywords)
        return Keywords(self.models, weights) if weights else None


def _per_row(name: str, values: Any, batch: int) -> list[Any]:
    if hasattr(values, "tolist"):  # an array or a tensor
        values = values.tolist()
    if values is None or np.ndim(values) == 0:
        return [values] * batch
    if np.shape(values) != (batch,):
        raise DecodeError(f"{name} must be one number, or one for each of the {batch} rows")
    return list(values)


def _weight(name: str, value: Any, default: float) -> float:
    try:
        number = default if value is None else float(value)
    except (TypeError, ValueError):
        number = math.nan
    least = 0.0 if name == "lm_weight" else -_GREATEST_WEIGHT
    if not least <= number <= _GREATEST_WEIGHT:
        raise DecodeError(
            f"{name} must be a number from {least:g} to {_GREATEST_WEIGHT:g}, not {value!r}"
        )
    return number


def _threshold(name: str, value: Any) -> float | None:
    if value is None:
        return None
    if not isinstance(value, Real) or not float(value) > 0:
        raise DecodeError(f"{name} must be a number above 0, not {value!r}")
    return min(float(value), _WIDEST_THRESHOLD)


def check_count(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or not 1 <= int(value) <= _WIDEST_BEAM:
        raise DecodeError(f"{name} must be a whole number from 1 to {_WIDEST_BEAM}, not {value!r}")
    return int(value)
