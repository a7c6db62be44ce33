"""Reading one output of the joint: rule 2."""

from typing import NamedTuple

import triton.language as tl

from antiphon_kernels.gpu.top_k import count_greater, key_of
from antiphon_kernels.gpu.triton_tools import Array, jit

CHUNK = tl.constexpr(2048)  # logits that are read at once
_MAX_LOGIT = tl.constexpr(1e30)


class Joint(NamedTuple):
    logits: Array  # [batch, outputs, labels + duration_count]
    eligible: Array  # [batch, slots, labels], room for a list of tokens
    special: Array  # [labels], whether it spells nothing
    opens_word: Array  # [labels]
    durations: Array  # in frames; the one duration 0 for RNN-T
    labels: int
    blank: int
    duration_count: int  # 0 for RNN-T
    max_symbols: int


class Labels(NamedTuple):
    best: Array
    top: Array  # its logit
    log_total: Array  # of the exponentials, with `top` taken off


class Durations(NamedTuple):
    """A lane for each of the model's durations."""

    frames: Array
    log_prob: Array  # minus infinity if it is not kept
    place: Array  # 0 for the best


@jit
def output_at(joint: Joint, index: tl.tensor) -> tl.tensor:
    return joint.logits + index * (joint.labels + joint.duration_count)


@jit
def load_logits(logits: tl.tensor, indices: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """Finite whatever the input was, so that a search always has a way on, and ends."""
    values = tl.load(logits + indices, mask=inside, other=0.0)
    return tl.where(inside & (tl.abs(values) < _MAX_LOGIT), values, -_MAX_LOGIT)


@jit
def normalize(joint: Joint, logits: tl.tensor) -> Labels:
    first, best = tl.zeros([], tl.int32), tl.zeros([], tl.int32)
    top, total = tl.full([], -float("inf"), tl.float32), tl.zeros([], tl.float32)
    while first < joint.labels:
        labels = first + tl.arange(0, CHUNK)
        values = load_logits(logits, labels, labels < joint.labels)
        greatest, lane = tl.max(values, axis=0, return_indices=True)
        best = tl.where(greatest > top, first + lane, best)
        greatest = tl.maximum(greatest, top)
        total = total * tl.exp(top - greatest) + tl.sum(tl.exp(values - greatest))
        top = greatest
        first += CHUNK
    return Labels(best, top, tl.log(total))


@jit
def log_probs_of(logits: tl.tensor, labels: Labels, indices: tl.tensor) -> tl.tensor:
    return load_logits(logits, indices, indices >= 0) - labels.top - labels.log_total


@jit
def best_durations(
    joint: Joint, logits: tl.tensor, most: tl.constexpr, threshold: tl.tensor, lanes: tl.constexpr
) -> Durations:
    indices = tl.arange(0, lanes)
    exists = (indices < joint.duration_count) | (indices == 0)
    values = load_logits(logits + joint.labels, indices, indices < joint.duration_count)
    keys = key_of(values, indices)
    place, values = count_greater(keys, keys), values - tl.max(values)
    values = tl.where(exists & (place < most) & (values >= -threshold), values, -float("inf"))
    frames = tl.load(joint.durations + indices, mask=exists, other=0)
    return Durations(frames, values - tl.log(tl.sum(tl.exp(values))), place)


@jit
def all_are_long(durations: Durations) -> tl.tensor:
    """Whether every duration that is kept is over one frame."""
    return tl.min(tl.where(durations.log_prob > -float("inf"), durations.frames, 2)) > 1
