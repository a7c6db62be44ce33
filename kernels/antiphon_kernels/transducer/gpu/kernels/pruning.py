"""From a step's successors to the next beam: rules 5 to 9. One program serves one row."""

from typing import NamedTuple

import triton.language as tl

from antiphon_kernels.decoding.gpu.backpointers import Backpointers, earlier_start, row_of
from antiphon_kernels.decoding.gpu.duplicates import is_recombined
from antiphon_kernels.fusion.gpu.scoring import FACTOR
from antiphon_kernels.gpu import top_k
from antiphon_kernels.gpu.triton_tools import Array, jit, jit_for_any
from antiphon_kernels.transducer.backend import STALL_TOKENS
from antiphon_kernels.transducer.gpu.kernels.merging import Members, meet, merged_scores, no_groups
from antiphon_kernels.transducer.gpu.kernels.state import (
    Hypothesis,
    Requests,
    Rows,
    load_hypothesis,
    store_hypothesis,
)

_STALL_TOKENS = tl.constexpr(STALL_TOKENS)


class _Cutoffs(NamedTuple):
    best: Array
    settled: Array  # a successor must reach this without its pending boost,
    boosted: Array  # or else this with it


@jit_for_any("capacity")
def prune_kernel(
    rows: Rows,
    successors: Hypothesis,  # [batch, slots, lanes]
    beam: Hypothesis,  # [batch, slots], written
    records: Backpointers,
    requests: Requests,
    capacity: tl.tensor,  # records for each row
    size: tl.constexpr,  # slots
    lanes: tl.constexpr,
    tile: tl.constexpr,  # successors that all the others are compared with at once
) -> None:
    row = tl.program_id(0).to(tl.int64)
    length = tl.load(rows.length + row)
    if tl.load(rows.now + row) < length:
        total: tl.constexpr = size * lanes
        first, slots, settings = row * total, tl.arange(0, size), rows.settings
        beam_size, recorded = tl.load(settings.beam_size + row), tl.load(rows.records + row)
        tl.debug_barrier()  # every thread has read what is overwritten below

        indices = tl.arange(0, total)
        scores = tl.load(successors.score + first + indices)
        pending = tl.load(successors.pending + first + indices)
        best, threshold = tl.max(scores), tl.load(settings.beam_threshold + row)
        boosted = best - tl.load(settings.boost_threshold + row)
        cutoffs = _Cutoffs(best, tl.max(scores - pending) - threshold, boosted)
        members, groups = _load_members(successors, first, indices, cutoffs), no_groups(total)
        start = tl.zeros([], tl.int32)
        while start < beam_size * lanes:
            others = _load_members(successors, first, start + tl.arange(0, tile), cutoffs)
            groups = meet(groups, members, others)
            start += tile
        scores = merged_scores(groups, members, scores)

        order = tl.where(members.present, groups.first, 0) * total + indices
        keys = top_k.best_keys(top_k.key_of(_closeness(scores, pending), order), size)
        source = top_k.precedence_of(keys) % total
        chosen = load_hypothesis(successors, first + source)
        wants_texts = tl.load(settings.n_best + row) > 1
        kept = (slots < beam_size) & (top_k.score_of(keys) > -float("inf"))
        kept &= ~is_recombined(chosen.tail * FACTOR + chosen.frame, chosen.state, wants_texts)
        merged = tl.gather(scores, source, 0)
        plausible = kept & (merged - chosen.pending >= tl.max(scores - pending) - threshold)
        starts = earlier_start(row_of(records, row, capacity), chosen.link, _STALL_TOKENS - 1)
        kept &= chosen.latest.start >= tl.max(tl.where(plausible, starts, -1))

        here = row * size + slots
        store_hypothesis(beam, here, chosen, tl.where(kept, merged, -float("inf")))
        tl.store(requests.parent + here, row * size + source // lanes)
        tl.store(requests.wrote + here, chosen.link >= recorded)
        tl.store(requests.label + here, tl.maximum(chosen.latest.token, 0))
        tl.store(rows.records + row, recorded + size)
        tl.store(rows.now + row, tl.minimum(tl.min(tl.where(kept, chosen.frame, length)), length))


@jit
def _load_members(
    successors: Hypothesis, first: tl.tensor, indices: tl.tensor, cutoffs: _Cutoffs
) -> Members:
    """Some of a row's successors, of which those that pass rule 5 are present."""
    at = first + indices
    scores, pending = tl.load(successors.score + at), tl.load(successors.pending + at)
    present = (scores - pending >= cutoffs.settled) | ((pending > 0) & (scores >= cutoffs.boosted))
    present &= scores > -float("inf")
    identity = tl.load(successors.prefix + at) * FACTOR + tl.load(successors.frame + at)
    behind = tl.where(present, scores - cutoffs.best, 0.0).to(tl.float32)
    return Members(indices, identity, present, behind)


@jit
def _closeness(scores: tl.tensor, pending: tl.tensor) -> tl.tensor:
    """Minus each one's margin."""
    settled = scores - pending
    return tl.maximum(scores - tl.max(scores), settled - tl.max(settled)).to(tl.float32)
