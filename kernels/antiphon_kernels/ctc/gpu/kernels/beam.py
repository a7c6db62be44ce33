"""Prefix beam search, by the five rules of `reference.beam`, with the frame loop in one launch.

One program searches one row, with a lane for each slot of the beam, which stays in registers. A
launch takes a beam and leaves one, so a row can be searched in pieces.
"""

from typing import NamedTuple

import triton.language as tl

from antiphon_kernels.ctc.gpu.kernels.beam_expansion import (
    BeamLimits,
    FrameCandidates,
    best_successors,
)
from antiphon_kernels.ctc.gpu.kernels.beam_state import (
    BeamSlots,
    PrefixScores,
    load_beam,
    log_add,
    rescored,
    store_beam,
)
from antiphon_kernels.ctc.gpu.kernels.candidates import UNUSABLE, Candidates, CtcRows
from antiphon_kernels.decoding.gpu.backpointers import (
    EMISSION_WORDS,
    Backpointers,
    Emission,
    row_of,
    store_emission,
    trace_back,
)
from antiphon_kernels.decoding.gpu.duplicates import is_recombined, rank_texts
from antiphon_kernels.fusion.gpu import scoring
from antiphon_kernels.fusion.gpu.scoring import DeviceTables, RowScorer, load_scorer, score_end
from antiphon_kernels.gpu.triton_tools import Array, jit, jit_for_any


class BeamInputs(NamedTuple):
    beam: BeamSlots  # [batch, slots]
    first_frame: Array  # [1], how many frames came before this piece
    beam_size: Array  # [1]
    keep_texts: Array  # [1], whether an n-best list is wanted


class BeamOutputs(NamedTuple):
    beam: BeamSlots  # [batch, slots]; each link is the slot it began in
    shift: Array  # [batch], what was taken off the scores
    final_score: Array  # [batch, slots], with the gain from ending here
    place: Array  # [batch, slots], see `rank_texts`
    emissions: Array  # [batch, places, frames + 1] of EMISSION, the latest first
    count: Array  # [batch, slots], of emissions
    unusable: Array  # [batch], the first frame whose best score is not finite, else `frames`


@jit_for_any("frames", "max_tokens", "places")
def beam_kernel(
    log_probs: tl.tensor,  # [batch, frames, vocab]
    tables: DeviceTables,
    rows: CtcRows,
    candidates: Candidates,
    records: Backpointers,
    inputs: BeamInputs,
    outputs: BeamOutputs,
    frames: tl.tensor,
    max_tokens: tl.tensor,
    places: tl.tensor,
    vocab: tl.constexpr,
    blank: tl.constexpr,
    size: tl.constexpr,  # slots
) -> None:
    row = tl.program_id(0).to(tl.int64)
    slots = tl.arange(0, size)
    here = row * size + slots
    scorer, length = load_scorer(tables, rows.fusion, row), tl.load(rows.length + row)
    limits = BeamLimits(
        tl.load(inputs.beam_size), tl.load(rows.beam_threshold + row), tl.load(inputs.keep_texts)
    )
    log_probs += row * frames * vocab
    candidates = Candidates(
        candidates.count + row * frames,
        candidates.tokens + row * max_tokens * frames,
        candidates.log_probs + row * max_tokens * frames,
    )
    records = row_of(records, row, frames * size)

    beam = load_beam(inputs.beam, here, -1 - slots)
    first_frame = tl.load(inputs.first_frame)
    at, unusable, shift = tl.zeros([], tl.int32), frames, tl.zeros([], tl.float64)
    while at < length:
        count = tl.load(candidates.count + at)
        if count == UNUSABLE:
            unusable = at
            length = at
        else:
            tokens, token_log_probs = candidates.tokens + at, candidates.log_probs + at
            frame = FrameCandidates(
                first_frame + at, at * size, count, tokens, token_log_probs, frames
            )
            scores = log_probs + at * vocab
            beam, best = _beam_step(beam, scorer, limits, records, frame, scores, blank)
            shift += best.to(tl.float64)
            at += 1

    final_score = beam.scores.total + score_end(
        scorer, beam.state, beam.scores.total > -float("inf")
    )
    place, _repeats = rank_texts(final_score, beam.state.text)
    trails = outputs.emissions + (row * places + place) * (frames + 1) * EMISSION_WORDS
    count, origin = trace_back(records, beam.latest, beam.link, trails, place < places)
    store_beam(outputs.beam, here, beam, origin)
    tl.store(outputs.shift + row, shift)
    tl.store(outputs.final_score + here, final_score)
    tl.store(outputs.place + here, place)
    tl.store(outputs.count + here, count)
    tl.store(outputs.unusable + row, unusable)


@jit
def _beam_step(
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
        recombined = is_recombined(beam.prefix.tail, beam.state, limits.keep_texts)
        beam, best = _prune(beam, limits, (slots < limits.beam_size) & ~recombined)
        if scorer.unit == scoring.WORD_LM:
            token, log_prob = tl.load(frame.tokens), tl.load(frame.log_probs)
            is_best = (log_prob > blank_log_prob) | ((log_prob == blank_log_prob) & (token < blank))
            beam = _penalize_glued_word(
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
def _penalize_glued_word(beam: BeamSlots, scorer: RowScorer, at_boundary: tl.tensor) -> BeamSlots:
    inside = (beam.state.letters > 0) & ~scoring.starts_word(
        scorer, tl.maximum(beam.latest.token, 0)
    )
    glued = inside & ((beam.glued != 0) | at_boundary)
    penalty = tl.where(glued, scoring.glue_penalty(scorer, beam.state), 0.0)
    scores = PrefixScores(*[score + penalty for score in beam.scores])
    glued = (glued & (penalty == 0)).to(tl.int32)
    return BeamSlots(scores, beam.prefix, beam.state, beam.latest, beam.link, glued)
