"""Penalties and logit bias for LMDeploy's PyTorch engine, as a logits processor.

It has no presence or frequency penalty and no bias, and its repetition penalty skips the prompt.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from antiphon.chat.engines.interface import EngineRequest, Sampling


@dataclass(frozen=True)
class PenaltyProcessor:
    """Keeps no state between steps: with tp, each step gets a fresh copy in another process."""

    sampling: Sampling
    pad_id: int
    pad_in_prompt: bool
    prompt_length: int  # without the tokens that equal `pad_id`

    @classmethod
    def for_request(cls, request: EngineRequest, pad_id: int) -> Self | None:
        """None if the request asks for none of them."""
        sampling, prompt = request.sampling, request.prompt_ids
        shifts = sampling.logit_bias or sampling.presence_penalty or sampling.frequency_penalty
        if not shifts and sampling.repetition_penalty == 1:
            return None
        pads = prompt.count(pad_id)
        return cls(sampling, pad_id, pads > 0, len(prompt) - pads)

    def __call__(self, ids: Tensor, logits: Tensor) -> Tensor:
        """`ids` is [length]: the prompt and the answer so far. `logits` is [vocab].

        As requests join the batch, LMDeploy pads `ids` anywhere, even in the middle. Its padding
        is the BOS token, so a BOS inside the answer goes uncounted.
        """
        sampling = self.sampling
        scores = logits.to(torch.float32, copy=True)
        if bias := sampling.logit_bias:
            scores[ids.new_tensor(list(bias))] += scores.new_tensor(list(bias.values()))

        seen = torch.zeros_like(scores, dtype=torch.bool).index_fill_(0, ids, True)
        seen[self.pad_id] = self.pad_in_prompt
        penalty = sampling.repetition_penalty
        penalised = torch.where(scores < 0, scores * penalty, scores / penalty)
        scores = torch.where(seen, penalised, scores)

        real = ids != self.pad_id
        in_answer = real & (real.cumsum(0) > self.prompt_length)
        counts = torch.zeros_like(scores).index_add_(0, ids, in_answer.float())
        scores -= sampling.frequency_penalty * counts + sampling.presence_penalty * (counts > 0)
        return scores.to(logits.dtype)
