"""Summing the hypotheses that are alignments of one prefix: rule 6."""

from typing import NamedTuple

import triton.language as tl

from antiphon_kernels.gpu.top_k import LEAST_KEY, key_of, precedence_of
from antiphon_kernels.gpu.triton_tools import Array, jit

_NOWHERE = tl.constexpr(1 << 30)


class Members(NamedTuple):
    index: Array
    identity: Array  # those that share it are merged
    present: Array
    score: Array  # in fp32, less the best; 0 if it is not present


class Groups(NamedTuple):
    """What each member has learned of those with its identity, itself included."""

    first: Array  # the least index
    best: Array  # the greatest key
    weight: Array  # the sum of their probabilities over its own; true only for the best


@jit
def no_groups(size: tl.constexpr) -> Groups:
    return Groups(
        tl.full([size], _NOWHERE, tl.int32),
        tl.full([size], LEAST_KEY, tl.int64),
        tl.zeros([size], tl.float32),
    )


@jit
def meet(groups: Groups, members: Members, others: Members) -> Groups:
    """Compare all members with some of them."""
    same = (others.identity[:, None] == members.identity[None, :]) & others.present[:, None]
    keys = key_of(others.score, others.index)
    ratios = tl.exp(tl.minimum(others.score[:, None] - members.score[None, :], 0.0))
    return Groups(
        tl.minimum(groups.first, tl.min(tl.where(same, others.index[:, None], _NOWHERE), axis=0)),
        tl.maximum(groups.best, tl.max(tl.where(same, keys[:, None], LEAST_KEY), axis=0)),
        groups.weight + tl.sum(tl.where(same, ratios, 0.0), axis=0),
    )


@jit
def merged_scores(groups: Groups, members: Members, scores: tl.tensor) -> tl.tensor:
    """Each group's sum, in the lane of its best. All other lanes get minus infinity."""
    leads = members.present & (precedence_of(groups.best) == members.index)
    return tl.where(leads, scores + tl.log(tl.where(leads, groups.weight, 1.0)), -float("inf"))
