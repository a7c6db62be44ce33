"""Checks that an automaton from outside cannot make a decoder read out of bounds or loop."""

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.lm.automaton.layout import Automaton
from antiphon_kernels.lm.ngrams import MAX_ORDER

_BATCH = 1 << 15  # records; they stay in the CPU's cache between passes
_LARGEST = 1e9  # sums of weights below it cannot reach infinity


def find_defect(automaton: Automaton, label_count: int, order: int, blank: int = -1) -> str | None:
    """What is wrong with it, if anything. In numpy, since starting numba would take longer."""
    states, arcs, final_weights, start = automaton
    if not 1 <= order <= MAX_ORDER:
        return f"its order is {order}, outside 1 to {MAX_ORDER}"
    if not 0 <= start < len(states) or len(final_weights) != len(states):
        return "its states do not add up"
    if (
        label_count < 2
        or states[0].item()[:3] != (0, label_count, 0)
        or not np.array_equal(arcs["label"][:label_count], np.arange(label_count))
    ):
        return "its first state lacks an arc for some label"
    if not _weights_are_finite(final_weights):
        return "a final weight is not finite"
    for first in range(0, len(states), _BATCH):
        if defect := _state_defect(states[first : first + _BATCH], first, len(arcs), label_count):
            return defect
    for first in range(0, len(arcs), _BATCH):
        batch = arcs[first : first + _BATCH]
        label, _, target = _unsigned_maxima(batch)
        if label >= label_count or target >= len(states):
            return "an arc has a label or a target that does not exist"
        if first <= blank < first + _BATCH and batch["weight"][blank - first] == -np.inf:
            batch = np.delete(batch, blank - first)
        if not _weights_are_finite(batch):
            return "an arc's weight is not finite"
    return None


def _state_defect(batch: NDArray[np.void], first: int, arc_count: int, labels: int) -> str | None:
    first_arc, longest_run, backoff, _ = _unsigned_maxima(batch)
    if first_arc + longest_run > arc_count:  # a bound that only the last batches reach
        ends = batch["first_arc"].view(np.uint32).astype(np.int64) + batch["arc_count"]
        if ends.max() > arc_count or first_arc > arc_count:
            return "a state's arcs lie outside the file"
    if longest_run > labels:
        return "a state has more arcs than there are labels"
    if backoff >= first:
        numbers = np.arange(first, first + len(batch)).clip(min=1)
        if (batch["backoff"].view(np.uint32) >= numbers).any():
            return "a state does not back off to an earlier one"
    if not _weights_are_finite(batch):
        return "a back-off weight is not finite"
    return None


def _unsigned_maxima(records: NDArray[np.void]) -> list[int]:
    """Each field's greatest value as a uint32, under which a negative index is a huge one."""
    fields = records.itemsize // 4
    values = records.view(np.uint32)
    if len(records) == _BATCH:  # wide rows, which numpy reduces with vector instructions
        values = values.reshape(-1, 512 * fields).max(axis=0)
    return list(values.reshape(-1, fields).max(axis=0).tolist())


def _weights_are_finite(records: NDArray[np.void | np.float32]) -> bool:
    """Read as floats, indices below 1.3 billion are small numbers, so all fields can be taken."""
    values = records.view(np.float32)
    return bool(values.min(initial=0) > -_LARGEST and values.max(initial=0) < _LARGEST)
