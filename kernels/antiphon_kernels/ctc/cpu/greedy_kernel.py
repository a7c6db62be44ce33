"""Greedy decoding with fusion: the rules of `reference/greedy.py`, with exact pruning.

A first pass streams through the scores, and notes the frames whose best label is not the blank,
with their runners-up. A second pass visits only those. It looks a token up only if its acoustic
score plus the greatest possible gain could win. What then remains is waiting for the LM's memory,
so the rows advance together, and their records are fetched ahead of time and all at once.
"""

import math

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.decoding import simd
from antiphon_kernels.decoding.inputs import Lengths
from antiphon_kernels.fusion.cpu import scoring
from antiphon_kernels.fusion.cpu.bigram_filter import may_follow, shortest_context
from antiphon_kernels.fusion.cpu.scoring import FusionTables
from antiphon_kernels.jit import Record, helper, kernel, wide
from antiphon_kernels.lm.automaton.layout import Automaton

_SHORTLIST = 12
_TYPICAL_LM_COST = np.float32(
    12.0
)  # an LM seldom charges more; if it does, the frame is read again
_ADAPTATION = np.float32(0.25)  # how fast the guess at a frame's best score follows the input
_ARCS_PER_LINE = 5  # of the processor's cache
_LINES_FETCHED = 4
_STATES_FETCHED = 3

# A frame whose best label is not the blank. Its first token is that label. The shortlist has all
# others that reach `floor`.
NON_BLANK_FRAME = np.dtype(
    [
        *[("frame", "i4"), ("count", "i4"), ("floor", "f4")],
        *[("tokens", "i4", _SHORTLIST), ("scores", "f4", _SHORTLIST)],
    ]
)
# One row's progress. `ending` is what stopping here would add to `score`.
GREEDY_CURSOR = np.dtype(
    [
        *scoring.WEIGHT_FIELDS,
        *scoring.STATE_FIELDS,
        *[("row", "i4"), ("blank", "i4")],
        *[("frames_done", "i4"), ("peaks", "i4"), ("unfetched", "i4")],
        *[("last", "i4"), ("last_end", "i4"), ("emitted", "i4"), ("score", "f4"), ("ending", "f4")],
    ]
)


@helper
def _shortlist(peak: Record, scores: NDArray[np.float32], floor: np.float32) -> bool:
    """List the labels that reach the floor, the first best first. False if none or too many do."""
    count = best = 0
    for start in range(0, len(scores), simd.LANES):
        simd.read_ahead(scores, start)
        hits = simd.at_least(scores, start, floor)
        while hits:
            token, hits = simd.pop(hits, start)
            if count == _SHORTLIST or not math.isfinite(scores[token]):
                return False
            peak.tokens[count], peak.scores[count] = token, scores[token]
            count += 1
    for index in range(1, count):
        best += (index - best) * (peak.scores[index] > peak.scores[best])
    peak.tokens[0], peak.tokens[best] = peak.tokens[best], peak.tokens[0]
    peak.scores[0], peak.scores[best] = peak.scores[best], peak.scores[0]
    peak.count, peak.floor = count, floor
    return count > 0


@helper
def _find_non_blank(
    cursor: Record, log_probs: NDArray[np.float32], blank: int, peaks: NDArray[np.void]
) -> bool:
    """False at an unusable frame, which `frames_done` then counts up to."""
    margin = cursor.ceiling + cursor.lm_weight * _TYPICAL_LM_COST
    usual_best, cursor.peaks = np.float32(0.0), 0
    for frame in range(len(log_probs)):
        scores, peak = log_probs[frame], peaks[cursor.peaks]
        # Guessing the best score lets one scan find both the best label and its runners-up.
        if not _shortlist(peak, scores, max(scores[blank], usual_best) - margin):
            best = simd.argmax(scores, blank)
            if best == simd.UNUSABLE:
                cursor.frames_done += frame
                return False
            peak.tokens[0], peak.scores[0], peak.count, peak.floor = best, scores[best], 1, np.inf
        if peak.tokens[0] != blank:
            usual_best += (peak.scores[0] - usual_best) * _ADAPTATION
            peak.frame = frame
            cursor.peaks += 1
    return True


