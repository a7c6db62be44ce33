"""Prefix beam search over rows and frames, and the best paths at each row's end.

A whole batch takes one call, so that threads do not wait for one another's Python.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.ctc.cpu.beam_state import BeamBuffers, sort_in
from antiphon_kernels.ctc.cpu.beam_step import beam_step
from antiphon_kernels.decoding.prefix_tree import compact, trace
from antiphon_kernels.decoding.simd import UNUSABLE, argmax
from antiphon_kernels.fusion.cpu.scoring import FusionTables, load_state, load_weights, score_end
from antiphon_kernels.jit import Record, helper, kernel, wide


class NBestPaths(NamedTuple):
    """Each row's best paths with different words, best first."""

    counts: NDArray[np.int64]  # [rows, places], of emissions; left alone past the last path
    scores: NDArray[np.float64]  # [rows, places]
    emissions: NDArray[np.void]  # [rows, places, enough]


@helper
def _write_paths(
    fusion: FusionTables, beam: BeamBuffers, cursor: Record, found: NBestPaths, row: int
) -> None:
    """Rank the hypotheses as if the input ended here. They stay as they are."""
    for index in range(cursor.size):
        beam.successors[index], beam.ranking[index] = beam.hypotheses[index], index
        ended: Record = beam.successors[index]
        ended.score += score_end(fusion, load_weights(cursor), load_state(ended), True)
        sort_in(beam, index)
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
            place += 1


@kernel
def search_rows(
    fusion: FusionTables,
    beam: BeamBuffers,
    log_probs: NDArray[np.float32],  # [batch, frames, vocab]
    lengths: NDArray[np.int64],  # [batch]
    cursors: NDArray[np.void],  # [rows], searched one after another
    first: int,  # the control to begin with
    found: NBestPaths,
) -> tuple[int, bool]:
    """Returns the control that it stopped at, if any, and whether an unusable frame stopped it.

    If none did, the history needs more room, and another call can then go on from there.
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
            beam_step(fusion, beam, cursor, scores, best)
        cursor.first_frame = cursor.frame
        if found.counts.size:
            _write_paths(fusion, beam, cursor, found, index)
    return len(cursors), False
