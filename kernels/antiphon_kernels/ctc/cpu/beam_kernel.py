"""Prefix beam search: the rules of `reference/beam.py`, compiled.

A whole batch takes one call, so that threads do not wait for one another's Python.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.ctc.backend import TAIL_SHIFT
from antiphon_kernels.ctc.cpu import beam_state
from antiphon_kernels.ctc.cpu.beam_state import FREE, BeamBuffers
from antiphon_kernels.decoding.inputs import Lengths
from antiphon_kernels.decoding.prefix_tree import compact, trace
from antiphon_kernels.decoding.simd import LANES, UNUSABLE, argmax, at_least, pop
from antiphon_kernels.fusion.cpu import scoring
from antiphon_kernels.fusion.cpu.scoring import FusionTables
from antiphon_kernels.fusion.spelling import HASH_FACTOR
from antiphon_kernels.fusion.trie import NO_NODE
from antiphon_kernels.jit import Record, helper, kernel, wide

_NEGLIGIBLE = 17.0  # the difference in logarithms past which a float32 sum does not change


@helper
def _log_add(first: float, second: float) -> float:
    larger, difference = max(first, second), abs(first - second)
    if not difference < _NEGLIGIBLE:  # NaN too, from two scores of -inf
        return larger
    return larger + math.log(np.float32(1.0) + math.exp(np.float32(-difference)))


@helper
def _choose_candidates(
    scores: NDArray[np.float32], floor: np.float32, blank: int, candidates: NDArray[np.int64]
) -> int:
    count = 0
    for start in range(0, len(scores), LANES):
        hits = at_least(scores, start, floor)
        while hits:
            token, hits = pop(hits, start)
            full = count == len(candidates)
            if token == blank or (full and scores[token] <= scores[candidates[count - 1]]):
                continue
            count += not full
            place = count - 1
            while place > 0 and scores[candidates[place - 1]] < scores[token]:
                candidates[place] = candidates[place - 1]
                place -= 1
            candidates[place] = token
    return count


@helper
def _score_before(hypothesis: Record, token: int) -> float:
    """The part of a score that `token` can follow: doubling a token takes a blank in between."""
    return float(hypothesis.blank_score if token == hypothesis.last else hypothesis.score)


@helper
def _stay(successor: Record, scores: NDArray[np.float32], blank: int, frame: int) -> None:
    """Move a copy of a hypothesis on by a blank or a repeat."""
    repeat = scores[successor.last]
    successor.blank_score = successor.score + scores[blank]
    successor.token_score += repeat
    successor.score = _log_add(successor.blank_score, successor.token_score)
    successor.origin, successor.merged = beam_state.STAYED, 0
    if successor.end == frame and repeat > scores[blank]:
        successor.end, successor.log_prob = frame + 1, max(successor.log_prob, repeat)


@helper
def _index_prefixes(beam: BeamBuffers, size: int) -> int:
    """Fill the slots with the hypotheses, by their hashes, and return the table's mask."""
    mask = beam_state.clear_slots(beam, size)
    for index in range(size):
        beam.slots[_slot_of(beam, mask, beam.hypotheses[index].hash)] = index
    return mask


@helper
def _slot_of(beam: BeamBuffers, mask: int, prefix: int) -> int:
    slot = beam_state.first_slot(prefix, mask)
    while beam.slots[slot] != FREE and beam.hypotheses[beam.slots[slot]].hash != prefix:
        slot = (slot + 1) & mask
    return slot


@helper
def _merge_with_parent(
    beam: BeamBuffers, mask: int, successor: Record, rank: int, score: float
) -> None:
    """Add to a stay the extension, by the candidate of this rank, that has the same prefix."""
    index = beam.slots[_slot_of(beam, mask, successor.parent_hash)]
    if index == FREE:
        return
    parent: Record = beam.hypotheses[index]
    parent.merged |= np.uint64(1) << np.uint64(rank)
    arriving = _score_before(parent, wide(successor.last)) + score + successor.gain
    if arriving > successor.score:
        successor.origin = index
    successor.token_score = _log_add(successor.token_score, arriving)
    successor.score = _log_add(successor.blank_score, successor.token_score)


