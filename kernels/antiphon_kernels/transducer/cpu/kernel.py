"""The loop of a batch's searches. It is label-looping: each row steps through blanks until it needs
new predictions, and then the prediction network runs once for all rows.
"""

import math

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.decoding.prefix_tree import compact
from antiphon_kernels.fusion.cpu.scoring import with_keywords
from antiphon_kernels.jit import Record, helper, kernel
from antiphon_kernels.transducer.cpu import pruning
from antiphon_kernels.transducer.cpu.expansion import Models, add_successor, expand
from antiphon_kernels.transducer.cpu.network import NO_SLOT, activate, predict, rough_logits
from antiphon_kernels.transducer.cpu.state import Beams, Scratch


@helper
def _earliest_frame(beam: NDArray[np.void]) -> int:
    frame: int = beam[0].frame
    for index in range(len(beam)):
        frame = min(frame, beam[index].frame)
    return frame


@helper
def _find_slot(slots: NDArray[np.void], context: int) -> int:
    for slot in range(len(slots)):
        if slots[slot].last_used and slots[slot].context == context:
            return slot
    return NO_SLOT


@helper
def _find_predictions(beams: Beams, index: int, now: int) -> bool:
    """Give a row's hypotheses the slots that there are. Returns whether all at this frame have one.

    Alignments of one prefix share a slot, which is kept until it is the longest unused.
    """
    row: Record = beams.rows[index]
    slots, ready = beams.slots[index], True
    first = index * len(slots)
    row.clock += 1
    for place in range(row.size):
        each: Record = beams.hypotheses[index, place]
        if each.slot == NO_SLOT:
            found = _find_slot(slots, each.context)
            each.slot = NO_SLOT if found == NO_SLOT else first + found
        held = each.parent_slot if each.slot == NO_SLOT else each.slot
        if held != NO_SLOT:
            slots[held - first].last_used = row.clock
        ready &= each.slot != NO_SLOT or each.frame != now
    return ready


@helper
def _request_predictions(beams: Beams, index: int, requests: NDArray[np.void], count: int) -> int:
    """Reserve slots for all of a row's hypotheses that have none. Returns the new `count`.

    A pass costs its reading of the weights, so those at later frames come along nearly free.
    """
    row: Record = beams.rows[index]
    slots = beams.slots[index]
    first = index * len(slots)
    for place in range(row.size):
        each: Record = beams.hypotheses[index, place]
        if each.slot != NO_SLOT:
            continue
        found = _find_slot(slots, each.context)
        if found == NO_SLOT:
            found = 0
            for slot in range(len(slots)):
                if slots[slot].last_used < slots[found].last_used:
                    found = slot
            slots[found].context, slots[found].last_used = each.context, row.clock
            request: Record = requests[count]
            request.slot, request.parent, request.token = first + found, each.parent_slot, each.last
            count += 1
        each.slot = first + found
    return count


@helper
def _step(
    models: Models, beams: Beams, index: int, now: int, frame: NDArray[np.float32], scratch: Scratch
) -> None:
    row: Record = beams.rows[index]
    beam, joints = beams.hypotheses[index], 0
    for place in range(row.size):
        if beam[place].frame == now:
            prediction = beams.predictions.outputs[beam[place].slot]
            activate(models.network, frame, prediction, scratch.network.below[joints])
            joints += 1
    rough_logits(models.network, joints, scratch.network)
    row.successors, row.best, row.best_settled, joints = 0, -math.inf, -math.inf, 0
    for place in range(row.size):
        each: Record = beam[place]
        each.origin = place
        if each.frame == now:
            expand(models, row, each, joints, scratch)
            joints += 1
        else:
            add_successor(row, scratch.successors, each, each.score, np.float64(each.pending))
    row.size = pruning.prune(row, scratch.successors, scratch.kept)
    pruning.record_tokens(row, beam, scratch.kept[: row.size], beams.nodes[index])
    row.size = pruning.drop_stalled(row, scratch.kept[: row.size], beams.nodes[index], beam)


@kernel
def search_rows(
    models: Models,  # whose keywords are those of all rows, end to end
    beams: Beams,
    frames: NDArray[np.float32],  # [batch, frames, width]
    scratch: Scratch,
) -> bool:
    """Take every row past its last frame. Returns False sooner if `nodes` must grow first."""
    beam_size, has_room = beams.hypotheses.shape[1], True
    while has_room:
        requests = 0
        for index in range(len(beams.rows)):
            row: Record = beams.rows[index]
            beam, nodes = beams.hypotheses[index], beams.nodes[index]
            cells = models.fusion.keywords[row.first_keyword_cell :][: row.keyword_cells]
            fusion = with_keywords(models.fusion, cells)
            own = Models(models.network, fusion, models.special, models.opens_word)
            while _earliest_frame(beam[: row.size]) < row.frames:
                now = _earliest_frame(beam[: row.size])
                if row.node_count + beam_size > len(nodes):
                    row.node_count = compact(nodes[: row.node_count], beam[: row.size])
                    if 2 * (row.node_count + beam_size) > len(nodes):
                        has_room = False
                        break
                if not _find_predictions(beams, index, now):
                    requests = _request_predictions(beams, index, scratch.requests, requests)
                    break
                _step(own, beams, index, now, frames[row.input, now - row.first_frame], scratch)
                if row.max_undecided:
                    decided = _earliest_frame(beam[: row.size]) - row.max_undecided
                    row.size = pruning.settle_before(beam[: row.size], nodes, decided)
        if requests == 0:
            break
        wanted = scratch.requests[:requests]
        predict(models.network, beams.predictions, wanted, beam_size == 1, scratch.network)
    return has_room
