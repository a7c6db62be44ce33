"""What each utterance chooses for itself, its weights and keywords, and the checks of them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from antiphon_kernels.errors import DecodeError
from antiphon_kernels.fusion.keywords import Keywords, weigh_phrases
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.fusion.trie import ROOT

KeywordList: TypeAlias = Keywords | Sequence[str] | Mapping[str, float] | None
PerRowWeight: TypeAlias = float | Sequence[float | None] | None

_MAX_WEIGHT = 1e4  # keeps every product with a score within float32


@dataclass(frozen=True, eq=False)
class FusionOptions:
    lm_weight: float  # never negative
    word_bonus: float
    keywords: Keywords | None


class FusionState(NamedTuple):
    """All that scoring needs to know of a prefix."""

    lm_state: int
    node: int  # the unfinished word's place in the lexicon; NO_NODE once it has left it
    letters: int  # how long the unfinished word is
    keyword_state: int


def start_state(models: FusionModels, keywords: Keywords | None) -> FusionState:
    keyword_state = keywords.automaton.start if keywords else ROOT
    return FusionState(models.lm.start if models.lm else 0, ROOT, 0, keyword_state)


def options_for_rows(
    models: FusionModels,
    defaults: FusionOptions,
    batch: int,
    keywords: KeywordList | Sequence[KeywordList],
    lm_weight: PerRowWeight,
    word_bonus: PerRowWeight,
) -> list[FusionOptions]:
    """Check what a caller gave once, or once for each row. Equal rows get the same object."""
    weights = _per_row("lm_weight", lm_weight, batch), _per_row("word_bonus", word_bonus, batch)
    rows = list(zip(*weights, _keyword_rows(models, keywords, batch), strict=True))
    checked = {
        (weight, bonus, listed): FusionOptions(
            check_weight("lm_weight", weight, defaults.lm_weight),
            check_weight("word_bonus", bonus, defaults.word_bonus),
            listed,
        )
        for weight, bonus, listed in set(rows)
    }
    return [checked[row] for row in rows]


def _keyword_rows(models: FusionModels, keywords: Any, batch: int) -> list[Keywords | None]:
    if not isinstance(keywords, Iterable) or isinstance(keywords, Mapping | str):
        return [_compile(models, keywords)] * batch
    lists = list(keywords)
    if all(isinstance(phrase, str) for phrase in lists):
        return [_compile(models, lists)] * batch
    if len(lists) != batch:
        raise DecodeError(
            f"keywords must be strings, or one list for each of the {batch} rows; "
            f"got {len(lists)} items that are not all strings"
        )
    distinct = {id(each): each for each in lists}
    compiled = {key: _compile(models, each) for key, each in distinct.items()}
    return [compiled[id(each)] for each in lists]


def _compile(models: FusionModels, keywords: Any) -> Keywords | None:
    if isinstance(keywords, Keywords):
        theirs = keywords.models
        if theirs.vocab != models.vocab or theirs.lexicon is not models.lexicon:
            raise DecodeError("these keywords were compiled for another vocabulary or word LM")
        return keywords
    if keywords is None:
        return None
    if not isinstance(keywords, Iterable):
        raise DecodeError(f"keywords must be a list of phrases, not {keywords!r}")
    weights = weigh_phrases(keywords)
    return Keywords(models, weights) if weights else None


def _per_row(name: str, values: Any, batch: int) -> list[Any]:
    if hasattr(values, "tolist"):  # an array or a tensor
        values = values.tolist()
    if values is None or np.ndim(values) == 0:
        return [values] * batch
    if np.shape(values) != (batch,):
        raise DecodeError(f"{name} must be one number, or one for each of the {batch} rows")
    return list(values)


def check_weight(name: str, value: Any, default: float) -> float:
    try:
        number = default if value is None else float(value)
    except (TypeError, ValueError):
        number = math.nan
    least = 0.0 if name == "lm_weight" else -_MAX_WEIGHT
    if not least <= number <= _MAX_WEIGHT:
        raise DecodeError(
            f"{name} must be a number from {least:g} to {_MAX_WEIGHT:g}, not {value!r}"
        )
    return number
