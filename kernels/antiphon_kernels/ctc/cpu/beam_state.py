"""A beam's records, and the compiled steps that rank, prune and extend its history."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.decoding.prefix_tree import latest_before
from antiphon_kernels.fusion.cpu.scoring import STATE_FIELDS, WEIGHT_FIELDS
from antiphon_kernels.fusion.spelling import HASH_FACTOR
from antiphon_kernels.jit import Record, helper

STAYED = -1
FREE = -1  # a slot that holds no index
SLOTS_PER_ENTRY = 8  # or half of that, as a table's size is a power of 2
DECISION_INTERVAL = 8  # frames between calls of `force_decision`

HYPOTHESIS = np.dtype(
    [
        *[("score", "f8"), ("blank_score", "f8"), ("token_score", "f8")],
        ("fusion_score", "f8"),  # the part of each of those that is not acoustic
        *[("hash", "i8"), ("parent_hash", "i8"), ("tail", "i8"), ("text_hash", "i8")],
        ("merged", "u8"),  # a bit for each candidate whose extension is in the beam already
        *STATE_FIELDS,
        # Its last token (at first the blank), with that one's gain, history node, end and score.
        *[("last", "i4"), ("gain", "f4"), ("head", "i4"), ("end", "i4"), ("log_prob", "f4")],
        ("glued", "?"),  # whether its unfinished word ran across a boundary
        ("origin", "i4"),  # the hypothesis that it extends in this frame, or STAYED
    ],
    align=True,
)
# One row's settings and progress.
ROW_CURSOR = np.dtype(
    [
        *WEIGHT_FIELDS,
        *[("token_threshold", "f4"), ("beam_threshold", "f4")],
        *[("keep_texts", "i4"), ("max_undecided", "i8"), ("row", "i8"), ("blank", "i4")],
        *[("recombine_texts", "?"), ("end_sentence", "?")],
        *[("size", "i8"), ("node_count", "i8"), ("frame", "i8")],
        ("first_frame", "i8"),  # how many frames came before this piece
        ("forgotten", "i8"),  # the depth of the history's root
    ]
)


class BeamBuffers(NamedTuple):
    """The state of the row that is being searched, then room for the work on one frame."""

    empty_prefix: NDArray[np.void]  # [1], the hypothesis that every row starts from
    hypotheses: NDArray[np.void]  # [beam size], best first
    nodes: NDArray[np.void]  # see `prefix_tree`
    candidates: NDArray[np.int64]  # [max tokens], best first
    successors: NDArray[np.void]  # [beam size + 1]
    ranking: NDArray[np.int32]  # [beam size + 1]: indices of successors, best first, then unused
    slots: NDArray[np.int32]  # [SLOTS_PER_ENTRY * beam size], for a hash table of indices


@helper
def clear_slots(beam: BeamBuffers, entries: int) -> int:
    """Begin a table for so many entries, and return its mask. A taken slot leads to the next."""
    size = 4
    while 2 * size <= SLOTS_PER_ENTRY * entries:
        size *= 2
    for slot in range(size):
        beam.slots[slot] = FREE
    return size - 1


@helper
def first_slot(key: int, mask: int) -> int:
    return (key * HASH_FACTOR >> 40) & mask


@helper
def sort_in(beam: BeamBuffers, count: int) -> None:
    """Sort the successor at `ranking[count]` in among those before it."""
    index = beam.ranking[count]
    score = beam.successors[index].score
    while count > 0 and beam.successors[beam.ranking[count - 1]].score < score:
        beam.ranking[count] = beam.ranking[count - 1]
        count -= 1
    beam.ranking[count] = index


@helper
def drop_distant(beam: BeamBuffers, cursor: Record, count: int) -> int:
    """How many are within the threshold. The others would only be sorted past, time and again."""
    floor = beam.successors[beam.ranking[0]].score - cursor.beam_threshold
    while beam.successors[beam.ranking[count - 1]].score < floor:
        count -= 1
    return count


@helper
def score_cutoff(beam: BeamBuffers, cursor: Record, count: int) -> float:
    """The score that a new successor must beat."""
    cutoff = beam.successors[beam.ranking[0]].score - cursor.beam_threshold
    if count == len(beam.hypotheses):
        cutoff = max(cutoff, beam.successors[beam.ranking[count - 1]].score)
    return float(cutoff)


@helper
def make_room(beam: BeamBuffers, count: int) -> int:
    """Free the worst successor if there is a beam's worth, and return how many are left."""
    if count < len(beam.hypotheses):
        return count
    ranking = beam.ranking
    ranking[count - 1], ranking[count] = ranking[count], ranking[count - 1]
    return count - 1


@helper
def _has_same_future(first: Record, second: Record, any_text: bool) -> bool:
    return bool(
        first.tail == second.tail
        and first.lm_state == second.lm_state
        and first.node == second.node
        and first.keyword_state == second.keyword_state
        and (any_text or first.text_hash == second.text_hash)
    )


@helper
def recombine(beam: BeamBuffers, cursor: Record, count: int) -> int:
    """Drop from the ranking those with a better one's future, and return how many are left."""
    kept, mask, any_text = 0, clear_slots(beam, count), cursor.recombine_texts
    for place in range(count):
        index = beam.ranking[place]
        successor: Record = beam.successors[index]
        key = successor.tail + successor.lm_state + (0 if any_text else successor.text_hash)
        slot = first_slot(key, mask)
        while beam.slots[slot] != FREE and not _has_same_future(
            beam.successors[beam.slots[slot]], successor, any_text
        ):
            slot = (slot + 1) & mask
        if beam.slots[slot] == FREE:
            beam.slots[slot] = beam.ranking[kept] = index
            kept += 1
    return kept


@helper
def record_token(beam: BeamBuffers, cursor: Record, successor: Record, log_prob: float) -> None:
    origin: Record = beam.hypotheses[successor.origin]
    node: Record = beam.nodes[cursor.node_count]
    node.parent, node.depth = origin.head, beam.nodes[origin.head].depth + 1
    node.token, node.start = successor.last, cursor.frame
    node.previous_end, node.previous_log_prob = origin.end, origin.log_prob
    successor.head, successor.end = cursor.node_count, cursor.frame + 1
    successor.log_prob = log_prob
    cursor.node_count += 1


@helper
def force_decision(beam: BeamBuffers, cursor: Record) -> None:
    """Keep only the hypotheses that agree with the best on what is older than `max_undecided`."""
    deadline = cursor.frame - cursor.max_undecided + DECISION_INTERVAL
    decided = latest_before(beam.nodes, beam.hypotheses[0].head, deadline)
    kept = 1
    for index in range(1, cursor.size):
        if latest_before(beam.nodes, beam.hypotheses[index].head, deadline) == decided:
            beam.hypotheses[kept] = beam.hypotheses[index]
            kept += 1
    cursor.size = kept
