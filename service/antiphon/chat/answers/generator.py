"""Generates one answer, holding each part of it to its schema."""

import secrets
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace

from antiphon.chat.answers.output_processor import GenerationSpan, OutputProcessor
from antiphon.chat.answers.prompt_report import prompt_deltas
from antiphon.chat.engines.interface import Engine, EngineOutput, EngineRequest, Logprobs
from antiphon.chat.parsing.detokenizer import Detokenizer
from antiphon.chat.parsing.output_parser import OutputParser, PlainTextParser
from antiphon.chat.parsing.reasoning import CLOSE_TAG, OPEN_TAG
from antiphon.chat.prompts.builder import Prompt, PromptBuilder
from antiphon.chat.tools.constraints import OutputConstraints
from antiphon.chat.types import ChatDelta, ChatRequest, Grammar
from antiphon.errors import AntiphonError

Deltas = AsyncGenerator[ChatDelta, None]

_MAX_LOOKAHEAD = 64  # tokens


class AnswerGenerator:
    """An engine enforces a schema only from a request's first token. So an answer with schemas is
    written in spans, each a request whose prompt ends with the answer so far. The prefix cache
    makes that cheap.
    """

    def __init__(
        self,
        engine: Engine,
        asked: ChatRequest,
        request: EngineRequest,
        builder: PromptBuilder,
        prompt: Prompt,
        constraints: OutputConstraints,
        parser: OutputParser,
        index: int,
    ) -> None:
        sampling, can_seed = request.sampling, "seed" not in engine.capabilities.unsupported
        if constraints.schemas and sampling.temperature and sampling.seed is None and can_seed:
            # So that a span begins as the lookahead before it did.
            request = replace(request, sampling=replace(sampling, seed=secrets.randbits(63)))
        self._engine = engine
        self._asked, self._index = asked, index
        self._first = request
        self._builder = builder
        self._prompt = prompt
        self._constraints = constraints
        self._counted: EngineRequest | None = None
        self._scores: tuple[Logprobs, ...] = ()
        self.answer = OutputProcessor(builder.tokenizer, prompt, sampling, parser, index)

    async def deltas(self) -> Deltas:
        asked = self._asked
        reports_prompt = asked.echo or asked.generation.prompt_logprobs is not None
        async with aclosing(self._answer_deltas()) as deltas:
            async for delta in deltas:
                if reports_prompt:  # only now has the engine taken the prompt, and scored it
                    reports_prompt, tokenizer = False, self._builder.tokenizer
                    arguments = asked, self._prompt.ids, self._scores, tokenizer, self._index
                    async for piece in prompt_deltas(*arguments):
                        yield piece
                yield delta

    async def _answer_deltas(self) -> Deltas:
        answer = self.answer
        async with aclosing(self._spans()) as spans:
            async for span in spans:
                request = self._next_request(span.schema)
                if request is None:
                    answer.truncated = True
                    break
                answer.begin(span)
                async with aclosing(self._engine.generate(request)) as outputs:
                    async for output in outputs:
                        self._count_prompt(request, output)
                        if self._asked.prompt_only:
                            answer.truncated = True
                            break
                        if answer.feed(output):
                            break  # this frees the slot now, not when the caller reads on
                        if delta := answer.take():
                            yield delta
                    else:
                        raise AntiphonError("The engine ended an answer without finishing it.")
                if answer.finished:
                    break
        yield answer.finish()

    async def _spans(self) -> AsyncGenerator[GenerationSpan, None]:
        """Each span is chosen once the one before it has been written."""
        constraints, answer = self._constraints, self.answer
        if not constraints.schemas:
            yield GenerationSpan()
            return
        if await self._begin_thinking():
            yield GenerationSpan(until=(CLOSE_TAG,))
            answer.write(f"{CLOSE_TAG}\n\n")
        beginnings = constraints.call_beginnings
        if not (constraints.required or (constraints.names and await self._comes_next(beginnings))):
            if constraints.content_schema:
                answer.parser = PlainTextParser()
                yield GenerationSpan(constraints.content_schema)
                return
            yield GenerationSpan(until=constraints.format.openers)
            if not answer.at_marker:
                return
            answer.write("" if constraints.format.before else constraints.format.openers[0])
        while True:
            answer.write(constraints.format.before)
            yield GenerationSpan(constraints.call_schema)
            answer.write(constraints.format.after)
            if constraints.format.listed or not await self._comes_next(beginnings):
                return
            answer.write("\n")

    async def _begin_thinking(self) -> bool:
        if self._prompt.may_think and await self._comes_next([OPEN_TAG]):
            self.answer.write(OPEN_TAG)
            return True
        return self._prompt.opens_thinking

    async def _comes_next(self, texts: Sequence[str]) -> bool:
        """Whether the model would go on with one of `texts`. What it writes here is not kept."""
        request = self._next_request(None, _MAX_LOOKAHEAD)
        if request is None:
            return False
        wanted, seen = tuple(map(_without_spaces, texts)), ""
        detokenizer = Detokenizer(
            self._builder.tokenizer, continues_text=True, markers=self._prompt.markers
        )
        async with aclosing(self._engine.generate(request)) as outputs:
            async for output in outputs:
                self._count_prompt(request, output)
                seen += _without_spaces("".join(map(detokenizer.feed, output.token_ids)))
                if seen.startswith(wanted) or not any(text.startswith(seen) for text in wanted):
                    break
        return seen.startswith(wanted)

    def _next_request(
        self, grammar: Grammar | None, most: int | None = None
    ) -> EngineRequest | None:
        """None if the answer has had all its tokens, or the context is full."""
        first, answer = self._first, self.answer
        so_far = self._builder.encode_answer(answer.written, self._prompt.markers)
        room = self._engine.capabilities.context_length - answer.prompt_tokens - len(so_far)
        tokens = min(first.sampling.max_tokens - answer.tokens, room, most or room)
        if tokens < 1:
            return None
        sampling = replace(
            first.sampling,
            max_tokens=tokens,
            min_tokens=min(first.sampling.min_tokens, tokens),
            prompt_logprobs=None if self._counted else first.sampling.prompt_logprobs,
        )
        ids = (*first.prompt_ids, *so_far)
        return replace(first, prompt_ids=ids, sampling=sampling, grammar=grammar)

    def _count_prompt(self, request: EngineRequest, output: EngineOutput) -> None:
        """Only the first request scores the caller's prompt, and tells how much was cached."""
        if output.prompt_tokens is not None:
            so_far = len(request.prompt_ids) - len(self._first.prompt_ids)
            self.answer.prompt_tokens = output.prompt_tokens - so_far
        self._counted = self._counted or request
        if self._counted is request:
            self.answer.cached_tokens = max(self.answer.cached_tokens, output.cached_tokens)
            self._scores = self._scores or output.prompt_logprobs


def _without_spaces(text: str) -> str:
    return "".join(text.split())