@helper
def _add_extensions(
    fusion: FusionTables,
    beam: BeamBuffers,
    cursor: Record,
    scores: NDArray[np.float32],
    candidate_count: int,
) -> int:
    """Rank the extensions among the stays, and return the number of successors."""
    weights = scoring.load_weights(cursor)
    count = beam_state.drop_distant(beam, cursor, cursor.size)
    cutoff = beam_state.score_cutoff(beam, cursor, count)
    for index in range(cursor.size):
        hypothesis: Record = beam.hypotheses[index]
        state = scoring.load_state(hypothesis)
        ceiling = scoring.max_gain(fusion, weights, state)
        for rank in range(candidate_count):
            token = beam.candidates[rank]
            if hypothesis.score + scores[token] + ceiling <= cutoff:
                break
            if hypothesis.merged >> np.uint64(rank) & np.uint64(1):
                continue
            gain, after = scoring.score_token(fusion, weights, state, token)
            score = _score_before(hypothesis, token) + scores[token] + gain
            if not score > cutoff:
                continue
            count = beam_state.make_room(beam, count)
            new: Record = beam.successors[beam.ranking[count]]
            new.score, new.blank_score, new.token_score = score, -math.inf, score
            new.hash, new.parent_hash = hypothesis.hash * HASH_FACTOR + token + 1, hypothesis.hash
            new.tail = (hypothesis.tail << TAIL_SHIFT) + (token + 1) * HASH_FACTOR
            new.text_hash = 0
            if cursor.keep_texts:
                new.text_hash = scoring.hash_text(
                    fusion, hypothesis.text_hash, state.letters, token
                )
            new.last, new.gain, new.origin, new.merged = token, gain, index, 0
            new.glued, new.fusion_score = hypothesis.glued, hypothesis.fusion_score + gain
            scoring.store_state(new, after)
            beam_state.sort_in(beam, count)
            count = beam_state.drop_distant(beam, cursor, count + 1)
            cutoff = beam_state.score_cutoff(beam, cursor, count)
    return int(count)


@helper
def _penalize_glued_word(
    fusion: FusionTables, cursor: Record, hypothesis: Record, at_boundary: bool
) -> None:
    if not (hypothesis.glued or at_boundary):
        return
    last = wide(hypothesis.last)
    hypothesis.glued = hypothesis.letters > 0 and not scoring.starts_word(fusion, last)
    if hypothesis.glued and hypothesis.node == NO_NODE:
        weights = scoring.load_weights(cursor)
        if scoring.pending_boost(fusion, weights, wide(hypothesis.keyword_state)) <= 0:
            penalty = weights.lm_weight * fusion.unknown_word
            hypothesis.score += penalty
            hypothesis.blank_score += penalty
            hypothesis.token_score += penalty
            hypothesis.fusion_score += penalty
            hypothesis.glued = False


@helper
def _stay_in_place(beam: BeamBuffers, cursor: Record, scores: NDArray[np.float32]) -> None:
    """A frame without candidates, as most are. It seldom changes the order, so little is copied."""
    hypotheses = beam.hypotheses
    for index in range(cursor.size):
        _stay(hypotheses[index], scores, wide(cursor.blank), cursor.frame)
        while index > 0 and hypotheses[index - 1].score < hypotheses[index].score:
            beam.successors[0] = hypotheses[index]
            hypotheses[index] = hypotheses[index - 1]
            hypotheses[index - 1] = beam.successors[0]
            index -= 1
    while hypotheses[cursor.size - 1].score < hypotheses[0].score - cursor.beam_threshold:
        cursor.size -= 1


@helper
def _stay_or_extend(
    fusion: FusionTables,
    beam: BeamBuffers,
    cursor: Record,
    scores: NDArray[np.float32],
    candidate_count: int,
) -> None:
    mask = _index_prefixes(beam, cursor.size)
    for index in range(len(beam.ranking)):
        beam.ranking[index] = index
    for index in range(cursor.size):
        beam.successors[index] = beam.hypotheses[index]
        successor: Record = beam.successors[index]
        _stay(successor, scores, wide(cursor.blank), cursor.frame)
        for rank in range(candidate_count):
            if beam.candidates[rank] == successor.last:
                _merge_with_parent(beam, mask, successor, rank, scores[successor.last])
        beam_state.sort_in(beam, index)

    count = _add_extensions(fusion, beam, cursor, scores, candidate_count)
    cursor.size = beam_state.recombine(beam, cursor, count)
    for place in range(cursor.size):
        successor = beam.successors[beam.ranking[place]]
        if successor.origin != beam_state.STAYED:
            beam_state.record_token(beam, cursor, successor, scores[successor.last])
    for place in range(cursor.size):
        beam.hypotheses[place] = beam.successors[beam.ranking[place]]


