"""The tokens behind each hypothesis: a tree of records, which a search adds to at each step.

A hypothesis holds its latest emission, which may still grow, and a link to the record of the one
before. A negative link, `-1 - slot`, names the slot that it descends from at the tree's root.
"""

from typing import NamedTuple

import triton.language as tl

from antiphon_kernels.decoding.paths import EMISSION
from antiphon_kernels.gpu.triton_tools import Array, any_of, jit, load_float

EMISSION_WORDS = tl.constexpr(EMISSION.itemsize // 4)


class Emission(NamedTuple):
    """As EMISSION. The empty prefix has one of token -1."""

    token: Array
    start: Array
    end: Array
    peak: Array


class Backpointers(NamedTuple):
    emissions: Array  # [batch, steps, slots] of EMISSION
    links: Array  # [batch, steps, slots]


@jit
def row_of(records: Backpointers, row: tl.tensor, capacity: tl.tensor) -> Backpointers:
    first = row * capacity
    return Backpointers(records.emissions + first * EMISSION_WORDS, records.links + first)


@jit
def earlier_start(records: Backpointers, links: tl.tensor, back: tl.constexpr) -> tl.tensor:
    """The first frame of the token that is `back` before each slot's latest, or -1."""
    for _ in range(back - 1):
        links = tl.load(records.links + links, mask=links >= 0, other=-1)
    return tl.load(records.emissions + links * EMISSION_WORDS + 1, mask=links >= 0, other=-1)


@jit
def store_emission(array: tl.tensor, index: tl.tensor, emission: Emission, mask: tl.tensor) -> None:
    words = array + index * EMISSION_WORDS
    tl.store(words, emission.token, mask=mask)
    tl.store(words + 1, emission.start, mask=mask)
    tl.store(words + 2, emission.end, mask=mask)
    tl.store(words + 3, emission.peak.to(tl.int32, bitcast=True), mask=mask)


@jit
def trace_back(
    records: Backpointers,  # of one row
    latest: Emission,  # [slots]
    links: tl.tensor,  # [slots]
    trails: tl.tensor,  # [slots], where each one's emissions go, the latest first
    wanted: tl.tensor,  # [slots]
) -> tuple[tl.tensor, tl.tensor]:
    """Write out the wanted slots' emissions. Returns their counts and the slots they began in."""
    tl.debug_barrier()  # the only place where a lane reads what another has stored
    count = tl.zeros_like(links)
    while any_of(wanted):
        store_emission(trails, count, latest, wanted)
        count += wanted.to(tl.int32)
        wanted &= links >= 0
        record = tl.where(wanted, links, 0)
        words = records.emissions + record * EMISSION_WORDS
        latest = Emission(
            tl.load(words), tl.load(words + 1), tl.load(words + 2), load_float(words + 3)
        )
        links = tl.where(wanted, tl.load(records.links + record), links)
    return count, -1 - links
