"""The beam as the kernels hold it: one block for each field, with a lane for each slot."""

from typing import NamedTuple

import triton.language as tl

from antiphon_kernels.decoding.gpu.backpointers import Emission
from antiphon_kernels.fusion.gpu.scoring import DeviceFusionState
from antiphon_kernels.gpu.triton_tools import Array, jit, store_all


class PrefixScores(NamedTuple):
    """All three are minus infinity in an empty slot."""

    total: Array
    blank: Array  # of the alignments that end in a blank
    repeat: Array  # of those that end in the last token


class PrefixHashes(NamedTuple):
    hash: Array
    parent: Array  # the hash without the last token
    tail: Array
    gain: Array  # what the last token gained


class BeamSlots(NamedTuple):
    scores: PrefixScores
    prefix: PrefixHashes
    state: DeviceFusionState
    latest: Emission
    link: Array  # see `backpointers`
    glued: Array  # the mark of rule 5


@jit
def load_beam(arrays: BeamSlots, at: tl.tensor, link: tl.tensor) -> BeamSlots:
    return BeamSlots(
        PrefixScores(*[tl.load(array + at) for array in arrays.scores]),
        PrefixHashes(*[tl.load(array + at) for array in arrays.prefix]),
        DeviceFusionState(*[tl.load(array + at) for array in arrays.state]),
        Emission(*[tl.load(array + at) for array in arrays.latest]),
        link,
        tl.load(arrays.glued + at),
    )


@jit
def store_beam(arrays: BeamSlots, at: tl.tensor, beam: BeamSlots, link: tl.tensor) -> None:
    store_all(arrays.scores, at, beam.scores)
    store_all(arrays.prefix, at, beam.prefix)
    store_all(arrays.state, at, beam.state)
    store_all(arrays.latest, at, beam.latest)
    tl.store(arrays.link + at, link)
    tl.store(arrays.glued + at, beam.glued)


@jit
def rescored(beam: BeamSlots, kept: tl.tensor, change: tl.tensor) -> BeamSlots:
    """The beam with `change` added to the kept slots, and the others emptied."""
    scores = PrefixScores(*[tl.where(kept, score + change, -float("inf")) for score in beam.scores])
    return BeamSlots(scores, beam.prefix, beam.state, beam.latest, beam.link, beam.glued)


@jit
def emit_where(
    emits: tl.tensor, token: tl.tensor, log_prob: tl.tensor, now: tl.tensor, otherwise: Emission
) -> Emission:
    return Emission(
        tl.where(emits, token, otherwise.token),
        tl.where(emits, now, otherwise.start),
        tl.where(emits, now + 1, otherwise.end),
        tl.where(emits, log_prob, otherwise.peak),
    )


@jit
def log_add(first: tl.tensor, second: tl.tensor) -> tl.tensor:
    greater = tl.maximum(first, second)
    gap = tl.minimum(first, second) - tl.where(greater > -float("inf"), greater, 0.0)
    return greater + tl.log(1 + tl.exp(gap))