@helper
def _beam_step(
    fusion: FusionTables, beam: BeamBuffers, cursor: Record, scores: NDArray[np.float32], best: int
) -> None:
    floor = scores[best] - cursor.token_threshold
    candidate_count = _choose_candidates(scores, floor, wide(cursor.blank), beam.candidates)
    if candidate_count:
        _stay_or_extend(fusion, beam, cursor, scores, candidate_count)
    else:
        _stay_in_place(beam, cursor, scores)
    at_boundary = scoring.starts_word(fusion, best)
    for index in range(cursor.size):
        _penalize_glued_word(fusion, cursor, beam.hypotheses[index], at_boundary)
    cursor.frame += 1
    if cursor.max_undecided and cursor.frame % beam_state.DECISION_INTERVAL == 0:
        beam_state.force_decision(beam, cursor)


class NBestPaths(NamedTuple):
    """Each row's best paths with different words, best first."""

    counts: NDArray[np.int64]  # [rows, places], of emissions; left alone past the last path
    scores: NDArray[np.float64]  # [rows, places]
    fusion_scores: NDArray[np.float64]  # [rows, places]
    lm_states: NDArray[np.int64]  # [rows, places]
    emissions: NDArray[np.void]  # [rows, places, enough]


@helper
def _write_paths(
    fusion: FusionTables, beam: BeamBuffers, cursor: Record, found: NBestPaths, row: int
) -> None:
    """Rank the hypotheses as if the input ended here. They stay as they are."""
    weights = scoring.load_weights(cursor)
    for index in range(cursor.size):
        beam.successors[index], beam.ranking[index] = beam.hypotheses[index], index
        ended: Record = beam.successors[index]
        gain = scoring.score_end(fusion, weights, scoring.load_state(ended), cursor.end_sentence)
        ended.score += gain
        ended.fusion_score += gain
        beam_state.sort_in(beam, index)
    place = 0
    for rank in range(cursor.size):
        if place == found.counts.shape[1]:
            return
        ended, repeated = beam.successors[beam.ranking[rank]], False
        for better in range(rank):
            repeated |= beam.successors[beam.ranking[better]].text_hash == ended.text_hash
        if not repeated:
            count = beam.nodes[ended.head].depth - cursor.forgotten
            emissions = found.emissions[row, place, :count]
            trace(beam.nodes, wide(ended.head), wide(ended.end), ended.log_prob, emissions)
            found.counts[row, place], found.scores[row, place] = count, ended.score
            _, closed = scoring.close_word(fusion, weights, scoring.load_state(ended))
            found.fusion_scores[row, place] = ended.fusion_score
            found.lm_states[row, place] = closed.lm_state
            place += 1


@kernel
def search_rows(
    fusion: FusionTables,
    beam: BeamBuffers,
    log_probs: NDArray[np.float32],  # [batch, frames, vocab]
    lengths: Lengths,  # [batch]
    cursors: NDArray[np.void],  # [rows], searched one after another
    first: int,  # the cursor to begin with
    found: NBestPaths,
) -> tuple[int, bool]:
    """Returns the cursor that it stopped at, if any, and whether an unusable frame stopped it.

    If none did, the prefix tree needs more room, and another call can then go on from there.
    """
    for index in range(first, len(cursors)):
        cursor: Record = cursors[index]
        if cursor.frame == 0:
            beam.hypotheses[0] = beam.empty_prefix[0]
        for frame in range(cursor.frame - cursor.first_frame, lengths[cursor.row]):
            if cursor.node_count + len(beam.hypotheses) > len(beam.nodes):
                used = beam.nodes[: cursor.node_count]
                cursor.node_count = compact(used, beam.hypotheses[: cursor.size])
                if 2 * cursor.node_count > len(beam.nodes):
                    return index, False
            scores = log_probs[cursor.row, frame]
            best = argmax(scores, wide(cursor.blank))
            if best == UNUSABLE:
                return index, True
            _beam_step(fusion, beam, cursor, scores, best)
        cursor.first_frame = cursor.frame
        if found.counts.size:
            _write_paths(fusion, beam, cursor, found, index)
    return len(cursors), False
