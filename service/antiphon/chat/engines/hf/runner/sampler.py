"""From logits to tokens. Each row's result depends on its own logits and `SamplingInputs` alone."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from antiphon.chat.engines.hf.scheduling.sequence import SampledToken, SamplingInputs

GREEDY_BELOW = 1e-5  # a lower temperature would overflow, and picks the same token anyway
_LARGEST = 1e30  # keeps extreme settings, and the scores that they give, finite in float32


def sample(logits: Tensor, inputs: list[SamplingInputs]) -> list[SampledToken]:
    """One token for each row of `logits`: [rows, vocab]."""
    logits = logits.float()
    scores = _masked(_adjusted(logits, inputs), inputs)
    tokens = _argmax(scores)
    if rows := [row for row, each in enumerate(inputs) if each.temperature >= GREEDY_BELOW]:
        tokens[rows] = _sample_rows(scores[rows], [inputs[row] for row in rows])
    chosen = torch.where(logits.amax(-1).isfinite(), tokens, -1).tolist()
    sampled_tokens = [SampledToken(token if token >= 0 else None) for token in chosen]

    counts = {row: each.logprobs for row, each in enumerate(inputs) if each.logprobs is not None}
    if rows := list(counts):
        logprobs = logits[rows].log_softmax(-1)
        own = logprobs.gather(1, tokens[rows, None])[:, 0].tolist()
        best = logprobs.topk(min(max(counts.values()), logits.shape[1]))
        for row, logprob, ids, values in zip(
            rows, own, best.indices.tolist(), best.values.tolist(), strict=True
        ):
            top = tuple(zip(ids, values, strict=True))[: counts[row]]
            sampled_tokens[row] = SampledToken(sampled_tokens[row].token, logprob, top)
    return sampled_tokens


def score(logits: Tensor, targets: Sequence[int], top: int) -> list[SampledToken]:
    """How likely each of `targets` is by its row of `logits`: [targets, vocab]."""
    logprobs = logits.float().log_softmax(-1)
    own = logprobs.gather(1, torch.tensor(list(targets), device=logits.device)[:, None])
    ranks = (logprobs > own).sum(-1, dtype=torch.int32) + 1
    best = logprobs.topk(min(top, logits.shape[1]))
    columns = own[:, 0].tolist(), best.indices.tolist(), best.values.tolist(), ranks.tolist()
    return [
        SampledToken(target, logprob, tuple(zip(ids, values, strict=True)), rank)
        for target, logprob, ids, values, rank in zip(targets, *columns, strict=True)
    ]


def _adjusted(logits: Tensor, inputs: list[SamplingInputs]) -> Tensor:
    """`logits` after biases, then penalties, in one gather and one scatter for all rows."""
    places, terms = [], []
    for row, each in enumerate(inputs):
        if each.history or each.logit_bias:
            ids, own_terms = _terms(each)
            places.append(row * logits.shape[1] + ids)
            terms.append(own_terms)
    if not places:
        return logits
    place = torch.from_numpy(np.concatenate(places)).to(logits.device)
    bias, ratio, cost = torch.from_numpy(np.hstack(terms).clip(-_LARGEST, _LARGEST)).to(logits)
    biased = logits.take(place) + bias
    scores = torch.where(biased < 0, biased * ratio, biased / ratio) - cost
    return logits.put(place, scores.clamp(-_LARGEST, _LARGEST))


def _masked(scores: Tensor, inputs: list[SamplingInputs]) -> Tensor:
    """`scores` without the tokens that a row's grammar forbids."""
    rows = [row for row, each in enumerate(inputs) if each.allowed]
    if not rows:
        return scores
    packed = np.stack([np.frombuffer(inputs[row].allowed, np.uint8) for row in rows])
    bits = np.unpackbits(packed, axis=1, count=scores.shape[1], bitorder="little")
    forbidden = torch.from_numpy(bits == 0).to(scores.device)
    masked = scores.clone()  # it may be the logits themselves, whose logprobs are still wanted
    masked[rows] = scores[rows].masked_fill(forbidden, -torch.inf)
    return masked


def _terms(inputs: SamplingInputs) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The ids that `inputs` touches, and [3, ids]: their bias, repetition ratio and other cost."""
    history = np.asarray(inputs.history, np.int64)
    biased = np.array([token for token, _ in inputs.logit_bias], np.int64)
    ids, slot = np.unique(np.concatenate([history, biased]), return_inverse=True)
    bias, ratio = np.zeros(len(ids)), np.ones(len(ids))
    bias[slot[len(history) :]] = [value for _, value in inputs.logit_bias]
    ratio[slot[: len(history)]] = max(inputs.repetition_penalty, 1 / _LARGEST)
    counts = np.bincount(slot[inputs.prompt_length : len(history)], minlength=len(ids))
    cost = inputs.frequency_penalty * counts + inputs.presence_penalty * (counts > 0)
    return ids, np.stack([bias, ratio, cost])


def _sample_rows(scores: Tensor, inputs: list[SamplingInputs]) -> Tensor:
    """Temperature, min-p, top-k and top-p, then the token at `uniform` along the distribution."""
    vocab = scores.shape[1]
    settings = [
        (
            min(s.temperature, _LARGEST),
            s.top_k if 0 < s.top_k < vocab else vocab,
            s.top_p,
            s.uniform,
        )
        for s in inputs
    ]
    columns = torch.tensor(settings, dtype=torch.float64).to(scores.device).T[:, :, None]
    temperature, top_k, top_p, uniform = columns  # each [rows, 1]
    weights = ((scores - scores.amax(-1, keepdim=True)) / temperature.float()).exp()
    if any(floors := [s.min_p for s in inputs]):  # the best token's weight is 1
        weights = weights * (weights >= weights.new_tensor(floors)[:, None])
    if any(k < vocab or p < 1 for _, k, p, _ in settings):
        ranked = _descending(weights)
        mass = ranked.cumsum(-1, dtype=torch.float64)
        last = top_k.long() - 1
        nucleus = torch.searchsorted(mass, top_p * mass.gather(1, last))
        least = ranked.gather(1, torch.where(top_p < 1, nucleus.minimum(last), last))
        weights = weights * (weights >= least)
    mass = weights.cumsum(-1, dtype=torch.float64)
    return torch.searchsorted(mass, uniform * mass[:, -1:], right=True)[:, 0].clamp(max=vocab - 1)


# On a CPU, numpy's vectorised sort and argmax take a small part of torch's time.


def _descending(values: Tensor) -> Tensor:
    if values.is_cpu:
        return torch.from_numpy(-np.sort(-values.numpy()))
    return values.sort(descending=True).values


def _argmax(values: Tensor) -> Tensor:
    return torch.from_numpy(values.numpy().argmax(-1)) if values.is_cpu else values.argmax(-1)
