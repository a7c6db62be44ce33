"""Packs models and settings into what the kernels take."""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.ctc.backend import Models, Row
from antiphon_kernels.ctc.cpu.followers import NO_FOLLOWERS, find_followers
from antiphon_kernels.ctc.cpu.scoring import Context, Fusion
from antiphon_kernels.ctc.keyword_automaton import KEYWORD_CELL
from antiphon_kernels.ctc.lexicon import LEXICON_CELL
from antiphon_kernels.ctc.spelling import BOUNDARY
from antiphon_kernels.ctc.trie import ROOT
from antiphon_kernels.fusion.keywords import Keywords
from antiphon_kernels.jit import read_only
from antiphon_kernels.lm.automaton import ARC, STATE, Automaton

if TYPE_CHECKING:
    from antiphon_kernels.lm import NGramLM

_NO_LM = Automaton(
    read_only(np.empty(0, STATE)),
    read_only(np.empty(0, ARC)),
    read_only(np.empty(0, np.float32)),
    0,
)
_ROUNDING = 1e-3  # added to a ceiling, so that rounding cannot lift a score past it

_surveys: "WeakKeyDictionary[NGramLM, tuple[float, NDArray[np.uint8]]]" = WeakKeyDictionary()


class Tables:
    def __init__(self, models: Models) -> None:
        automaton, lexicon = models.lm.automaton if models.lm else _NO_LM, models.lexicon
        self.blank = int(models.vocab.blank)
        self._best_lm_score, followers = _survey(models.lm) if models.lm else (0.0, NO_FOLLOWERS)
        # A token can end as many words as it has boundaries, and begin one more.
        self._most_words = int((models.spelling.symbols == BOUNDARY).sum(axis=1).max())
        self._fusion = Fusion(
            self.blank,
            read_only(models.spelling.symbols),
            automaton,
            followers,
            read_only(lexicon.cells if lexicon else np.empty(0, LEXICON_CELL)),
            lexicon.unknown_word if lexicon else 0.0,
            lexicon.unknown_letter if lexicon else 0.0,
            read_only(np.empty(0, KEYWORD_CELL)),
        )

    def fusion(self, keywords: Keywords | None) -> Fusion:
        if not keywords:
            return self._fusion
        return self._fusion._replace(keywords=read_only(keywords.automaton.cells))

    def start(self, row: Row) -> Context:
        keyword_state = row.keywords.automaton.start if row.keywords else ROOT
        return Context(self._fusion.lm.start, ROOT, 0, keyword_state)

    def weights(self, row: Row) -> tuple[float, float, float]:
        """The values of WEIGHT_FIELDS."""
        per_word = row.lm_weight * self._best_lm_score + max(row.word_bonus, 0.0)
        if row.keywords:
            boost, relief = row.keywords.automaton.greatest
            per_word += boost + row.lm_weight * relief
        return row.lm_weight, row.word_bonus, per_word * (self._most_words + 1) + _ROUNDING


def _survey(lm: "NGramLM") -> tuple[float, NDArray[np.uint8]]:
    """A bound on any score, which is 0 unless some weight is positive; and the LM's followers."""
    if lm not in _surveys:
        best_arc = float(lm.automaton.arcs["weight"].max(initial=0.0))
        best_backoff = float(lm.automaton.states["backoff_weight"].max(initial=0.0))
        followers = find_followers(lm.automaton) if lm.unit == "token" else NO_FOLLOWERS
        _surveys[lm] = best_arc + best_backoff * (lm.order - 1), followers
    return _surveys[lm]
