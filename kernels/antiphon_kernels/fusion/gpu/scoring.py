"""What a token adds to a block of prefixes: the rules of `fusion/reference/scorer.py`."""

from typing import NamedTuple

import triton.language as tl

from antiphon_kernels.fusion import keyword_automaton, lexicon, spelling, trie
from antiphon_kernels.gpu.top_k import from_either
from antiphon_kernels.gpu.triton_tools import Array, any_of, jit, load_float
from antiphon_kernels.lm.gpu.triton_lookup import DeviceLm, look_up

NO_LM, TOKEN_LM, WORD_LM = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)
BOUNDARY = tl.constexpr(spelling.BOUNDARY)
PADDING = tl.constexpr(spelling.PADDING)
ROOT = tl.constexpr(trie.ROOT)
NO_NODE = tl.constexpr(trie.NO_NODE)
NO_WORD = tl.constexpr(lexicon.NO_WORD)
FACTOR = tl.constexpr(spelling.HASH_FACTOR)
_SEARCH_WAYS = tl.constexpr(4)

# Where the fields of a cell are, in 32-bit words. Both kinds of cell begin with the same two.
_BASE, _PARENT = tl.constexpr(0), tl.constexpr(1)
_AHEAD, _WORD = tl.constexpr(2), tl.constexpr(3)
_FAIL, _PENDING, _EARNED = tl.constexpr(2), tl.constexpr(3), tl.constexpr(5)
_LEXICON_WORDS = tl.constexpr(lexicon.LEXICON_CELL.itemsize // 4)
_KEYWORD_WORDS = tl.constexpr(keyword_automaton.KEYWORD_CELL.itemsize // 4)


class DeviceTables(NamedTuple):
    """The models on a device. Their integers are in a tensor, so no LM needs its own kernel."""

    header: Array  # [3]: NO_LM, TOKEN_LM or WORD_LM; the LM's start; the width of `symbols`
    symbols: Array  # [vocab, width]; every row ends in PADDING
    lm: DeviceLm
    lm_labels: Array  # [vocab], as in `token_labels`; only `score_tokens` reads them
    lexicon: Array
    unknown_word: float
    unknown_letter: float


class DeviceRows(NamedTuple):
    """Each row's weights and keywords, [batch]."""

    lm_weight: Array
    word_bonus: Array
    keywords: Array  # the address of its cells, or 0; so one graph serves all keyword lists
    keyword_start: Array


class RowScorer(NamedTuple):
    """What stays the same along one row."""

    tables: DeviceTables
    unit: Array
    symbols_width: Array
    lm_weight: Array
    word_bonus: Array
    has_keywords: Array
    keywords: Array


class DeviceFusionState(NamedTuple):
    lm_state: Array
    node: Array
    letters: Array
    keyword_state: Array
    text: Array  # a hash of the words


@jit
def load_scorer(tables: DeviceTables, rows: DeviceRows, row: tl.tensor) -> RowScorer:
    address = tl.load(rows.keywords + row)
    return RowScorer(
        tables,
        tl.load(tables.header),
        tl.load(tables.header + 2),
        tl.load(rows.lm_weight + row),
        tl.load(rows.word_bonus + row),
        address != 0,
        address.to(tl.pointer_type(tl.int32)),
    )


@jit
def score_token(
    scorer: RowScorer, state: DeviceFusionState, token: tl.tensor, needed: tl.tensor
) -> tuple[tl.tensor, DeviceFusionState]:
    """The gain from one token after each prefix, and the states after it.

    A prefix that cannot gain what is `needed` may get minus infinity without an LM look-up.
    """
    gain = tl.zeros_like(needed)
    wanted = needed < float("inf")
    at = scorer.tables.symbols + token * scorer.symbols_width
    symbol = tl.load(at)
    while symbol != PADDING:
        symbol_gain, state = _spell(scorer, state, symbol, wanted)
        gain += symbol_gain
        at += 1
        symbol = tl.load(at)
    if scorer.unit == TOKEN_LM:
        wanted &= gain + scorer.lm_weight * scorer.tables.lm.ceiling >= needed
        tokens = token + tl.zeros_like(state.lm_state)
        gain, state = _add_token_lm(scorer, state, tokens, gain, wanted)
    return gain, state


@jit
def score_tokens(
    scorer: RowScorer, before: DeviceFusionState, tokens: tl.tensor, wanted: tl.tensor
) -> tuple[tl.tensor, DeviceFusionState]:
    """The gain from each wanted token after one prefix, and the states after them."""
    state = DeviceFusionState(*[field + tl.zeros_like(tokens) for field in before])
    gain = tl.zeros(tokens.shape, tl.float32)
    at = tokens * scorer.symbols_width
    symbols = tl.load(scorer.tables.symbols + at, mask=wanted, other=PADDING)
    while any_of(symbols != PADDING):
        symbol_gain, state = _spell_each(scorer, state, symbols)
        gain += symbol_gain
        at += 1
        symbols = tl.load(scorer.tables.symbols + at, mask=symbols != PADDING, other=PADDING)
    if scorer.unit == TOKEN_LM:
        labels = tl.load(scorer.tables.lm_labels + tokens, mask=wanted, other=0)
        fused, after = _add_token_lm(scorer, state, tl.maximum(labels, 0), gain, wanted)
        gain = tl.where(labels < 0, gain, fused)
        lm_state = tl.where(labels < 0, state.lm_state, after.lm_state)
        state = DeviceFusionState(
            lm_state, state.node, state.letters, state.keyword_state, state.text
        )
    return gain, state


@jit
def state_from_either(
    kept: DeviceFusionState, offered: DeviceFusionState, source: tl.tensor
) -> DeviceFusionState:
    return DeviceFusionState(
        from_either(kept.lm_state, offered.lm_state, source),
        from_either(kept.node, offered.node, source),
        from_either(kept.letters, offered.letters, source),
        from_either(kept.keyword_state, offered.keyword_state, source),
        from_either(kept.text, offered.text, source),
    )


@jit
def score_end(scorer: RowScorer, state: DeviceFusionState, wanted: tl.tensor) -> tl.tensor:
    """The gain from ending the sentence here."""
    gain, state = _spell(scorer, state, tl.zeros([], tl.int32) + BOUNDARY, wanted)
    gain += scorer.lm_weight * tl.load(scorer.tables.lm.final_weights + state.lm_state)
    return gain - pending_boost(scorer, state.keyword_state)


@jit
def starts_word(scorer: RowScorer, tokens: tl.tensor) -> tl.tensor:
    return tl.load(scorer.tables.symbols + tokens * scorer.symbols_width) == BOUNDARY


@jit
def glue_penalty(scorer: RowScorer, state: DeviceFusionState) -> tl.tensor:
    """What a word that ran across a boundary pays, once it is neither known nor a keyword."""
    pays = (state.node == NO_NODE) & (pending_boost(scorer, state.keyword_state) <= 0)
    return tl.where(pays, scorer.lm_weight * scorer.tables.unknown_word, 0.0)


@jit
def pending_boost(scorer: RowScorer, keyword_states: tl.tensor) -> tl.tensor:
    """What unfinished keywords have been advanced."""
    value = tl.zeros(keyword_states.shape, tl.float32)
    if scorer.has_keywords:
        value = _keyword_value(scorer, keyword_states, _PENDING)
    return value


@jit
def spell_without_lm(
    scorer: RowScorer, letters: tl.tensor, keyword_states: tl.tensor, symbols: tl.tensor
) -> tuple[tl.tensor, ...]:
    """The bonus and the keywords' gain from one symbol or PADDING each, and the new counters."""
    is_letter = symbols > BOUNDARY
    counts = is_letter | ((symbols == BOUNDARY) & (letters > 0))
    gain = tl.where(is_letter & (letters == 0), scorer.word_bonus, 0.0)
    if scorer.has_keywords:
        after = _follow_keywords(scorer, keyword_states, tl.maximum(symbols, 0), counts)
        value = _keyword_value(scorer, after, _EARNED) + _keyword_value(scorer, after, _PENDING)
        gain += tl.where(counts, value - _keyword_value(scorer, keyword_states, _PENDING), 0.0)
        keyword_states = after
    return gain, tl.where(is_letter, letters + 1, tl.where(counts, 0, letters)), keyword_states


@jit
def _spell(
    scorer: RowScorer, state: DeviceFusionState, symbol: tl.tensor, wanted: tl.tensor
) -> tuple[tl.tensor, DeviceFusionState]:
    gain, letters, keyword_state = spell_without_lm(
        scorer, state.letters, state.keyword_state, symbol
    )
    lm_state, node = state.lm_state, state.node
    if scorer.unit == WORD_LM:
        if symbol == BOUNDARY:
            score, lm_state = _close_word(scorer.tables, state, wanted)
            node = tl.zeros_like(node) + ROOT
        else:
            score, node = _add_letter(scorer.tables, state, symbol)
        gain += scorer.lm_weight * score
    return gain, DeviceFusionState(lm_state, node, letters, keyword_state, _hash(state, symbol))


@jit
def _spell_each(
    scorer: RowScorer, state: DeviceFusionState, symbols: tl.tensor
) -> tuple[tl.tensor, DeviceFusionState]:
    """`_spell` with a symbol, or PADDING, for each lane."""
    gain, letters, keyword_state = spell_without_lm(
        scorer, state.letters, state.keyword_state, symbols
    )
    lm_state, node = state.lm_state, state.node
    if scorer.unit == WORD_LM:
        score, child = _add_letter(scorer.tables, state, tl.maximum(symbols, 0))
        score = tl.where(symbols > BOUNDARY, score, 0.0)
        node = tl.where(symbols > BOUNDARY, child, node)
        closes = symbols == BOUNDARY
        if any_of(closes):
            word_score, after = _close_word(scorer.tables, state, closes)
            score = tl.where(closes, word_score, score)
            lm_state, node = tl.where(closes, after, lm_state), tl.where(closes, ROOT, node)
        gain += scorer.lm_weight * score
    return gain, DeviceFusionState(lm_state, node, letters, keyword_state, _hash(state, symbols))


@jit
def _hash(state: DeviceFusionState, symbols: tl.tensor) -> tl.tensor:
    """A boundary is hashed with the letter after it, so that one at the end makes no difference."""
    text = tl.where(state.letters == 0, state.text * FACTOR + 1, state.text)
    return tl.where(symbols > BOUNDARY, text * FACTOR + symbols + 1, state.text)


@jit
def _add_token_lm(
    scorer: RowScorer,
    state: DeviceFusionState,
    tokens: tl.tensor,
    gain: tl.tensor,
    wanted: tl.tensor,
) -> tuple[tl.tensor, DeviceFusionState]:
    score, lm_state = look_up(scorer.tables.lm, state.lm_state, tokens, wanted, _SEARCH_WAYS)
    after = DeviceFusionState(lm_state, state.node, state.letters, state.keyword_state, state.text)
    return tl.where(wanted, gain + scorer.lm_weight * score, -float("inf")), after


@jit
def _add_letter(
    tables: DeviceTables, state: DeviceFusionState, symbol: tl.tensor
) -> tuple[tl.tensor, ...]:
    """The change in look-ahead, and the next node."""
    cell = tables.lexicon + tl.maximum(state.node, ROOT) * _LEXICON_WORDS
    child = tl.load(cell + _BASE) + symbol
    child_cell = tables.lexicon + child * _LEXICON_WORDS
    exists = (state.node != NO_NODE) & (tl.load(child_cell + _PARENT) == state.node)
    ahead = tl.where(exists, load_float(child_cell + _AHEAD), _unknown(tables, state.letters + 1))
    return ahead - _look_ahead(tables, state, cell), tl.where(exists, child, NO_NODE)


@jit
def _close_word(
    tables: DeviceTables, state: DeviceFusionState, wanted: tl.tensor
) -> tuple[tl.tensor, ...]:
    """The word's score less its look-ahead, and the LM's next state."""
    cell = tables.lexicon + tl.maximum(state.node, ROOT) * _LEXICON_WORDS
    word = tl.where(state.node == NO_NODE, NO_WORD, tl.load(cell + _WORD))
    in_word = state.letters > 0
    score, lm_state = look_up(tables.lm, state.lm_state, word, wanted & in_word, _SEARCH_WAYS)
    score += tl.where(word == NO_WORD, _unknown(tables, state.letters), 0.0)
    score -= _look_ahead(tables, state, cell)
    return tl.where(in_word, score, 0.0), tl.where(in_word, lm_state, state.lm_state)


@jit
def _look_ahead(tables: DeviceTables, state: DeviceFusionState, cell: tl.tensor) -> tl.tensor:
    ahead = load_float(cell + _AHEAD)
    return tl.where(state.node == NO_NODE, _unknown(tables, state.letters), ahead)


@jit
def _unknown(tables: DeviceTables, letters: tl.tensor) -> tl.tensor:
    return letters.to(tl.float32) * tables.unknown_letter + tables.unknown_word


@jit
def _follow_keywords(
    scorer: RowScorer, states: tl.tensor, symbols: tl.tensor, searching: tl.tensor
) -> tl.tensor:
    """One Aho-Corasick step in each searching lane."""
    while any_of(searching):
        cell = scorer.keywords + states * _KEYWORD_WORDS
        child = tl.load(cell + _BASE) + symbols
        exists = tl.load(scorer.keywords + child * _KEYWORD_WORDS + _PARENT) == states
        after = tl.where(searching, tl.where(exists, child, tl.load(cell + _FAIL)), states)
        searching = searching & ~exists & (states != ROOT)
        states = after
    return states


@jit
def _keyword_value(scorer: RowScorer, states: tl.tensor, field: tl.constexpr) -> tl.tensor:
    boost = scorer.keywords + states * _KEYWORD_WORDS + field
    return load_float(boost) + scorer.lm_weight * load_float(boost + 1)
