"""Extending the beam by a frame's candidate tokens, one token at a time for all slots at once."""

from typing import NamedTuple

import triton.language as tl

from antiphon_kernels.ctc.backend import TAIL_SHIFT
from antiphon_kernels.ctc.gpu.kernels.beam_state import (
    BeamSlots,
    PrefixHashes,
    PrefixScores,
    emit_where,
    log_add,
)
from antiphon_kernels.decoding.gpu.backpointers import Emission
from antiphon_kernels.fusion.gpu.scoring import (
    FACTOR,
    DeviceFusionState,
    RowScorer,
    score_token,
    state_from_either,
)
from antiphon_kernels.gpu import top_k
from antiphon_kernels.gpu.triton_tools import Array, any_of, jit

_TAIL_SHIFT = tl.constexpr(TAIL_SHIFT)
# Precedence: stays come before extensions, then by slot, then by the token's rank.
_EXTENSION = tl.constexpr(1 << 15)
_SLOT_SHIFT = tl.constexpr(8)
_RANK_BITS = tl.constexpr(0xFF)
_ROUNDING = tl.constexpr(1e-3)  # keeps rounding from failing a token that would have been kept


class FrameCandidates(NamedTuple):
    time: Array  # from the start of the row, not of the piece
    first_record: Array  # where this frame's slots are recorded
    count: Array  # of candidates
    tokens: Array  # points to the best candidate
    log_probs: Array  # likewise
    stride: Array  # from one candidate to the next


class BeamLimits(NamedTuple):
    beam_size: Array
    threshold: Array
    keep_texts: Array


class _Successors(NamedTuple):
    """The best stays and extensions so far. A key says which slot and token each came from."""

    key: Array
    gain: Array
    state: DeviceFusionState


@jit
def best_successors(
    beam: BeamSlots,
    stays: BeamSlots,
    last_log_prob: tl.tensor,  # of each slot's last token in this frame
    scorer: RowScorer,
    limits: BeamLimits,
    frame: FrameCandidates,
) -> BeamSlots:
    """The best of the stays and the extensions: in order, if any extension is among them."""
    slots = tl.arange(0, beam.link.shape[0])
    parents = _find_parents(beam, last_log_prob, frame)
    stays = _merge(beam, stays, parents, last_log_prob, frame)
    keys = top_k.key_of(stays.scores.total, slots << _SLOT_SHIFT)
    best = _Successors(keys, beam.prefix.gain, beam.state)
    rank = tl.zeros_like(frame.count)
    while rank < frame.count:
        token = tl.load(frame.tokens + rank * frame.stride)
        before = tl.where(beam.latest.token == token, beam.scores.blank, beam.scores.total)
        before = tl.where(_was_merged(beam, parents, token), -float("inf"), before)
        before += tl.load(frame.log_probs + rank * frame.stride)
        best = _expand_by_token(best, beam.state, scorer, limits, before, token, rank)
        rank += 1
    successors: BeamSlots = _gather_successors(best, stays, frame)
    return successors


@jit
def _find_parents(beam: BeamSlots, last_log_prob: tl.tensor, frame: FrameCandidates) -> tl.tensor:
    """For each slot whose last token is a candidate, the slot that lacks only that, or -1."""
    last, worst = beam.latest.token, (frame.count - 1) * frame.stride
    cutoff, wins_ties = tl.load(frame.log_probs + worst), last <= tl.load(frame.tokens + worst)
    is_candidate = (last_log_prob > cutoff) | ((last_log_prob == cutoff) & wins_ties)
    filled = beam.scores.total > -float("inf")
    parents = top_k.find_first(beam.prefix.parent, tl.where(filled, beam.prefix.hash, -1))
    return tl.where(is_candidate & filled & (last >= 0) & (parents < last.shape[0]), parents, -1)


