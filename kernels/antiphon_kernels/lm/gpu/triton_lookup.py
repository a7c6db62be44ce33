"""Look-ups in an automaton from Triton kernels. Each lane searches for its own label."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from antiphon_kernels.caching import cache_while_alive
from antiphon_kernels.errors import LmError
from antiphon_kernels.gpu.triton_tools import Array, any_of, as_words, jit, load_float
from antiphon_kernels.lm.automaton.layout import ARC, STATE
from antiphon_kernels.lm.formats.compiled import CompiledLm

_STATE_WORDS = tl.constexpr(STATE.itemsize // 4)
_ARC_WORDS = tl.constexpr(ARC.itemsize // 4)
_ROUNDING = 1e-3  # keeps the ceiling above any score in whatever order it was summed
_LANES = 128


class DeviceLm(NamedTuple):
    """An `Automaton` on a device."""

    states: Array
    arcs: Array
    final_weights: Array
    ceiling: float  # no label scores more in any state


@cache_while_alive
def device_lm(lm: CompiledLm, device: torch.device) -> DeviceLm:
    states, arcs = lm.automaton.states, lm.automaton.arcs
    if max(states.nbytes, arcs.nbytes) // 4 >= 2**31:
        raise LmError("this LM is too large for the GPU kernels: its arcs take 8 GiB or more")
    most_backoff = (lm.order - 1) * float(states["backoff_weight"].max(initial=0.0))
    return DeviceLm(
        as_words(states, device),
        as_words(arcs, device),
        torch.tensor(lm.automaton.final_weights, device=device),
        float(arcs["weight"].max()) + most_backoff + _ROUNDING,
    )


@jit
def load_state(lm: DeviceLm, state: tl.tensor) -> tuple[tl.tensor, ...]:
    """A state's first arc, arc count, back-off state and back-off weight."""
    record = lm.states + state * _STATE_WORDS
    return tl.load(record), tl.load(record + 1), tl.load(record + 2), load_float(record + 3)


@jit
def find_arcs(
    lm: DeviceLm,
    labels: tl.tensor,  # [lanes]
    at: tl.tensor,  # [lanes], the first arc of each lane's run
    count: tl.tensor,  # [lanes], 0 for a lane that wants nothing
    longest: tl.tensor,  # at least the greatest count
    ways: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Whether each run has the lane's label, with that arc's weight and target.

    A round cuts each run `ways` ways. Its loads do not wait for one another, so where there are
    few lanes, more ways mean less waiting for memory.
    """
    while longest > 1:
        stride = tl.cdiv(count, ways)
        skipped = tl.zeros_like(count)
        for way in tl.static_range(1, ways):
            inside = way * stride < count
            label = tl.load(lm.arcs + (at + way * stride) * _ARC_WORDS, mask=inside, other=0)
            skipped += tl.where(inside & (label <= labels), stride, 0)
        at += skipped
        count = tl.minimum(stride, count - skipped)
        longest = tl.cdiv(longest, ways)
    arc = lm.arcs + tl.where(count > 0, at, 0) * _ARC_WORDS
    return (count > 0) & (tl.load(arc) == labels), load_float(arc + 1), tl.load(arc + 2)


@jit
def look_up(
    lm: DeviceLm,
    states: tl.tensor,  # [lanes]
    labels: tl.tensor,  # [lanes]
    wanted: tl.tensor,  # [lanes]
    ways: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Each wanted lane's backed-off score and next state. The others get 0 and state 0.

    A negative label has no arc: it gets the back-off weights down to state 0.
    """
    scores = tl.zeros(labels.shape, tl.float32)
    targets = tl.zeros_like(labels)
    while any_of(wanted):
        first, count, backoff, backoff_weight = load_state(lm, states)
        at_root = states == 0  # where a label is its arc's index
        first = tl.where(at_root, labels, first)
        count = tl.where(wanted & (labels >= 0), tl.where(at_root, 1, count), 0)
        found, weight, target = find_arcs(lm, labels, first, count, tl.max(count), ways)
        scores += tl.where(found, weight, tl.where(wanted & ~at_root, backoff_weight, 0.0))
        targets = tl.where(found, target, targets)
        wanted = wanted & ~found & ~at_root
        states = backoff
    return scores, targets


def advance(lm: CompiledLm, states: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Every label's score and next state: [batch] to two [batch, labels]."""
    width = int(lm.automaton.states["arc_count"][0])
    scores = torch.empty(len(states), width, dtype=torch.float32, device=states.device)
    next_states = torch.empty_like(scores, dtype=torch.int64)
    if len(states):
        with torch.cuda.device_of(states):  # Triton launches on the current device
            advance_kernel[len(states), triton.cdiv(width, _LANES)](
                device_lm(lm, states.device),
                states.long().contiguous(),
                scores,
                next_states,
                width,
                _LANES,
            )
    return scores, next_states


@jit
def advance_kernel(
    lm: DeviceLm,
    states: tl.tensor,  # [batch]
    scores: tl.tensor,  # [batch, width], written
    next_states: tl.tensor,  # [batch, width], written
    width: tl.tensor,
    lanes: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    labels = tl.program_id(1) * lanes + tl.arange(0, lanes)
    inside = labels < width
    state = tl.load(states + row).to(tl.int32) + tl.zeros_like(labels)
    score, next_state = look_up(lm, state, labels, inside, 2)
    tl.store(scores + row * width + labels, score, mask=inside)
    tl.store(next_states + row * width + labels, next_state, mask=inside)
