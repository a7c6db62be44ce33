"""Greedy decoding with fusion in one launch.

One program decodes one row, with a lane for each token. It takes the argmax of many frames at
once and visits only those that are not blank. Lanes exchange nothing through global memory.
"""

from typing import NamedTuple

import triton.language as tl

from antiphon_kernels.ctc.gpu.kernels.candidates import CtcRows, load_frames
from antiphon_kernels.decoding.gpu.backpointers import Emission, store_emission
from antiphon_kernels.fusion.gpu import scoring
from antiphon_kernels.fusion.gpu.scoring import DeviceTables, RowScorer
from antiphon_kernels.gpu.triton_tools import Array, any_of, jit, jit_for_any
from antiphon_kernels.lm.gpu.triton_lookup import find_arcs, load_state


class GreedyOutputs(NamedTuple):
    emissions: Array  # [batch, frames] of EMISSION
    count: Array  # [batch], of emissions
    score: Array  # [batch]
    unusable: Array  # [batch], the first frame whose best score is not finite, else `frames`


class _GreedyState(NamedTuple):
    lm_state: Array
    letters: Array
    keyword_state: Array


@jit_for_any("frames")
def greedy_kernel(
    log_probs: tl.tensor,  # [batch, frames, vocab]
    tables: DeviceTables,
    rows: CtcRows,
    outputs: GreedyOutputs,
    frames: tl.tensor,
    vocab: tl.constexpr,
    blank: tl.constexpr,
    lanes: tl.constexpr,  # at least `vocab`
    chunk: tl.constexpr,  # frames whose argmax is taken at once
) -> None:
    row = tl.program_id(0).to(tl.int64)
    log_probs += row * frames * vocab
    scorer, length = scoring.load_scorer(tables, rows.fusion, row), tl.load(rows.length + row)
    tokens, offsets = tl.arange(0, lanes), tl.arange(0, chunk)
    zero = tl.zeros([], tl.int32)

    state = _GreedyState(tl.load(tables.header + 1), zero, tl.load(rows.fusion.keyword_start + row))
    latest = Emission(zero + blank, zero, zero, zero.to(tl.float32))
    score, count, unusable, first = zero.to(tl.float32), zero, frames, zero
    while first < length:
        block = load_frames(log_probs, first + offsets, length, vocab, lanes)
        best_scores, best = tl.max(block, axis=1, return_indices=True)
        live = first + offsets < length
        usable = tl.abs(best_scores) < float("inf")
        unusable = tl.minimum(unusable, tl.min(tl.where(live & ~usable, first + offsets, frames)))
        spoken = live & usable & (best != blank)

        offset = tl.min(tl.where(spoken, offsets, chunk))
        while offset < chunk:
            frame = first + offset
            scores = log_probs + frame.to(tl.int64) * vocab
            last = tl.where(latest.end == frame, latest.token, blank)
            if _pick(best, offsets == offset) == last:
                log_prob = tl.load(scores + last).to(tl.float32)
                score += log_prob
                latest = Emission(last, latest.start, frame + 1, tl.maximum(latest.peak, log_prob))
            else:
                allowed = (tokens < vocab) & (tokens != blank) & (tokens != last)
                acoustic = tl.load(scores + tokens, mask=allowed, other=0.0).to(tl.float32)
                token, fused, state = _choose(scorer, state, tokens, acoustic, allowed)
                score += fused
                count += 1
                latest = Emission(token, frame, frame + 1, tl.load(scores + token).to(tl.float32))
            store_emission(outputs.emissions, row * frames + count - 1, latest, True)
            offset = tl.min(tl.where(spoken & (offsets > offset), offsets, chunk))
        first += chunk

    tl.store(outputs.score + row, score + _finish(scorer, state))
    tl.store(outputs.count + row, count)
    tl.store(outputs.unusable + row, unusable)


@jit
def _choose(
    scorer: RowScorer,
    state: _GreedyState,
    tokens: tl.tensor,
    acoustic: tl.tensor,
    allowed: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, _GreedyState]:
    """The allowed token with the best fused score, that score, and the state after it."""
    lm_state, letters, keyword_state = state.lm_state, state.letters, state.keyword_state
    spells = scorer.has_keywords | (scorer.word_bonus != 0)  # or else words do not matter
    gains = tl.zeros_like(acoustic)
    all_letters = letters + tl.zeros_like(tokens)
    keyword_states = keyword_state + tl.zeros_like(tokens)
    column = tl.where(spells, 0, scorer.symbols_width)
    while column < scorer.symbols_width - 1:
        at = scorer.tables.symbols + tokens * scorer.symbols_width + column
        symbol_gains, all_letters, keyword_states = scoring.spell_without_lm(
            scorer, all_letters, keyword_states, tl.load(at, mask=allowed, other=scoring.PADDING)
        )
        gains += symbol_gains
        column += 1

    if scorer.unit == scoring.TOKEN_LM:
        fused, lm_states = _add_token_lm(scorer, lm_state, tokens, acoustic, gains, allowed)
    else:
        fused = tl.where(allowed, acoustic + gains, -float("inf"))
        lm_states = tl.zeros_like(tokens)
    best = tl.max(fused)
    token = tl.min(tl.where(allowed & ~(fused < best), tokens, tokens.shape[0]))
    if spells:
        letters = _pick(all_letters, tokens == token)
        keyword_state = _pick(keyword_states, tokens == token)
    return token, best, _GreedyState(_pick(lm_states, tokens == token), letters, keyword_state)


@jit
def _add_token_lm(
    scorer: RowScorer,
    state: tl.tensor,
    tokens: tl.tensor,
    acoustic: tl.tensor,
    gains: tl.tensor,
    searching: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """Fused scores and next states. A token that cannot win is given up, with minus infinity.

    So the walk down the back-off states usually ends at the first that has the best token.
    """
    lm = scorer.tables.lm
    fused = tl.full(tokens.shape, -float("inf"), tl.float32)
    targets = tl.zeros_like(tokens)
    passed = tl.zeros([], tl.float32)
    more = state >= 0
    while more:
        first, count, backoff, backoff_weight = load_state(lm, state)
        count = tl.where(state == 0, 1, count)
        starts = tl.where(state == 0, tokens, first)
        found, weight, target = find_arcs(
            lm, tokens, starts, tl.where(searching, count, 0), count, 2
        )
        fused = tl.where(found, acoustic + (scorer.lm_weight * (passed + weight) + gains), fused)
        targets = tl.where(found, target, targets)
        passed += backoff_weight
        at_most = acoustic + (scorer.lm_weight * (passed + lm.ceiling) + gains)
        searching = searching & ~found & (at_most >= tl.max(fused))
        more = (state != 0) & any_of(searching)
        state = backoff
    return fused, targets


@jit
def _finish(scorer: RowScorer, state: _GreedyState) -> tl.tensor:
    """The last word closes, and an unfinished keyword refunds."""
    lane = tl.zeros([1], tl.int32)
    gain, _letters, keyword_state = scoring.spell_without_lm(
        scorer, lane + state.letters, lane + state.keyword_state, lane + scoring.BOUNDARY
    )
    return tl.sum(gain - scoring.pending_boost(scorer, keyword_state))


@jit
def _pick(values: tl.tensor, chosen: tl.tensor) -> tl.tensor:
    """The value of the one chosen lane."""
    return tl.sum(tl.where(chosen, values, 0))
