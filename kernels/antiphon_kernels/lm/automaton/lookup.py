"""Compiled look-ups in an automaton. They check no bounds: callers pass valid states and labels."""

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.jit import helper, kernel, wide
from antiphon_kernels.lm.automaton.layout import Automaton


@helper
def _not_past(arcs: NDArray[np.void], index: np.int64, label: int) -> int:
    return 1 if arcs[np.uint64(index)]["label"] <= label else 0


@helper
def _find_arc(arcs: NDArray[np.void], first: int, count: int, label: int) -> int:
    """The index of the arc with this label among `arcs[first : first + count]`, or -1."""
    if count == 0:
        return -1
    # Each round counts how many of three probes the label is past. LLVM turns a binary search
    # into branches, however it is written, and half of those are mispredicted.
    at = np.int64(first)
    while count > 3:
        quarter = count >> 2
        at += quarter * (
            _not_past(arcs, at + quarter, label)
            + _not_past(arcs, at + 2 * quarter, label)
            + _not_past(arcs, at + 3 * quarter, label)
        )
        count -= 3 * quarter
    middle, last = count >> 1, count - 1
    past_middle, past_last = _not_past(arcs, at + middle, label), _not_past(arcs, at + last, label)
    at += middle * past_middle + (last - middle) * past_last
    return int(at) if arcs[np.uint64(at)]["label"] == label else -1


@helper
def look_up(automaton: Automaton, state: int, label: int) -> tuple[np.float32, int]:
    """The backed-off score of a label in a state, and the state that follows."""
    passed = np.float32(0.0)
    while state != 0:
        here = automaton.states[np.uint64(state)]
        found = _find_arc(automaton.arcs, wide(here["first_arc"]), wide(here["arc_count"]), label)
        if found >= 0:
            arc = automaton.arcs[np.uint64(found)]
            return passed + arc["weight"], wide(arc["target"])
        passed += here["backoff_weight"]
        state = here["backoff"]
    arc = automaton.arcs[np.uint64(label)]
    return passed + arc["weight"], wide(arc["target"])


@kernel
def advance_all(
    automaton: Automaton,
    states: NDArray[np.int64],  # [batch]
    scores: NDArray[np.float32],  # [batch, labels], written
    next_states: NDArray[np.int64],  # [batch, labels], written
) -> None:
    """`look_up` for every label at once: each state on the way down fills what is still open."""
    for row in range(len(states)):
        for label in range(scores.shape[1]):
            next_states[row, label] = -1
        state = states[row]
        passed = np.float32(0.0)
        while True:
            here = automaton.states[state]
            for index in range(here["first_arc"], here["first_arc"] + here["arc_count"]):
                arc = automaton.arcs[index]
                if next_states[row, arc["label"]] < 0:
                    scores[row, arc["label"]] = passed + arc["weight"]
                    next_states[row, arc["label"]] = arc["target"]
            if state == 0:
                break
            passed += here["backoff_weight"]
            state = here["backoff"]


@kernel
def score_sentences(
    automaton: Automaton,
    labels: NDArray[np.int32],  # [n]; a negative label ends a sentence
    scores: NDArray[np.float32],  # [n], written
) -> None:
    """The score of each label after those before it in its sentence."""
    state = automaton.start
    for index in range(len(labels)):
        if labels[index] < 0:
            scores[index] = automaton.final_weights[state]
            state = automaton.start
        else:
            scores[index], state = look_up(automaton, state, wide(labels[index]))


def score_rows(
    automaton: Automaton,
    rows: NDArray[np.int32],  # [n, order] of a word model's labels; negative for a word it lacks
) -> NDArray[np.float32]:
    """The score of each word after those before it in its row. A lacking word is impossible."""
    scores = np.empty(rows.shape, np.float32)
    _score_rows(automaton, np.ascontiguousarray(rows), scores)
    return scores


@kernel
def _score_rows(automaton: Automaton, rows: NDArray[np.int32], scores: NDArray[np.float32]) -> None:
    for row in range(len(rows)):
        state = wide(0)
        for column in range(rows.shape[1]):
            if rows[row, column] < 0:
                scores[row, column], state = -np.inf, 0
            else:
                scores[row, column], state = look_up(automaton, state, wide(rows[row, column]))
