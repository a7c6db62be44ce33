"""What a search keeps on the device from one step to the next, and how a hypothesis grows."""

from typing import NamedTuple

import triton.language as tl

from antiphon_kernels.decoding.gpu.backpointers import Backpointers, Emission, store_emission
from antiphon_kernels.fusion.gpu.scoring import FACTOR, DeviceFusionState, DeviceRows
from antiphon_kernels.gpu.triton_tools import Array, jit, store_all
from antiphon_kernels.transducer.backend import TAIL_SHIFT

_TAIL_SHIFT = tl.constexpr(TAIL_SHIFT)


class Settings(NamedTuple):
    """[batch], each named as in `RowOptions` or `SearchOptions`."""

    beam_size: Array
    n_best: Array
    token_threshold: Array
    insertion_threshold: Array
    beam_threshold: Array
    boost_threshold: Array
    duration_threshold: Array
    short_step_cost: Array


class Rows(NamedTuple):
    """[batch]. A row has ended once `now` is its length, and no kernel then changes its beam."""

    length: Array
    now: Array  # the earliest frame of its hypotheses
    records: Array  # how many of its backpointers are taken
    settings: Settings
    fusion: DeviceRows


class Hypothesis(NamedTuple):
    """The states of an empty slot are valid too, so that any slot can be looked up."""

    score: Array  # in fp64; minus infinity in an empty slot
    pending: Array  # the part of the score that unfinished keywords may take back
    frame: Array
    symbols: Array  # how many tokens it has written at this frame
    prefix: Array  # a hash of its tokens
    tail: Array  # a hash of the last few
    link: Array  # see `backpointers`
    state: DeviceFusionState
    latest: Emission


class Requests(NamedTuple):
    """[batch, slots]: how the prediction network is to follow the last step."""

    parent: Array  # the slot, counted through the batch, whose prediction it takes over
    wrote: Array  # whether that is then fed the token
    label: Array


class Candidates(NamedTuple):
    """Tokens that may extend one hypothesis."""

    token: Array
    log_prob: Array
    gain: Array
    state: DeviceFusionState


@jit
def load_hypothesis(arrays: Hypothesis, at: tl.tensor) -> Hypothesis:
    return Hypothesis(
        tl.load(arrays.score + at),
        tl.load(arrays.pending + at),
        tl.load(arrays.frame + at),
        tl.load(arrays.symbols + at),
        tl.load(arrays.prefix + at),
        tl.load(arrays.tail + at),
        tl.load(arrays.link + at),
        DeviceFusionState(*[tl.load(array + at) for array in arrays.state]),
        Emission(*[tl.load(array + at) for array in arrays.latest]),
    )


@jit
def store_hypothesis(
    arrays: Hypothesis, at: tl.tensor, hypothesis: Hypothesis, score: tl.tensor
) -> None:
    """Store it with another score."""
    tl.store(arrays.score + at, score)
    tl.store(arrays.pending + at, hypothesis.pending)
    tl.store(arrays.frame + at, hypothesis.frame)
    tl.store(arrays.symbols + at, hypothesis.symbols)
    tl.store(arrays.prefix + at, hypothesis.prefix)
    tl.store(arrays.tail + at, hypothesis.tail)
    tl.store(arrays.link + at, hypothesis.link)
    store_all(arrays.state, at, hypothesis.state)
    store_all(arrays.latest, at, hypothesis.latest)


@jit
def store_record(records: Backpointers, at: tl.tensor, hypothesis: Hypothesis) -> None:
    """Keep its latest token for the hypotheses that extend it."""
    store_emission(records.emissions, at, hypothesis.latest, True)
    tl.store(records.links + at, hypothesis.link)


@jit
def extend(
    origin: Hypothesis,  # one
    record: tl.tensor,  # where in its row it has been recorded
    tokens: Candidates,
    pending: tl.tensor,  # after each token
    writes: tl.tensor,  # if not, the lane takes the blank
    durations: tl.tensor,
    max_symbols: tl.tensor,
) -> Hypothesis:
    """Rule 4: a successor in each lane, but for its score."""
    lasts = tl.maximum(durations, 1)
    moves = tl.where(writes & (origin.symbols + 1 < max_symbols), durations, lasts)
    code, before, after = (tokens.token + 1).to(tl.int64), origin.state, tokens.state
    return Hypothesis(
        origin.score,
        tl.where(writes, pending, origin.pending),
        origin.frame + moves,
        tl.where(moves > 0, 0, origin.symbols + 1),
        tl.where(writes, origin.prefix * FACTOR + code, origin.prefix),
        tl.where(writes, (origin.tail << _TAIL_SHIFT) + code * FACTOR, origin.tail),
        tl.where(writes, record, origin.link),
        DeviceFusionState(
            tl.where(writes, after.lm_state, before.lm_state),
            tl.where(writes, after.node, before.node),
            tl.where(writes, after.letters, before.letters),
            tl.where(writes, after.keyword_state, before.keyword_state),
            tl.where(writes, after.text, before.text),
        ),
        Emission(
            tl.where(writes, tokens.token, origin.latest.token),
            tl.where(writes, origin.frame, origin.latest.start),
            tl.where(writes, origin.frame + lasts, origin.latest.end),
            tl.where(writes, tokens.log_prob, origin.latest.peak),
        ),
    )
