"""What keywords and an LM add to Whisper's scores: `antiphon_kernels.fusion`, with boosts capped.

Nothing ties Whisper's tokens to the audio's frames. So a keyword that earned more than it cost
could be written at a profit anywhere, and for ever. Here its boost is at most a share of what the
model charged for its tokens.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from antiphon.speech.whisper.backends.base import Candidates, Indices
from antiphon_kernels.fusion.cpu import scoring
from antiphon_kernels.fusion.cpu.scorer import CpuFusion
from antiphon_kernels.fusion.cpu.scoring import ZERO, FusionTables, FusionWeights
from antiphon_kernels.fusion.options import FusionOptions, FusionState, start_state
from antiphon_kernels.fusion.spelling import PADDING
from antiphon_kernels.fusion.trie import ROOT
from antiphon_kernels.jit import Record, helper, kernel

Scores = NDArray[np.float32]
States = NDArray[np.void]

# `cost` is of the keyword that has begun. `written` has a bit for those that have been, by a hash.
_STATE = np.dtype([("written", "i8"), ("cost", "f4"), *scoring.STATE_FIELDS])
_UNPAID_SHARE = 0.08  # of its cost, for a keyword of weight 1
_REPEAT_SHARE = 0.3  # is all that it gets back when it comes again: the model is apt to copy it
_BEGINNING_SYMBOLS = 6  # a boundary, and five letters
_ROUNDING = 1e-3


def is_fused(fusion: CpuFusion, options: FusionOptions) -> bool:
    """Whether anything is added to the scores of a clip."""
    return fusion.models.lm is not None or bool(options.keywords or options.word_bonus)


class CappedScorer:
    """For a batch of clips, which each have their own weights and keywords."""

    def __init__(self, fusion: CpuFusion, options: Sequence[FusionOptions]) -> None:
        self.is_fused = np.array([is_fused(fusion, row) for row in options])  # [clips]
        self._end = fusion.models.vocab.blank
        self._tables = [fusion.tables(row.keywords) for row in options]
        self._weights = np.zeros(len(options), [("share", "f4"), *scoring.WEIGHT_FIELDS])
        fusion.write_weights(self._weights, options)
        heaviest = [row.keywords.weight_range[1] if row.keywords else 1.0 for row in options]
        self._weights["share"] = 1 - _UNPAID_SHARE / np.maximum(heaviest, 1.0)
        starts = [(0, 0.0, *start_state(fusion.models, row.keywords)) for row in options]
        self.start: States = np.array(starts, _STATE)  # [clips]

    def score(
        self, states: States, is_live: NDArray[np.bool_], candidates: Candidates
    ) -> tuple[Scores, States]:
        """From [clips, beam]: each candidate's gain, and the state after it."""
        gains = np.zeros_like(candidates.log_probs)
        after = np.zeros(gains.shape, _STATE)
        for clip, tables in enumerate(self._tables):
            rows = (each[clip] for each in (states, is_live, *candidates, gains, after))
            _score(tables, self._weights, clip, self._end, *rows)
        return gains, after


@kernel
def _score(
    fusion: FusionTables,
    all_weights: NDArray[np.void],
    clip: int,
    end: int,
    states: States,  # [beam]
    is_live: NDArray[np.bool_],
    tokens: Indices,  # [beam, candidates]
    log_probs: Scores,
    gains: Scores,  # written, as `after` is
    after: States,
) -> None:
    weights, share = scoring.load_weights(all_weights[clip]), all_weights[clip].share
    for slot in range(len(states)):
        before = scoring.load_state(states[slot])
        for place in range(tokens.shape[1] * is_live[slot]):
            token, cost = tokens[slot, place], -log_probs[slot, place]
            gains[slot, place], state = _gain(fusion, weights, before, token, end)
            scoring.store_state(after[slot, place], state)
            if len(fusion.keywords):
                boost = _gain(fusion, FusionWeights(ZERO, ZERO, ZERO), before, token, end)[0]
                capped = _capped(
                    fusion, states[slot], after[slot, place], token, cost, boost, share
                )
                gains[slot, place] += capped - boost


@helper
def _gain(
    fusion: FusionTables, weights: FusionWeights, state: FusionState, token: int, end: int
) -> tuple[np.float32, FusionState]:
    if token == end:
        return scoring.score_end(fusion, weights, state, True), FusionState(0, ROOT, 0, ROOT)
    return scoring.score_token(fusion, weights, state, token)


@helper
def _goes_on(fusion: FusionTables, node: int, token: int) -> bool:
    """Whether the match that has reached this node began before the token."""
    for position in range(fusion.symbols.shape[1]):
        if node == ROOT or fusion.symbols[token, position] == PADDING:
            break
        node = fusion.keywords[node].parent
    return bool(node != ROOT and fusion.keywords[node].parent != ROOT)


@helper
def _beginning(fusion: FusionTables, node: int) -> int:
    """The node after a match's first letters, which a keyword's several spellings share."""
    lower = node
    for _ in range(_BEGINNING_SYMBOLS):
        lower = ROOT if lower == ROOT else fusion.keywords[lower].parent
    while lower != ROOT:
        node, lower = fusion.keywords[node].parent, fusion.keywords[lower].parent
    return node


@helper
def _capped(
    fusion: FusionTables,
    before: Record,
    after: Record,  # gets its `cost` and `written`
    token: int,
    cost: float,
    boost: np.float32,
    share: float,
) -> float:
    """What is left of the token's boost: of what it earns, and of the change in what is pending."""
    was_pending: float = fusion.keywords[before.keyword_state].pending_boost
    is_pending: float = fusion.keywords[after.keyword_state].pending_boost
    earned, unspent = float(boost) + was_pending - is_pending, before.cost
    after.written = before.written
    if earned > _ROUNDING:
        # A keyword is paid when the next word begins, so the state before that tells which it is.
        bit = 1 << _beginning(fusion, before.keyword_state) % 61
        its_share = _REPEAT_SHARE if before.written & bit else share
        earned = min(earned, its_share * before.cost)
        unspent -= earned / its_share  # "COVID" and "COVID-19" may not both be paid for its letters
        after.written |= bit
    after.cost = unspent * _goes_on(fusion, after.keyword_state, token) + cost
    advanced: float = min(is_pending, share * after.cost) - min(was_pending, share * before.cost)
    return earned + advanced
