"""The tokens that may extend one hypothesis: rule 3.

Few of a large vocabulary's tokens are eligible. So they are listed first, and fusion then scores
that list, a token in each lane.
"""

import triton.language as tl

from antiphon_kernels.fusion.gpu.scoring import (
    DeviceFusionState,
    RowScorer,
    score_tokens,
    state_from_either,
)
from antiphon_kernels.gpu import top_k
from antiphon_kernels.gpu.triton_tools import jit
from antiphon_kernels.transducer.backend import WORD_START_SHARE
from antiphon_kernels.transducer.gpu.kernels.joint import (
    CHUNK,
    Joint,
    Labels,
    load_logits,
    log_probs_of,
)
from antiphon_kernels.transducer.gpu.kernels.state import Candidates

LANES = tl.constexpr(256)  # tokens that are scored at once
_WORD_START_SHARE = tl.constexpr(WORD_START_SHARE)


@jit
def list_eligible(
    joint: Joint,
    logits: tl.tensor,
    labels: Labels,
    reach: tl.tensor,
    letters: tl.tensor,  # of the unfinished word
    listed: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """Write the eligible tokens, in order. Returns their number, and the likeliest of them."""
    first, count = tl.zeros([], tl.int32), tl.zeros([], tl.int32)
    likeliest = tl.full([], top_k.LEAST_KEY, tl.int64)
    while first < joint.labels:
        tokens = first + tl.arange(0, CHUNK)
        inside = tokens < joint.labels
        values = load_logits(logits, tokens, inside)
        spells = tl.load(joint.special + tokens, mask=inside, other=1) == 0
        eligible = (spells | (tokens == labels.best)) & (tokens != joint.blank)
        opens_word = tl.load(joint.opens_word + tokens, mask=inside, other=0) != 0
        share = tl.where(opens_word | (letters == 0), _WORD_START_SHARE, 1.0)
        eligible &= values - labels.top >= -reach * share
        ones = eligible.to(tl.int32)
        tl.store(listed + count + tl.cumsum(ones, 0) - 1, tokens, mask=eligible)
        keys = tl.where(eligible, top_k.key_of(values, tokens), top_k.LEAST_KEY)
        likeliest = tl.maximum(likeliest, tl.max(keys))
        count += tl.sum(ones)
        first += CHUNK
    tl.debug_barrier()  # the list is read by other threads than those that wrote it
    return count, top_k.precedence_of(likeliest)


@jit
def choose_candidates(
    scorer: RowScorer,
    state: DeviceFusionState,
    logits: tl.tensor,
    labels: Labels,
    listed: tl.tensor,
    count: tl.tensor,  # of the listed tokens, and so of the results that mean anything
    favourite: tl.tensor,  # a token that comes first whatever it gains, or -1
    size: tl.constexpr,
) -> Candidates:
    """The best `size` of the listed tokens by log-probability plus gain, best first."""
    nothing = tl.zeros([size], tl.int32)
    no_scores = nothing.to(tl.float32)
    keys = top_k.LEAST_KEY + tl.arange(0, size).to(tl.int64)
    states = DeviceFusionState(*[field + nothing for field in state])
    best = Candidates(nothing, no_scores, no_scores, states)
    first = tl.zeros([], tl.int32)
    while first < count:
        places = first + tl.arange(0, LANES)
        wanted = places < count
        tokens = tl.load(listed + places, mask=wanted, other=0)
        log_probs = log_probs_of(logits, labels, tokens)
        gains, after = score_tokens(scorer, state, tokens, wanted)
        fused = tl.where(tokens == favourite, float("inf"), log_probs + gains)
        offered = top_k.best_keys(
            top_k.key_of(tl.where(wanted, fused, -float("inf")), places), size
        )
        scored = Candidates(tokens, log_probs, gains, after)
        chosen = gather_candidates(scored, top_k.precedence_of(offered) - first)
        source = top_k.best_of_both(keys, offered)
        keys = top_k.from_either(keys, offered, source)
        best = Candidates(
            top_k.from_either(best.token, chosen.token, source),
            top_k.from_either(best.log_prob, chosen.log_prob, source),
            top_k.from_either(best.gain, chosen.gain, source),
            state_from_either(best.state, chosen.state, source),
        )
        first += LANES
    return best


@jit
def gather_candidates(candidates: Candidates, lanes: tl.tensor) -> Candidates:
    return Candidates(
        tl.gather(candidates.token, lanes, 0),
        tl.gather(candidates.log_prob, lanes, 0),
        tl.gather(candidates.gain, lanes, 0),
        DeviceFusionState(*[tl.gather(field, lanes, 0) for field in candidates.state]),
    )
