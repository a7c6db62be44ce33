"""One step of the label-looping greedy search.

The joint has been run on a window of frames with the row's one prediction. A program passes over
the blanks in that window and stops at the first token, so the prediction network runs about once
for each token and not for each frame, and every row of a batch keeps its own pace.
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
    Joint,
    Labels,
    best_durations,
    normalize,
    output_at,
)
from antiphon_kernels.transducer.gpu.kernels.state import (
    Hypothesis,
    Requests,
    Rows,
    extend,
    load_hypothesis,
    store_hypothesis,
    store_record,
)


@jit_for_any("capacity")
def label_kernel(
    joint: Joint,  # with an output for each frame of the window
    tables: DeviceTables,
    rows: Rows,
    beam: Hypothesis,  # [batch]
    records: Backpointers,
    requests: Requests,
    capacity: tl.tensor,  # records for each row
    window: tl.constexpr,
    duration_lanes: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    now, length = tl.load(rows.now + row).to(tl.int32), tl.load(rows.length + row)
    if now < length:
        origin, record = load_hypothesis(beam, row), tl.load(rows.records + row)
        tl.debug_barrier()  # every thread has read what is overwritten below
        frames = tl.minimum(length - now, window)
        origin, labels, duration = _skip_blanks(joint, origin, row * window, frames, duration_lanes)
        writes = labels.best != joint.blank
        frame = origin.frame
        if writes:
            scorer = load_scorer(tables, rows.fusion, row)
            logits = output_at(joint, row * window + origin.frame - now)
            listed = joint.eligible + row * joint.labels
            reach = tl.load(rows.settings.token_threshold + row)
            count, _likeliest = list_eligible(
                joint, logits, labels, reach, origin.state.letters, listed
            )
            best = choose_candidates(scorer, origin.state, logits, labels, listed, count, -1, 2)
            lane = tl.zeros([1], tl.int32)
            chosen = gather_candidates(best, lane)
            durations = tl.where(chosen.token == labels.best, duration, tl.minimum(duration, 1))
            pending = pending_boost(scorer, chosen.state.keyword_state)
            longer = extend(origin, record, chosen, pending, writes, durations, joint.max_symbols)
            store_record(records, row * capacity + record, origin)
            store_hypothesis(beam, row + lane, longer, origin.score + chosen.log_prob + chosen.gain)
            tl.store(rows.records + row, record + 1)
            tl.store(requests.label + row + lane, chosen.token)
            frame = tl.max(longer.frame)
        else:
            store_hypothesis(beam, row, origin, origin.score)
        tl.store(requests.wrote + row, writes)
        tl.store(rows.now + row, tl.minimum(frame, length))


@jit
def _skip_blanks(
    joint: Joint,
    origin: Hypothesis,
    first_output: tl.tensor,  # that of its frame
    frames: tl.tensor,  # how many outputs there are
    duration_lanes: tl.constexpr,
) -> tuple[Hypothesis, Labels, tl.tensor]:
    """The hypothesis at its next token or past these frames, and the last output that it read."""
    score, passed, duration = origin.score, tl.zeros([], tl.int32), tl.zeros([], tl.int32)
    labels = Labels(passed + joint.blank, passed.to(tl.float32), passed.to(tl.float32))
    while (passed < frames) & (labels.best == joint.blank):
        logits = output_at(joint, first_output + passed)
        labels = normalize(joint, logits)
        durations = best_durations(joint, logits, 1, 0.0, duration_lanes)
        duration = tl.sum(tl.where(durations.place == 0, durations.frames, 0))
        if labels.best == joint.blank:
            score -= labels.log_total
            passed += tl.maximum(duration, 1)
    moved = Hypothesis(
        score,
        origin.pending,
        origin.frame + passed,
        tl.where(passed > 0, 0, origin.symbols),
        origin.prefix,
        origin.tail,
        origin.link,
        origin.state,
        origin.latest,
    )
    return moved, labels, duration
