"""The end of a search: scores it, ranks the hypotheses, and traces the best of them back."""

from typing import NamedTuple

import triton.language as tl

from antiphon_kernels.decoding.gpu.backpointers import (
    EMISSION_WORDS,
    Backpointers,
    Emission,
    row_of,
    trace_back,
)
from antiphon_kernels.decoding.gpu.duplicates import rank_texts
from antiphon_kernels.fusion.gpu.scoring import DeviceTables, load_scorer, score_end
from antiphon_kernels.gpu.triton_tools import Array, jit_for_any
from antiphon_kernels.transducer.gpu.kernels.merging import Members, meet, merged_scores, no_groups
from antiphon_kernels.transducer.gpu.kernels.state import Hypothesis, Rows, load_hypothesis


class Endings(NamedTuple):
    """Each row's paths, best first."""

    score: Array  # [batch, slots]
    count: Array  # [batch, slots], of emissions, the empty prefix's too; 0 if there is no path
    emissions: Array  # [batch, places, room] of EMISSION, the latest first


@jit_for_any("capacity", "places", "room")
def ending_kernel(
    tables: DeviceTables,
    rows: Rows,
    beam: Hypothesis,  # [batch, slots]
    records: Backpointers,
    endings: Endings,
    capacity: tl.tensor,  # records for each row
    places: tl.tensor,
    room: tl.tensor,
    size: tl.constexpr,  # slots
) -> None:
    row, slots = tl.program_id(0).to(tl.int64), tl.arange(0, size)
    ended = load_hypothesis(beam, row * size + slots)
    best, present = tl.max(ended.score), ended.score > -float("inf")
    behind = tl.where(present, ended.score - best, 0.0).to(tl.float32)
    members = Members(slots, ended.prefix, present, behind)
    scores = merged_scores(meet(no_groups(size), members, members), members, ended.score)
    scores += score_end(load_scorer(tables, rows.fusion, row), ended.state, present)
    place, repeats = rank_texts((scores - best).to(tl.float32), ended.state.text)

    last = ended.latest
    last = Emission(
        last.token, last.start, tl.minimum(last.end, tl.load(rows.length + row)), last.peak
    )
    trails = endings.emissions + (row * places + place) * room * EMISSION_WORDS
    wanted = (place < places) & ~repeats & (scores > -float("inf"))
    count, _origin = trace_back(row_of(records, row, capacity), last, ended.link, trails, wanted)
    tl.store(endings.score + row * size + place, scores)
    tl.store(endings.count + row * size + place, count)
