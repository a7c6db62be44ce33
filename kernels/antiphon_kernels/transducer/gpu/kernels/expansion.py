"""The successors of each hypothesis in the beam: rules 1 to 4.

One program serves one slot. Its lanes are the blank and then the candidates, each with `ways`
durations: those that are kept, best first, and for TDT the short step.
"""

import triton.language as tl

from antiphon_kernels.decoding.gpu.backpointers import Backpointers
from antiphon_kernels.fusion.gpu.scoring import DeviceTables, load_scorer, pending_boost
from antiphon_kernels.gpu.triton_tools import jit, jit_for_any
from antiphon_kernels.transducer.gpu.kernels.candidates import (
    choose_candidates,
    gather_candidates,
    list_eligible,
)
from antiphon_kernels.transducer.gpu.kernels.joint import (
    Durations,
    Joint,
    all_are_long,
    best_durations,
    log_probs_of,
    normalize,
    output_at,
)
from antiphon_kernels.transducer.gpu.kernels.state import (
    Hypothesis,
    Rows,
    extend,
    load_hypothesis,
    store_hypothesis,
    store_record,
)


@jit_for_any("capacity")
def expand_kernel(
    joint: Joint,  # with an output for each slot
    tables: DeviceTables,
    rows: Rows,
    beam: Hypothesis,  # [batch, slots]
    successors: Hypothesis,  # [batch, slots, lanes], written
    records: Backpointers,
    capacity: tl.tensor,  # records for each row
    max_tokens: tl.constexpr,
    max_durations: tl.constexpr,
    ways: tl.constexpr,
    lanes: tl.constexpr,  # at least `(max_tokens + 1) * ways`
    token_lanes: tl.constexpr,  # at least `max_tokens`
    duration_lanes: tl.constexpr,
) -> None:
    row, slot = tl.program_id(0).to(tl.int64), tl.program_id(1)
    here, lane = row * tl.num_programs(1) + slot, tl.arange(0, lanes)
    now = tl.load(rows.now + row)
    if now < tl.load(rows.length + row):
        origin = load_hypothesis(beam, here)
        if (origin.frame == now) & (origin.score > -float("inf")):
            scorer, settings = load_scorer(tables, rows.fusion, row), rows.settings
            logits, listed = output_at(joint, here), joint.eligible + here * joint.labels
            labels = normalize(joint, logits)
            reach = tl.where(
                labels.best == joint.blank,
                tl.load(settings.insertion_threshold + row),
                tl.load(settings.token_threshold + row),
            )
            count, likeliest = list_eligible(
                joint, logits, labels, reach, origin.state.letters, listed
            )
            best = choose_candidates(
                scorer, origin.state, logits, labels, listed, count, likeliest, token_lanes
            )
            rank = lane // ways - 1
            writes = (rank >= 0) & (rank < tl.minimum(count, max_tokens))
            tokens = gather_candidates(best, tl.where(writes, rank, 0))
            blank_log_prob = log_probs_of(logits, labels, tl.zeros([], tl.int32) + joint.blank)
            gains = tl.where(rank < 0, blank_log_prob, -float("inf"))
            gains = tl.where(writes, tokens.log_prob + tokens.gain, gains)

            threshold = tl.load(settings.duration_threshold + row)
            kept = best_durations(joint, logits, max_durations, threshold, duration_lanes)
            durations, costs = _durations_at(kept, lane % ways)
            is_short = (lane % ways == max_durations) & writes & (tokens.token != labels.best)
            is_short &= all_are_long(kept)
            durations = tl.where(is_short, 1, durations)
            costs = tl.where(is_short, -tl.load(settings.short_step_cost + row), costs)

            record = tl.load(rows.records + row) + slot
            store_record(records, row * capacity + record, origin)
            pending = pending_boost(scorer, tokens.state.keyword_state)
            after = extend(origin, record, tokens, pending, writes, durations, joint.max_symbols)
            store_hypothesis(successors, here * lanes + lane, after, origin.score + gains + costs)
        else:
            alone = tl.where(lane == 0, origin.score, -float("inf"))
            store_hypothesis(successors, here * lanes + lane, origin, alone)


@jit
def _durations_at(durations: Durations, places: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The frames and the log-probability of the duration in each of these places."""
    match = durations.place[:, None] == places[None, :]
    return (
        tl.sum(tl.where(match, durations.frames[:, None], 0), axis=0),
        tl.max(tl.where(match, durations.log_prob[:, None], -float("inf")), axis=0),
    )
