"""One frame of the beam search, by the five rules of `reference.beam`."""

import triton.language as tl

from antiphon_kernels.ctc.gpu.kernels.backpointers import Backpointers, Emission, store_emission
from antiphon_kernels.ctc.gpu.kernels.beam_expansion import (
    BeamLimits,
    FrameCandidates,
    best_successors,
)
from antiphon_kernels.ctc.gpu.kernels.beam_state import BeamSlots, PrefixScores, log_add, rescored
from antiphon_kernels.fusion.gpu import scoring
from antiphon_kernels.fusion.gpu.scoring import RowScorer
from antiphon_kernels.gpu.top_k import find_first
from antiphon_kernels.gpu.triton_tools import jit


@jit
def beam_step(
    beam: BeamSlots,
    scorer: RowScorer,
    limits: BeamLimits,
    records: Backpointers,  # of this row
    frame: FrameCandidates,
    log_probs: tl.tensor,  # [vocab]
    blank: tl.constexpr,
) -> tuple[BeamSlots, tl.tensor]:
    """The next beam, and a score that has been taken off all of it so that fp32 is enough."""
    slots = tl.arange(0, beam.link.shape[0])
    last_log_prob = tl.load(log_probs + tl.maximum(beam.latest.token, 0)).to(tl.float32)
    blank_log_prob = tl.load(log_probs + blank).to(tl.float32)
    stays = _stay(beam, blank_log_prob, last_log_prob, frame.time)
    if frame.count == 0:  # as in about half of all frames
        beam, best = _prune(stays, limits, slots >= 0)
    else:
        store_emission(records.emissions, frame.first_record + slots, beam.latest, True)
        tl.store(records.links + frame.first_record + slots, beam.link)
        beam = best_successors(beam, stays, last_log_prob, scorer, limits, frame)
        beam, best = _prune(
            beam, limits, (slots < limits.beam_size) & ~_is_recombined(beam, limits)
        )
        if scorer.unit == scoring.WORD_LM:
            token, log_prob = tl.load(frame.tokens), tl.load(frame.log_probs)
            is_best = (log_prob > blank_log_prob) | ((log_prob == blank_log_prob) & (token < blank))
            beam = _unglue(
                beam, scorer, scoring.starts_word(scorer, tl.where(is_best, token, blank))
            )
    return beam, best


@jit
def _stay(
    beam: BeamSlots, blank_log_prob: tl.tensor, last_log_prob: tl.tensor, now: tl.tensor
) -> BeamSlots:
    """The same prefixes, one frame on. A last token lasts for as long as it beats the blank."""
    latest = beam.latest
    lasts = (latest.end == now) & (last_log_prob > blank_log_prob)
    end = tl.where(lasts, now + 1, latest.end)
    peak = tl.where(lasts, tl.maximum(latest.peak, last_log_prob), latest.peak)
    blank, repeat = beam.scores.total + blank_log_prob, beam.scores.repeat + last_log_prob
    return BeamSlots(
        PrefixScores(log_add(blank, repeat), blank, repeat),
        beam.prefix,
        beam.state,
        Emission(latest.token, latest.start, end, peak),
        beam.link,
        beam.glued,
    )


@jit
def _prune(beam: BeamSlots, limits: BeamLimits, kept: tl.tensor) -> tuple[BeamSlots, tl.tensor]:
    best = tl.max(beam.scores.total)
    best = tl.where(best > -float("inf"), best, 0.0)
    return rescored(beam, kept & (beam.scores.total >= best - limits.threshold), -best), best


@jit
def _is_recombined(beam: BeamSlots, limits: BeamLimits) -> tl.tensor:
    """Whether an earlier slot will score alike from now on."""
    state = beam.state
    future = (beam.prefix.tail * scoring.FACTOR + state.lm_state) * scoring.FACTOR + state.node
    future = (future * scoring.FACTOR + state.keyword_state) * scoring.FACTOR
    future += tl.where(limits.keep_texts != 0, state.text, 0)
    return find_first(future, future) < tl.arange(0, future.shape[0])


@jit
def _unglue(beam: BeamSlots, scorer: RowScorer, at_boundary: tl.tensor) -> BeamSlots:
    inside = (beam.state.letters > 0) & ~scoring.starts_word(
        scorer, tl.maximum(beam.latest.token, 0)
    )
    glued = inside & ((beam.glued != 0) | at_boundary)
    penalty = tl.where(glued, scoring.glue_penalty(scorer, beam.state), 0.0)
    scores = PrefixScores(*[score + penalty for score in beam.scores])
    glued = (glued & (penalty == 0)).to(tl.int32)
    return BeamSlots(scores, beam.prefix, beam.state, beam.latest, beam.link, glued)
