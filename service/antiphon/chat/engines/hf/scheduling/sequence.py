"""One request inside the engine: its tokens so far, and what choosing the next one takes."""

from __future__ import annotations

import math
import random
from array import array
from collections.abc import Iterable
from typing import Any, NamedTuple

from antiphon.chat.engines.hf.structured_output import GrammarMatcher
from antiphon.chat.engines.interface import EngineOutput, EngineRequest, Logprobs
from antiphon.chat.types import FinishReason
from antiphon.errors import AntiphonError, InvalidRequest
from antiphon.system.callers import caller_id, job_id


class SamplingInputs(NamedTuple):
    """All that decides one token, besides the logits. Whichever rank has those can make it."""

    temperature: float
    top_p: float
    top_k: int
    uniform: float  # in [0, 1), from the request's own generator
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    history: array[int]  # prompt and answer; empty if no penalty is on
    prompt_length: int
    logit_bias: list[tuple[int, float]]
    logprobs: int | None
    allowed: array[int]  # a bit for each token id; empty if all are allowed
    min_p: float = 0.0


class SampledToken(NamedTuple):
    token: int | None  # None if the logits were not numbers
    logprob: float = 0.0
    top: tuple[tuple[int, float], ...] = ()
    rank: int | None = None  # of a prompt's token


class Sequence:
    def __init__(
        self,
        request: EngineRequest,
        context_length: int,
        constraint: GrammarMatcher | None = None,
        images: Any = None,
    ) -> None:
        """`images` is for the core: the decoder takes a row from it for each negative token."""
        self.images = images
        self.caller, self.job = caller_id.get(), job_id.get()
        self._constraint = constraint
        self.sampling = request.sampling
        self.adapter = request.adapter
        self.tokens = array("i", request.prompt_ids)
        self.prompt_length = len(self.tokens)
        self.max_length = min(self.prompt_length + self.sampling.max_tokens, context_length)
        self.cached_tokens = 0
        # How many of its positions predict a token of the prompt whose logprob is wanted.
        self.to_score = 0 if self.sampling.prompt_logprobs is None else self.prompt_length - 1
        self._scores: list[Logprobs] = []  # that have not gone out yet
        self.ended = False  # any thread may set it, to abort
        self.pause_at = self.max_length  # a length, which its reader moves on
        seed = self.sampling.seed
        self._random = random.Random(None if seed is None else str(seed))  # an int loses its sign

    @property
    def is_paused(self) -> bool:
        return len(self.tokens) >= self.pause_at and not self.ended

    def next_sampling(self) -> SamplingInputs:
        """Call once for each token, so that a seed's answer depends on nothing else."""
        s = self.sampling
        penalised = s.repetition_penalty != 1 or s.presence_penalty or s.frequency_penalty
        history = self.tokens[:] if penalised else array("i")
        if self.images is not None:
            history = array("i", (token for token in history if token >= 0))
        answered = len(self.tokens) - self.prompt_length
        banned = dict.fromkeys(s.stop_ids if answered < s.min_tokens else (), -math.inf)
        return SamplingInputs(
            s.temperature,
            s.top_p,
            s.top_k,
            self._random.random(),
            s.repetition_penalty,
            s.presence_penalty,
            s.frequency_penalty,
            history,
            max(0, len(history) - answered),
            list((s.logit_bias | banned).items()),
            s.logprobs,
            self._constraint.allowed() if self._constraint else array("i"),
            s.min_p,
        )

    def add_scores(self, scored: Iterable[SampledToken]) -> None:
        """The next tokens of the prompt. They go out with the first of the answer."""
        self._scores += (Logprobs(each.logprob, each.top, each.rank) for each in scored)

    def accept(self, new: SampledToken) -> EngineOutput | AntiphonError:
        """Take the next token, and say what to tell the caller."""
        if self._constraint and (cause := self._constraint.error):
            self.ended = True
            return InvalidRequest(f"The schema or grammar is too complex to enforce: {cause}")
        if new.token is None:
            self.ended = True
            return AntiphonError(
                "the model's logits are not finite: its weights or adapter are damaged, "
                "or it overflows in float16 and needs dtype bfloat16"
            )
        logprobs = () if self.sampling.logprobs is None else (Logprobs(new.logprob, new.top),)
        about_prompt = self.cached_tokens, self.prompt_length, tuple(self._scores)
        self._scores.clear()
        if new.token in self.sampling.stop_ids:
            self.ended = True
            stop_token = (new.token, logprobs[0]) if logprobs else None
            return EngineOutput((), (), "stop", *about_prompt, stop_token)
        self.tokens.append(new.token)
        reason: FinishReason | None = None
        if self._constraint:
            self._constraint.take(new.token)
        if self._constraint and self._constraint.complete and not self._constraint.error:
            self.ended, reason = True, "stop"
        elif len(self.tokens) >= self.max_length:
            self.ended, reason = True, "length"
        return EngineOutput((new.token,), logprobs, reason, *about_prompt)
