"""The Python side of `scoring`: packs its tables, and scores candidates for a search in Python."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from antiphon_kernels.errors import DecodeError
from antiphon_kernels.fusion.cpu import scoring
from antiphon_kernels.fusion.cpu.bigram_filter import NO_FILTER, build_bigram_filter
from antiphon_kernels.fusion.cpu.scoring import FusionTables
from antiphon_kernels.fusion.keyword_automaton import KEYWORD_CELL
from antiphon_kernels.fusion.keywords import Keywords
from antiphon_kernels.fusion.lexicon import LEXICON_CELL, NO_PENALTIES
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.fusion.options import FusionOptions, start_state
from antiphon_kernels.fusion.spelling import BOUNDARY
from antiphon_kernels.jit import kernel, read_only
from antiphon_kernels.lm.automaton.layout import ARC, STATE, Automaton
from antiphon_kernels.lm.probing.layout import CONTEXT, LEVEL, ProbingTables

_NO_LM = Automaton(
    states=read_only(np.empty(0, STATE)),
    arcs=read_only(np.empty(0, ARC)),
    final_weights=read_only(np.empty(0, np.float32)),
    start=0,
)
_NO_PROBING = ProbingTables(
    cells=read_only(np.empty(0, np.uint32)),
    levels=read_only(np.empty(0, LEVEL)),
    word_ids=read_only(np.empty(0, np.int32)),
    contexts=np.empty(0, CONTEXT),
)
_ROUNDING = 1e-3  # added to a ceiling, so that rounding cannot lift a score past it
FUSION_STATE = np.dtype(scoring.STATE_FIELDS)
_END, _ANY_TOKEN = -1, -2  # in place of a token


class CpuFusion:
    """Cheap to make, and can be shared between threads."""

    def __init__(self, models: FusionModels) -> None:
        self.models, lm, lexicon = models, models.lm, models.lexicon
        labels = models.lm_labels
        self._best_lm_score = lm.best_score if lm else 0.0
        # A token can end as many words as it has boundaries, and begin one more.
        self._max_words = int((models.spelling.symbols == BOUNDARY).sum(axis=1).max()) + 1
        self._tables = FusionTables(
            symbols=read_only(models.spelling.symbols),
            lm=lm.automaton if lm and not lm.probing else _NO_LM,
            probing=lm.probing if lm and lm.probing else _NO_PROBING,
            lm_labels=read_only(np.empty(0, np.int32) if labels is None else labels),
            bigrams=build_bigram_filter(lm) if lm and lm.unit == "token" else NO_FILTER,
            lexicon=read_only(lexicon.cells if lexicon else np.empty(0, LEXICON_CELL)),
            unknown_word=lexicon.unknown_word if lexicon else 0.0,
            unknown_letter=lexicon.unknown_letter if lexicon else 0.0,
            word_penalties=read_only(lexicon.penalties if lexicon else NO_PENALTIES),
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


class CpuScorer:
    """Scores the prefixes of a batch, whose rows each have their own weights and keywords.

    `rows`, `states` and `tokens` broadcast together: [n, 1], [n, 1] and [n, k] score k tokens after
    each of n prefixes. A state must have come from this scorer, for the same row.
    """

    def __init__(self, fusion: CpuFusion, options: Sequence[FusionOptions]) -> None:
        lists = list(dict.fromkeys(row.keywords for row in options))
        self._vocab_size = len(fusion.models.vocab)
        self._tables = [fusion.tables(keywords) for keywords in lists]
        self._weights = np.zeros(len(options), [*scoring.WEIGHT_FIELDS, ("keyword_list", "i4")])
        self._weights["keyword_list"] = [lists.index(row.keywords) for row in options]
        fusion.write_weights(self._weights, options)
        self._start = [start_state(fusion.models, row.keywords) for row in options]

    def start(self) -> NDArray[np.void]:
        """[batch] of FUSION_STATE."""
        return np.array(self._start, FUSION_STATE)

    def score_candidates(
        self, rows: ArrayLike, states: NDArray[np.void], tokens: ArrayLike
    ) -> tuple[NDArray[np.float32], NDArray[np.void]]:
        """Each token's gain, and the state after it."""
        tokens = np.asarray(tokens)
        if tokens.size and not 0 <= tokens.min() <= tokens.max() < self._vocab_size:
            raise DecodeError(f"tokens must be from 0 to {self._vocab_size - 1}")
        return self._score(rows, states, tokens)

    def score_end(self, rows: ArrayLike, states: NDArray[np.void]) -> NDArray[np.float32]:
        """The gain from ending the utterance in each state."""
        return self._score(rows, states, _END)[0]

    def max_gain(self, rows: ArrayLike, states: NDArray[np.void]) -> NDArray[np.float32]:
        """A bound on what any token gains in each state, to prune by."""
        return self._score(rows, states, _ANY_TOKEN)[0]

    def _score(
        self, rows: ArrayLike, states: NDArray[np.void], tokens: ArrayLike
    ) -> tuple[NDArray[np.float32], NDArray[np.void]]:
        inputs = self._weights[np.asarray(rows, np.intp)], states, np.asarray(tokens, np.int64)
        weights, states, tokens = (each.copy() for each in np.broadcast_arrays(*inputs))
        gains = np.empty(states.shape, np.float32)
        flat = weights.ravel(), states.ravel(), tokens.ravel(), gains.ravel()
        for keyword_list, tables in enumerate(self._tables):
            _score_pairs(tables, keyword_list, *flat)
        return gains, states


@kernel
def _score_pairs(
    fusion: FusionTables,
    keyword_list: int,  # only the pairs that have this one are scored
    rows: NDArray[np.void],  # [pairs]
    states: NDArray[np.void],  # [pairs], advanced in place
    tokens: NDArray[np.int64],  # [pairs]
    gains: NDArray[np.float32],  # [pairs], written
) -> None:
    for pair in range(len(tokens)):
        if rows[pair].keyword_list != keyword_list:
            continue
        weights, state = scoring.load_weights(rows[pair]), scoring.load_state(states[pair])
        if tokens[pair] == _END:
            gains[pair] = scoring.score_end(fusion, weights, state, True)
        elif tokens[pair] == _ANY_TOKEN:
            gains[pair] = scoring.max_gain(fusion, weights, state)
        else:
            gains[pair], state = scoring.score_token(fusion, weights, state, tokens[pair])
            scoring.store_state(states[pair], state)
