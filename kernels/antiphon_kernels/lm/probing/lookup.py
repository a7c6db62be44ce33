"""Compiled look-ups in probing tables. Callers pass valid labels, and states that were reached."""

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.jit import Record, helper, kernel, wide
from antiphon_kernels.lm.ngrams import END, LN_10, NEVER
from antiphon_kernels.lm.probing.layout import (
    KEY_CELLS,
    KEY_FACTOR,
    LARGEST_WEIGHT,
    NO_EXTENSION,
    SIGN,
    WORD_FACTOR,
    ProbingTables,
)

_KEY_FACTOR, _WORD_FACTOR = np.uint64(KEY_FACTOR), np.uint64(WORD_FACTOR)


@helper
def _cell(level: Record, slot: int) -> int:
    return wide(level.first_cell + slot * level.stride)


@helper
def key_at(cells: NDArray[np.uint32], level: Record, slot: int) -> np.uint64:
    low = _cell(level, slot) - KEY_CELLS
    return np.uint64(cells[np.uint64(low)]) | np.uint64(cells[np.uint64(low + 1)]) << np.uint64(32)


@helper
def _find_slot(cells: NDArray[np.uint32], level: Record, key: np.uint64) -> int:
    """Or -1. Every table has an empty slot."""
    slot = wide(int(key % np.uint64(level.slots)))
    while True:
        found = key_at(cells, level, slot)
        if found == 0:
            return -1
        if found == key:
            return slot
        slot = slot + 1 if slot + 1 < level.slots else 0


@helper
def _natural(cell: int) -> np.float32:
    weight = np.uint32(cell).view(np.float32)
    return max(weight, np.float32(-LARGEST_WEIGHT)) * np.float32(LN_10)


@helper
def _length(tables: ProbingTables, state: int) -> int:
    length = 0
    while state >= tables.levels[length].first_state:
        length += 1
    return length


@helper
def back_off(tables: ProbingTables, state: int, kept: int) -> np.float32:
    """The back-off weights from a state down to its last `kept` words."""
    passed = np.float32(0.0)
    for length in range(_length(tables, state), kept, -1):
        level = tables.levels[length - 1]
        passed += _natural(tables.cells[_cell(level, state - level.first_state) + 1])
        state = wide(tables.contexts[state].shorter)
    return passed


@helper
def look_up(tables: ProbingTables, state: int, label: int) -> tuple[np.float32, int]:
    """The backed-off score of a label in a state, and the state that follows.

    The match starts as the word alone, and grows backwards into the context.
    """
    cells, levels, contexts = tables.cells, tables.levels, tables.contexts
    word, length = wide(tables.word_ids[label]), _length(tables, state)
    if word < 0:
        return back_off(tables, state, 0) + np.float32(0.0 if label == END else NEVER), 0
    key, cell, match, matched = np.uint64(word), _cell(levels[0], word), 1 + word, 0
    after = 0 if cells[cell + 1] == NO_EXTENSION else match
    while matched < length and not cells[cell] & SIGN:
        context = state
        for _ in range(length - matched - 1):
            context = wide(contexts[context].shorter)
        previous, level = contexts[context].word, levels[matched + 1]
        key = key * _KEY_FACTOR ^ np.uint64(previous + 1) * _WORD_FACTOR
        slot = _find_slot(cells, level, key)
        if slot < 0:
            break
        cell, matched = _cell(level, slot), matched + 1
        if matched + 1 < len(levels):
            longer = level.first_state + slot
            contexts[longer].word, contexts[longer].shorter, match = previous, match, longer
            after = after if cells[cell + 1] == NO_EXTENSION else match
    return back_off(tables, state, matched) + _natural(cells[cell] | SIGN), after


@kernel
def look_up_all(
    tables: ProbingTables,
    states: NDArray[np.int64],  # [batch]
    labels: NDArray[np.int64],  # [n]
    scores: NDArray[np.float32],  # [batch, n], written
    next_states: NDArray[np.int64],  # [batch, n], written
) -> None:
    for row in range(len(states)):
        for column in range(len(labels)):
            found = look_up(tables, states[row], labels[column])
            scores[row, column], next_states[row, column] = found


@kernel
def score_sentences(
    tables: ProbingTables,
    start: int,
    labels: NDArray[np.int32],  # [n]; a negative label ends a sentence
    scores: NDArray[np.float32],  # [n], written
) -> None:
    """The score of each label after those before it in its sentence."""
    state = start
    for index in range(len(labels)):
        ends = labels[index] < 0
        scores[index], after = look_up(tables, state, wide(END if ends else labels[index]))
        state = start if ends else after
