"""What a token adds to a prefix's score: the rules of `fusion/reference/scorer.py`, compiled."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.fusion.lexicon import NO_WORD
from antiphon_kernels.fusion.options import FusionState
from antiphon_kernels.fusion.spelling import BOUNDARY, HASH_FACTOR, PADDING
from antiphon_kernels.fusion.token_labels import SKIPPED
from antiphon_kernels.fusion.trie import NO_NODE, ROOT
from antiphon_kernels.jit import Record, helper, wide
from antiphon_kernels.lm.automaton.layout import Automaton
from antiphon_kernels.lm.automaton.lookup import look_up
from antiphon_kernels.lm.ngrams import END
from antiphon_kernels.lm.probing import lookup as probing
from antiphon_kernels.lm.probing.layout import ProbingTables

ZERO = np.float32(0.0)

# The fields that a search's records need for `load_state`, `store_state` and `load_weights`.
STATE_FIELDS = [("lm_state", "i4"), ("node", "i4"), ("letters", "i4"), ("keyword_state", "i4")]
WEIGHT_FIELDS = [("lm_weight", "f4"), ("word_bonus", "f4"), ("ceiling", "f4")]


class FusionTables(NamedTuple):
    """The models, as kernels read them. The arrays of an absent one are empty."""

    symbols: NDArray[np.int32]  # [vocab, longest piece]
    lm: Automaton
    probing: ProbingTables  # a word LM in place of `lm`
    lm_labels: NDArray[np.int32]  # see `token_labels`; empty if tokens stand for themselves
    bigrams: NDArray[np.uint8]  # see `bigram_filter`
    lexicon: NDArray[np.void]
    unknown_word: float
    unknown_letter: float
    word_penalties: NDArray[np.float32]
    keywords: NDArray[np.void]


class FusionWeights(NamedTuple):
    lm_weight: np.float32
    word_bonus: np.float32
    ceiling: np.float32  # no token gains more than this, apart from the advances that it settles


@helper
def with_keywords(fusion: FusionTables, keywords: NDArray[np.void]) -> FusionTables:
    symbols, lm, hashed, labels, bigrams, lexicon, per_word, per_letter, penalties, _ = fusion
    return FusionTables(
        symbols, lm, hashed, labels, bigrams, lexicon, per_word, per_letter, penalties, keywords
    )


@helper
def load_weights(record: Record) -> FusionWeights:
    return FusionWeights(record.lm_weight, record.word_bonus, record.ceiling)


@helper
def load_state(record: Record) -> FusionState:
    return FusionState(
        wide(record.lm_state), wide(record.node), wide(record.letters), wide(record.keyword_state)
    )


@helper
def store_state(record: Record, state: FusionState) -> None:
    record.lm_state, record.node, record.letters, record.keyword_state = state


@helper
def _look_ahead(fusion: FusionTables, node: int, letters: int) -> np.float32:
    """What the word LM has charged so far for an unfinished word."""
    if node == NO_NODE:
        return np.float32(fusion.unknown_word + fusion.unknown_letter * letters)
    return np.float32(fusion.lexicon[node].ahead)


@helper
def pending_boost(fusion: FusionTables, weights: FusionWeights, state: int) -> np.float32:
    """What unfinished keywords have been advanced so far."""
    if len(fusion.keywords) == 0:
        return ZERO
    cell: Record = fusion.keywords[state]
    return np.float32(cell.pending_boost + weights.lm_weight * cell.pending_refund)


@helper
def max_gain(fusion: FusionTables, weights: FusionWeights, state: FusionState) -> np.float32:
    """No token gains more than this in the state. It takes no look-up in the LM."""
    bound = weights.ceiling - pending_boost(fusion, weights, state.keyword_state)
    if len(fusion.lexicon):
        bound -= weights.lm_weight * _look_ahead(fusion, state.node, state.letters)
    return bound


@helper
def starts_word(fusion: FusionTables, token: int) -> bool:
    return bool(fusion.symbols[token, 0] == BOUNDARY)


@helper
def _spell_word(
    fusion: FusionTables, state: FusionState, symbol: int
) -> tuple[np.float32, int, int]:
    node, paid = state.node, _look_ahead(fusion, state.node, state.letters)
    if symbol != BOUNDARY:
        child = wide(NO_NODE)
        if node != NO_NODE and fusion.lexicon[fusion.lexicon[node].base + symbol].parent == node:
            child = fusion.lexicon[node].base + symbol
        return _look_ahead(fusion, child, state.letters + 1) - paid, state.lm_state, child
    if node == NO_NODE or fusion.lexicon[node].word == NO_WORD:
        score, lm_state = _look_ahead(fusion, wide(NO_NODE), state.letters), state.lm_state
        if len(fusion.probing.cells):
            return score + probing.back_off(fusion.probing, lm_state, 0) - paid, 0, ROOT
        while lm_state != 0:
            score += fusion.lm.states[lm_state].backoff_weight
            lm_state = fusion.lm.states[lm_state].backoff
        return score - paid, 0, ROOT
    word = wide(fusion.lexicon[node].word)
    if len(fusion.word_penalties):
        paid -= fusion.word_penalties[word]
    if len(fusion.probing.cells):
        score, lm_state = probing.look_up(fusion.probing, state.lm_state, word)
    else:
        score, lm_state = look_up(fusion.lm, state.lm_state, word)
    return score - paid, lm_state, ROOT


@helper
def _spell_keywords(
    fusion: FusionTables, weights: FusionWeights, state: int, symbol: int
) -> tuple[np.float32, int]:
    cells, node = fusion.keywords, state
    while node != ROOT and cells[cells[node].base + symbol].parent != node:
        node = cells[node].fail
    child = cells[node].base + symbol
    after = child if cells[child].parent == node else ROOT
    earned = cells[after].earned_boost + weights.lm_weight * cells[after].earned_refund
    return earned + pending_boost(fusion, weights, after) - pending_boost(
        fusion, weights, state
    ), after


@helper
def _spell(
    fusion: FusionTables, weights: FusionWeights, state: FusionState, symbol: int
) -> tuple[np.float32, FusionState]:
    lm_state, node, letters, keyword_state = state
    if symbol == BOUNDARY and letters == 0:
        return ZERO, state
    gain = weights.word_bonus if letters == 0 else ZERO
    if len(fusion.lexicon):
        score, lm_state, node = _spell_word(fusion, state, symbol)
        gain += weights.lm_weight * score
    if len(fusion.keywords):
        keyword_gain, keyword_state = _spell_keywords(fusion, weights, keyword_state, symbol)
        gain += keyword_gain
    return gain, FusionState(
        lm_state, node, 0 if symbol == BOUNDARY else letters + 1, keyword_state
    )


@helper
def score_token_lm(
    fusion: FusionTables, weights: FusionWeights, state: FusionState, token: int
) -> tuple[np.float32, FusionState]:
    """The part of `score_token` that does not depend on how the token is spelled."""
    label = wide(fusion.lm_labels[token]) if len(fusion.lm_labels) else token
    if len(fusion.lm.states) == 0 or len(fusion.lexicon) or label == SKIPPED:
        return ZERO, state
    score, lm_state = look_up(fusion.lm, state.lm_state, label)
    after = FusionState(lm_state, state.node, state.letters, state.keyword_state)
    return weights.lm_weight * score, after


@helper
def score_token(
    fusion: FusionTables, weights: FusionWeights, state: FusionState, token: int
) -> tuple[np.float32, FusionState]:
    """The gain from one more token, and the state after it."""
    gain, state = score_token_lm(fusion, weights, state, token)
    for position in range(fusion.symbols.shape[1]):
        symbol = wide(fusion.symbols[token, position])
        if symbol == PADDING:
            break
        symbol_gain, state = _spell(fusion, weights, state, symbol)
        gain += symbol_gain
    return gain, state


@helper
def close_word(
    fusion: FusionTables, weights: FusionWeights, state: FusionState
) -> tuple[np.float32, FusionState]:
    return _spell(fusion, weights, state, wide(BOUNDARY))


@helper
def score_end(
    fusion: FusionTables, weights: FusionWeights, state: FusionState, end_sentence: bool
) -> np.float32:
    """The gain from ending here: the last word closes, and an unfinished keyword refunds."""
    gain, state = close_word(fusion, weights, state)
    if end_sentence and len(fusion.lm.states):
        gain += weights.lm_weight * fusion.lm.final_weights[state.lm_state]
    elif end_sentence and len(fusion.probing.cells):
        gain += weights.lm_weight * probing.look_up(fusion.probing, state.lm_state, wide(END))[0]
    return gain - pending_boost(fusion, weights, state.keyword_state)


@helper
def hash_text(fusion: FusionTables, text_hash: int, letters: int, token: int) -> int:
    """Extend the hash of a prefix's words, which no segmentation or extra boundary changes."""
    for position in range(fusion.symbols.shape[1]):
        symbol = fusion.symbols[token, position]
        if symbol == BOUNDARY:
            letters = 0
        elif symbol > BOUNDARY:
            text_hash = text_hash * HASH_FACTOR + (symbol if letters else -symbol)
            letters += 1
    return text_hash
