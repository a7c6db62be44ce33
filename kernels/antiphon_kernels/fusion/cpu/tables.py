"""Packs models and each row's options into what `scoring` takes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.caching import cache_while_alive
from antiphon_kernels.fusion.cpu.bigram_filter import NO_FILTER, build_bigram_filter
from antiphon_kernels.fusion.cpu.scoring import FusionTables
from antiphon_kernels.fusion.keyword_automaton import KEYWORD_CELL
from antiphon_kernels.fusion.keywords import Keywords
from antiphon_kernels.fusion.lexicon import LEXICON_CELL
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.fusion.options import FusionOptions, start_state
from antiphon_kernels.fusion.spelling import BOUNDARY
from antiphon_kernels.jit import read_only
from antiphon_kernels.lm import NGramLM
from antiphon_kernels.lm.automaton import ARC, STATE, Automaton

_NO_LM = Automaton(*(read_only(np.empty(0, dtype)) for dtype in (STATE, ARC, np.float32)), start=0)
_ROUNDING = 1e-3  # added to a ceiling, so that rounding cannot lift a score past it


class CpuFusion:
    """Cheap to make, and can be shared between threads."""

    def __init__(self, models: FusionModels) -> None:
        self.models, lm, lexicon = models, models.lm, models.lexicon
        self._best_lm_score = _best_score(lm) if lm else 0.0
        # A token can end as many words as it has boundaries, and begin one more.
        self._max_words = int((models.spelling.symbols == BOUNDARY).sum(axis=1).max()) + 1
        self._tables = FusionTables(
            symbols=read_only(models.spelling.symbols),
            lm=lm.automaton if lm else _NO_LM,
            bigrams=build_bigram_filter(lm) if lm and lm.unit == "token" else NO_FILTER,
            lexicon=read_only(lexicon.cells if lexicon else np.empty(0, LEXICON_CELL)),
            unknown_word=lexicon.unknown_word if lexicon else 0.0,
            unknown_letter=lexicon.unknown_letter if lexicon else 0.0,
            keywords=read_only(np.empty(0, KEYWORD_CELL)),
        )

    def tables(self, keywords: Keywords | None) -> FusionTables:
        if not keywords:
            return self._tables
        return self._tables._replace(keywords=read_only(keywords.automaton.cells))

    def write_weights(self, records: NDArray[np.void], rows: Sequence[FusionOptions]) -> None:
        """Fill the WEIGHT_FIELDS of one record for each row."""
        rows = rows[:1] if len(set(rows)) == 1 else rows
        records["lm_weight"] = [row.lm_weight for row in rows]
        records["word_bonus"] = [row.word_bonus for row in rows]
        records["ceiling"] = [self._ceiling(row) for row in rows]

    def write_start(self, records: NDArray[np.void], keywords: Keywords | None) -> None:
        """Fill the STATE_FIELDS of records that share their keywords."""
        for name, value in start_state(self.models, keywords)._asdict().items():
            records[name] = value

    def _ceiling(self, row: FusionOptions) -> float:
        per_word = row.lm_weight * self._best_lm_score + max(row.word_bonus, 0.0)
        if row.keywords:
            boost, refund = row.keywords.automaton.max_values
            per_word += boost + row.lm_weight * refund
        return per_word * self._max_words + _ROUNDING


@cache_while_alive
def _best_score(lm: NGramLM) -> float:
    """A bound on any score, which is 0 unless some weight is positive."""
    best_arc = float(lm.automaton.arcs["weight"].max(initial=0.0))
    best_backoff = float(lm.automaton.states["backoff_weight"].max(initial=0.0))
    return best_arc + best_backoff * (lm.order - 1)
