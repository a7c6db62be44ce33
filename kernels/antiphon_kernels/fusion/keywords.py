"""A caller's phrases, turned into what a model can spell and compiled for the decoder."""

import math
import sys
from collections.abc import Collection, Container, Iterable, Mapping
from functools import cached_property
from numbers import Real

from antiphon_kernels.errors import DecodeError
from antiphon_kernels.fusion.keyword_automaton import build_automaton, no_keywords
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.fusion.spelling import Spelling
from antiphon_kernels.fusion.spoken_forms import spoken_forms
from antiphon_kernels.interruption import pause_point
from antiphon_kernels.vocabulary import join_bytes

DEFAULT_WEIGHT = 1.0
_WEIGHT_LIMIT = 1e3  # far past where a weight decides everything, and safe in float32


class Keywords:
    """A compiled list, from a decoder's `compile_keywords`. It can be reused and shared.

    `unspellable` holds the phrases that the model has no letters for, as the caller wrote them.
    The list is false if no other phrase is left. Phrases in `plain` keep the model's spelling.
    """

    def __init__(
        self, models: FusionModels, weights: Mapping[str, float], plain: Container[str] = ()
    ) -> None:
        self.models = models
        self.written: dict[str, str] = {}  # as decoded and folded -> as the caller wrote it
        unspellable, form_weights, boosted = [], {}, 0
        all_forms = spoken_forms(weights.keys(), models.spelling)
        for (phrase, weight), forms in zip(weights.items(), all_forms, strict=True):
            pause_point()
            if not forms:
                unspellable.append(phrase)
            elif weight > 0 and forms[0] not in form_weights:
                boosted += 1
            for rank, form in enumerate(forms):
                if rank and form in form_weights:  # another phrase has a better claim
                    continue
                form_weights[form] = _form_weight(form, phrase, weight, models.spelling)
                decoded = form if form.isascii() else models.spelling.fold(join_bytes(form))
                if weight >= 0 and phrase not in plain:
                    self.written[decoded] = phrase
                else:
                    self.written.pop(decoded, None)
        self.word_prefixes = _word_prefixes(self.written)
        self.unspellable = tuple(unspellable)
        used = form_weights.values()
        self.weight_range = min(used, default=0.0), max(used, default=0.0)
        self._size = len(form_weights)
        if form_weights:
            self.automaton = build_automaton(
                form_weights, boosted, models.spelling, models.lexicon, models.boosts
            )
        else:
            self.automaton = no_keywords(models.spelling.symbol_count)

    @cached_property
    def nbytes(self) -> int:
        """The memory that it takes, without the models'."""
        texts = (self.written, self.written.values(), self.word_prefixes, self.unspellable)
        text_bytes = sum(sys.getsizeof(each) + sum(map(sys.getsizeof, each)) for each in texts)
        return self.automaton.cells.nbytes + text_bytes

    def __bool__(self) -> bool:
        return self._size > 0

    def __repr__(self) -> str:
        return f"Keywords({self._size} spellings, {len(self.unspellable)} unspellable)"


def weigh_phrases(
    phrases: Iterable[str] | Mapping[str, float], weights: Mapping[str, float] | None = None
) -> dict[str, float]:
    """Each phrase, trimmed, with its weight. A key of `weights` may differ from it in case."""
    if isinstance(phrases, str):
        raise DecodeError(f"keywords must be a list of phrases, not the string {phrases[:40]!r}")
    if isinstance(phrases, Mapping):
        weights = {**phrases, **(weights or {})}
    weighed = dict.fromkeys(map(_trim, phrases), DEFAULT_WEIGHT)
    listed = {phrase.casefold(): phrase for phrase in weighed} if weights else {}
    for key, weight in (weights or {}).items():
        if not isinstance(weight, Real) or not math.isfinite(weight):
            raise DecodeError(f"the weight of {key!r} must be a finite number, not {weight!r}")
        phrase = _trim(key)
        phrase = phrase if phrase in weighed else listed.get(phrase.casefold(), phrase)
        weighed[phrase] = max(-_WEIGHT_LIMIT, min(float(weight), _WEIGHT_LIMIT))
    weighed.pop("", None)
    return weighed


def _form_weight(form: str, phrase: str, weight: float, spelling: Spelling) -> float:
    """Lone letters are cheap, and chain: "Q and A S P and L" holds three keywords.

    So the spaces of "A B B" earn nothing. A model with capitals can write "ABB", which is favoured
    already, so its "A B B" is only respelled.
    """
    if weight <= 0 or len(phrase) < 2 or form != " ".join(spelling.fold(phrase)):
        return weight
    return 0.0 if spelling.joins_affixes else weight * len(phrase) / len(form)


def _word_prefixes(phrases: Collection[str]) -> dict[str, bool]:
    """The first words of each phrase, up to all of them, and whether one goes on from there."""
    goes_on = dict.fromkeys(phrases, False)
    for phrase in phrases:
        pause_point()
        while (phrase := phrase.rpartition(" ")[0]) and not goes_on.get(phrase):
            goes_on[phrase] = True
    return goes_on


def _trim(phrase: str) -> str:
    if not isinstance(phrase, str):
        raise DecodeError(f"a keyword must be a string, not {phrase!r}")
    return " ".join(phrase.lstrip("\ufeff").split())