@jit
def _merge(
    beam: BeamSlots,
    stays: BeamSlots,
    parents: tl.tensor,
    last_log_prob: tl.tensor,
    frame: FrameCandidates,
) -> BeamSlots:
    """Add each parent's extension to its child's stay. The likelier gives the times."""
    parent, last, scores = tl.maximum(parents, 0), beam.latest.token, stays.scores
    before = tl.where(
        tl.gather(last, parent, 0) == last,  # a doubled token takes a blank between the two
        tl.gather(beam.scores.blank, parent, 0),
        tl.gather(beam.scores.total, parent, 0),
    )
    extension = tl.where(parents >= 0, before + last_log_prob + beam.prefix.gain, -float("inf"))
    likelier = extension > scores.total
    return BeamSlots(
        PrefixScores(
            log_add(scores.total, extension), scores.blank, log_add(scores.repeat, extension)
        ),
        stays.prefix,
        stays.state,
        emit_where(likelier, last, last_log_prob, frame.time, stays.latest),
        tl.where(likelier, frame.first_record + parent, stays.link),
        stays.glued,
    )


@jit
def _was_merged(beam: BeamSlots, parents: tl.tensor, token: tl.tensor) -> tl.tensor:
    """Whether each slot's extension by this token has been added to a stay."""
    slots = tl.arange(0, parents.shape[0])
    one = tl.full([], 1, tl.int32 if parents.shape[0] <= 32 else tl.int64)
    bits = tl.where((parents >= 0) & (beam.latest.token == token), one << tl.maximum(parents, 0), 0)
    return (tl.sum(bits) >> slots) & 1 != 0  # no two slots have the same parent and last token


@jit
def _expand_by_token(
    best: _Successors,
    state: DeviceFusionState,
    scorer: RowScorer,
    limits: BeamLimits,
    before: tl.tensor,  # each slot's score with the token, but without its gain
    token: tl.tensor,
    rank: tl.tensor,
) -> _Successors:
    """Extend every slot by one token, and keep the best of the old and the new."""
    size: tl.constexpr = before.shape[0]
    slots, scores = tl.arange(0, size), top_k.score_of(best.key)
    worst_kept = tl.min(tl.where(slots < limits.beam_size, scores, float("inf")))
    floor = tl.maximum(worst_kept, tl.max(scores) - limits.threshold)
    possible = before > -float("inf")
    needed = tl.where(possible, floor - _ROUNDING - tl.where(possible, before, 0.0), float("inf"))
    gain, state = score_token(scorer, state, token, needed)
    offered = tl.where(possible, before + gain, -float("inf"))
    if any_of((offered >= floor) & (offered > -float("inf"))):
        keys = top_k.key_of(offered, (slots << _SLOT_SHIFT) + rank + _EXTENSION)
        source = top_k.best_of_both(best.key, keys)
        best = _Successors(
            top_k.from_either(best.key, keys, source),
            top_k.from_either(best.gain, gain, source),
            state_from_either(best.state, state, source),
        )
    return best


@jit
def _gather_successors(best: _Successors, stays: BeamSlots, frame: FrameCandidates) -> BeamSlots:
    """Make hypotheses of the successors."""
    score, precedence = top_k.score_of(best.key), top_k.precedence_of(best.key)
    extended = precedence >= _EXTENSION
    slot = (precedence & (_EXTENSION - 1)) >> _SLOT_SHIFT
    candidate = (precedence & _RANK_BITS) * frame.stride
    token, log_prob = tl.load(frame.tokens + candidate), tl.load(frame.log_probs + candidate)

    scores = PrefixScores(
        score,
        tl.where(extended, -float("inf"), tl.gather(stays.scores.blank, slot, 0)),
        tl.where(extended, score, tl.gather(stays.scores.repeat, slot, 0)),
    )
    old = PrefixHashes(*[tl.gather(field, slot, 0) for field in stays.prefix])
    code = (token + 1).to(tl.int64)
    prefix = PrefixHashes(
        tl.where(extended, old.hash * FACTOR + code, old.hash),
        tl.where(extended, old.hash, old.parent),
        tl.where(extended, (old.tail << _TAIL_SHIFT) + code * FACTOR, old.tail),
        best.gain,
    )
    latest = Emission(*[tl.gather(field, slot, 0) for field in stays.latest])
    return BeamSlots(
        scores,
        prefix,
        best.state,
        emit_where(extended, token, log_prob, frame.time, latest),
        tl.where(extended, frame.first_record + slot, tl.gather(stays.link, slot, 0)),
        tl.gather(stays.glued, slot, 0),
    )
