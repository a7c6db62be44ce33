"""Reading log-probabilities, and choosing every frame's candidate tokens in parallel."""

from typing import NamedTuple

import triton.language as tl

from antiphon_kernels.fusion.gpu.scoring import DeviceRows
from antiphon_kernels.gpu.triton_tools import Array, jit, jit_for_any

UNUSABLE = tl.constexpr(-1)


class CtcRows(NamedTuple):
    """Each row's length and settings, [batch]."""

    length: Array
    token_threshold: Array
    beam_threshold: Array
    fusion: DeviceRows


class Candidates(NamedTuple):
    """The tokens that may extend a prefix in each frame, best first."""

    count: Array  # [batch, frames]; UNUSABLE if the frame's best score is not finite
    tokens: Array  # [batch, max_tokens, frames]
    log_probs: Array  # [batch, max_tokens, frames]


@jit
def load_frames(
    log_probs: tl.tensor,  # [frames, vocab]
    frames: tl.tensor,
    length: tl.tensor,
    vocab: tl.constexpr,
    lanes: tl.constexpr,
) -> tl.tensor:
    """Some frames as [frames, lanes] in fp32, padded with -inf. NaN becomes +inf."""
    tokens = tl.arange(0, lanes)[None, :]
    inside = (frames[:, None] < length) & (tokens < vocab)
    at = log_probs + frames[:, None].to(tl.int64) * vocab + tokens
    block = tl.load(at, mask=inside, other=0.0).to(tl.float32)
    return tl.where(inside, tl.where(block == block, block, float("inf")), -float("inf"))


@jit_for_any("frames", "max_tokens")
def candidates_kernel(
    log_probs: tl.tensor,  # [batch, frames, vocab]
    rows: CtcRows,
    candidates: Candidates,
    frames: tl.tensor,
    max_tokens: tl.tensor,
    vocab: tl.constexpr,
    blank: tl.constexpr,
    lanes: tl.constexpr,  # at least `vocab`
    chunk: tl.constexpr,  # frames for each program
) -> None:
    row = tl.program_id(0).to(tl.int64)
    mine = tl.program_id(1) * chunk + tl.arange(0, chunk)
    tokens = tl.arange(0, lanes)[None, :]
    length = tl.load(rows.length + row)
    block = load_frames(log_probs + row * frames * vocab, mine, length, vocab, lanes)
    best = tl.max(block, axis=1)
    usable = tl.abs(best) < float("inf")
    floor = tl.where(usable, best, 0.0) - tl.load(rows.token_threshold + row)
    eligible = usable[:, None] & (tokens != blank) & (block >= floor[:, None])
    block = tl.where(eligible, block, -float("inf"))

    count = tl.minimum(tl.sum((block > -float("inf")).to(tl.int32), axis=1), max_tokens)
    inside = mine < length
    tl.store(candidates.count + row * frames + mine, tl.where(usable, count, UNUSABLE), mask=inside)
    rank, most = tl.zeros([], tl.int32), tl.max(count)
    while rank < most:
        log_prob, token = tl.max(block, axis=1, return_indices=True)
        at = (row * max_tokens + rank) * frames + mine
        tl.store(candidates.tokens + at, token, mask=inside)
        tl.store(candidates.log_probs + at, log_prob, mask=inside)
        block = tl.where(tokens == token[:, None], -float("inf"), block)
        rank += 1
