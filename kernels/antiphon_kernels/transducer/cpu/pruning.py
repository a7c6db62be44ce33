"""From a step's successors to the next beam: rules 5 to 9 of `reference/search.py`."""

import math

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.decoding.prefix_tree import NO_PARENT, latest_before
from antiphon_kernels.jit import Record, helper, wide
from antiphon_kernels.transducer.backend import STALL_TOKENS
from antiphon_kernels.transducer.cpu.expansion import margin, note_score, within_beam
from antiphon_kernels.transducer.cpu.state import NO_TOKEN


@helper
def _merge(row: Record, successors: NDArray[np.void]) -> int:
    """Rules 5 and 6, in place. Returns how many are left."""
    count = 0
    for index in range(row.successors):
        new: Record = successors[index]
        if not within_beam(row, new.score, np.float64(new.pending)):
            continue
        place = 0
        while place < count and (
            successors[place].prefix != new.prefix or successors[place].frame != new.frame
        ):
            place += 1
        if place == count:
            successors[count] = new
            count += 1
            continue
        old: Record = successors[place]
        total = max(old.score, new.score) + math.log1p(math.exp(-abs(old.score - new.score)))
        if new.own_score > old.own_score:
            successors[place] = new
        old.score = total
    return count


@helper
def _same_future(one: Record, other: Record) -> bool:
    return bool(
        (one.frame == other.frame) & (one.tail == other.tail) & (one.text == other.text)
        & (one.lm_state == other.lm_state) & (one.node == other.node)
        & (one.keyword_state == other.keyword_state)
    )  # fmt: skip


@helper
def prune(row: Record, successors: NDArray[np.void], kept: NDArray[np.void]) -> int:
    """Fill `kept` with the next beam, and return its size."""
    merged, size = successors[: _merge(row, successors)], 0
    for index in range(len(merged)):
        note_score(row, merged[index].score, np.float64(merged[index].pending))
    for index in range(len(merged)):
        merged[index].margin = margin(row, merged[index].score, np.float64(merged[index].pending))
    for _ in range(min(len(kept), len(merged))):
        best = 0
        for index in range(len(merged)):
            if merged[index].margin < merged[best].margin:
                best = index
        is_new = True
        for index in range(size):
            is_new &= not _same_future(kept[index], merged[best])
        if is_new:
            kept[size] = merged[best]
            size += 1
        merged[best].margin = math.inf
    return size


@helper
def record_tokens(
    row: Record, before: NDArray[np.void], kept: NDArray[np.void], nodes: NDArray[np.void]
) -> None:
    """Give this step's tokens their nodes. One token with two durations has one node."""
    first_new = row.node_count
    for index in range(len(kept)):
        longer: Record = kept[index]
        if longer.unrecorded == NO_TOKEN:
            continue
        origin, node = before[longer.origin], first_new
        while node < row.node_count and (
            nodes[node].parent != origin.head or nodes[node].token != longer.unrecorded
        ):
            node += 1
        if node == row.node_count:
            new: Record = nodes[node]
            new.parent, new.token, new.start = origin.head, longer.unrecorded, origin.frame
            new.depth = nodes[origin.head].depth + 1
            new.previous_end, new.previous_log_prob = origin.end, origin.log_prob
            row.node_count += 1
        longer.head, longer.unrecorded = node, NO_TOKEN


@helper
def _start_of(nodes: NDArray[np.void], node: int, back: int) -> int:
    """The frame of a branch's `back`th token from the end, or -1 if it is forgotten or none."""
    for _ in range(back - 1):
        node = nodes[node].parent
        if node == NO_PARENT:
            return -1
    return wide(nodes[node].start) if nodes[node].depth else -1


@helper
def drop_stalled(
    row: Record, kept: NDArray[np.void], nodes: NDArray[np.void], beam: NDArray[np.void]
) -> int:
    """Rule 9. Copy the others to `beam`, and return their number."""
    stalled_before, size = -1, 0
    for index in range(len(kept)):
        if kept[index].score - kept[index].pending >= row.best_settled - row.beam_threshold:
            start = _start_of(nodes, wide(kept[index].head), wide(STALL_TOKENS))
            stalled_before = max(stalled_before, start)
    for index in range(len(kept)):
        if _start_of(nodes, wide(kept[index].head), wide(1)) >= stalled_before:
            beam[size] = kept[index]
            size += 1
    return size


@helper
def settle_before(beam: NDArray[np.void], nodes: NDArray[np.void], frame: int) -> int:
    """Keep those that agree with the best settled score on the tokens before this frame."""
    best, size = 0, 0
    for index in range(len(beam)):
        if beam[index].score - beam[index].pending > beam[best].score - beam[best].pending:
            best = index
    decided = latest_before(nodes, wide(beam[best].head), frame)
    for index in range(len(beam)):
        if latest_before(nodes, wide(beam[index].head), frame) == decided:
            beam[size] = beam[index]
            size += 1
    return size