@helper
def _prefetch_state(lm: Automaton, state: int) -> int:
    """Ask for a state's arcs and for its back-off state, which is returned."""
    here: Record = lm.states[state]
    step = max(here.arc_count // _LINES_FETCHED, _ARCS_PER_LINE)
    for line in range(_LINES_FETCHED):
        simd.prefetch(lm.arcs, here.first_arc + min(line * step, here.arc_count - 1))
    simd.prefetch(lm.states, here.backoff)
    return wide(here.backoff)


@helper
def _emit(
    fusion: FusionTables,
    cursor: Record,
    peak: Record,
    scores: NDArray[np.float32],
    emission: Record,
) -> None:
    """Choose the token for a frame that emits one, and move the cursor past it."""
    weights, state = scoring.load_weights(cursor), scoring.load_state(cursor)
    ceiling = scoring.max_gain(fusion, weights, state)
    spelling_counts = weights.word_bonus != 0 or len(fusion.keywords) > 0
    chosen, chosen_score, chosen_state = -1, np.float32(-np.inf), state
    lm_state = state.lm_state if len(fusion.bigrams) else 0
    shortest, backed_off = shortest_context(fusion.lm, lm_state)
    # The shortlist, and then the whole frame if a token below its floor could still win.
    unread = wide(0)
    for index in range(peak.count + len(scores)):
        if index < peak.count:
            token, acoustic = wide(peak.tokens[index]), peak.scores[index]
        elif peak.floor + ceiling > chosen_score:
            token = simd.next_at_least(scores, unread, chosen_score - ceiling)
            if token == len(scores):
                break
            acoustic, unread = scores[token], token + 1
        else:
            break
        bound = acoustic + ceiling
        if index > 0 and not may_follow(fusion.bigrams, shortest, token):
            bound += weights.lm_weight * (backed_off + fusion.lm.arcs[token].weight)
        if bound < chosen_score or token in (wide(cursor.blank), wide(cursor.last)):
            continue
        if spelling_counts:
            gain, after = scoring.score_token(fusion, weights, state, token)
        else:
            gain, after = scoring.score_token_lm(fusion, weights, state, token)
        score = acoustic + gain
        if index == 0 or score > chosen_score or (score == chosen_score and token < chosen):
            chosen, chosen_score, chosen_state, emission.log_prob = token, score, after, acoustic
    scoring.store_state(cursor, chosen_state)
    cursor.last = emission.token = chosen
    cursor.score += chosen_score
    cursor.emitted += 1


@helper
def _decode_frame(
    fusion: FusionTables,
    cursor: Record,
    peak: Record,
    scores: NDArray[np.float32],
    emissions: NDArray[np.void],
) -> None:
    frame = cursor.frames_done + peak.frame
    if frame != cursor.last_end:
        cursor.last = cursor.blank
    if peak.tokens[0] == cursor.last:
        emission: Record = emissions[cursor.emitted - 1]
        emission.log_prob = max(emission.log_prob, peak.scores[0])
        cursor.score += peak.scores[0]
    else:
        emission = emissions[cursor.emitted]
        emission.start = frame
        _emit(fusion, cursor, peak, scores, emission)
        cursor.unfetched = cursor.lm_state
        simd.prefetch(fusion.lm.states, cursor.lm_state)
    emission.end = cursor.last_end = frame + 1


@kernel
def search_rows(
    fusion: FusionTables,
    log_probs: NDArray[np.float32],  # [batch, frames, vocab]
    lengths: Lengths,  # [batch]
    cursors: NDArray[np.void],
    peaks: NDArray[np.void],  # [cursors, frames], room to work in
    emissions: NDArray[np.void],  # [cursors, enough]
) -> int:
    """Returns the index of a cursor that stopped at an unusable frame, or -1."""
    most_peaks = 0
    for index in range(len(cursors)):
        cursor: Record = cursors[index]
        frames = log_probs[cursor.row, : lengths[cursor.row]]
        if not _find_non_blank(cursor, frames, wide(cursor.blank), peaks[index]):
            return index
        most_peaks = max(most_peaks, cursor.peaks)

    for number in range(most_peaks):
        for _ in range(_STATES_FETCHED):
            for index in range(len(cursors)):
                if cursors[index].unfetched != 0:
                    cursors[index].unfetched = _prefetch_state(
                        fusion.lm, wide(cursors[index].unfetched)
                    )
        for index in range(len(cursors)):
            cursor, peak = cursors[index], peaks[index, number]
            if number < cursor.peaks:
                _decode_frame(
                    fusion, cursor, peak, log_probs[cursor.row, peak.frame], emissions[index]
                )

    for index in range(len(cursors)):
        cursor = cursors[index]
        cursor.frames_done += lengths[cursor.row]
        cursor.ending = scoring.score_end(
            fusion, scoring.load_weights(cursor), scoring.load_state(cursor), False
        )
    return -1
