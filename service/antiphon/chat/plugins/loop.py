"""The loop: the model writes, its calls are run, and it writes again, for a few rounds at most."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import aclosing
from dataclasses import replace

from antiphon.chat.answers.generator import AnswerGenerator, Deltas
from antiphon.chat.parsing.output_parser import OutputParser
from antiphon.chat.plugins.dialects.base import Dialect, FinishedRound, RoundRequest
from antiphon.chat.plugins.dialects.section_parser import Section, SectionParser
from antiphon.chat.plugins.plugin import run_call
from antiphon.chat.tools.calls import join_calls
from antiphon.chat.types import (
    ChatDelta,
    ChatSpec,
    FinishReason,
    PluginStep,
    ToolCall,
    ToolCallDelta,
    Usage,
)
from antiphon.errors import InvalidRequest

MOST_CALLS = 8  # in one round

Prepare = Callable[[RoundRequest, Sequence[int]], Awaitable[list[AnswerGenerator]]]


async def answer_with_plugins(
    dialect: Dialect, spec: ChatSpec, prepare: Prepare, index: int
) -> Deltas:
    """Choice `index`. A call of one of the caller's own tools ends it."""
    joined = _RoundJoiner({tool.name for tool in dialect.request.tools})
    rounds: list[FinishedRound] = []
    reason: FinishReason = "length"
    while next_round := _next_round(dialect, rounds, spec.plugin_rounds, joined.usage):
        try:
            (generator,) = await prepare(next_round, [index])
            async with aclosing(generator.deltas()) as deltas:
                async for delta in deltas:
                    if shown := joined.add(delta):
                        yield shown
        except InvalidRequest as error:
            if not rounds or error.code != "context_length_exceeded":
                raise
            break  # the results have filled the context
        content, calls = joined.end_round()
        if delta.finish_reason == "length":
            break
        ends = generator.answer.at_callers_stop or len(rounds) + 1 == spec.plugin_rounds
        if ends or joined.for_caller or not (calls or _lacks_answer(next_round.parser)):
            reason = "tool_calls" if joined.for_caller else "stop"
            break
        steps = await _run(calls, dialect, spec.plugin_seconds)
        rounds.append(FinishedRound(generator.answer.written, content, calls, steps))
        if steps:
            yield ChatDelta(index, plugin_steps=steps)
    yield ChatDelta(index, finish_reason=reason, usage=joined.usage)


def _lacks_answer(parser: OutputParser | None) -> bool:
    """MOSS pauses after its commands even if there are none, and ReAct may only think."""
    return isinstance(parser, SectionParser) and parser.section is not Section.ANSWER


def _next_round(
    dialect: Dialect, rounds: list[FinishedRound], most: int, used: Usage
) -> RoundRequest | None:
    """The rounds share `max_tokens`. None if it is spent."""
    next_round = dialect.next_round(rounds, last=len(rounds) + 1 == most)
    asked = next_round.request.generation
    if asked.max_tokens is None:
        return next_round
    left = replace(asked, max_tokens=asked.max_tokens - used.completion_tokens)
    if not left.max_tokens:
        return None
    return replace(next_round, request=replace(next_round.request, generation=left))


async def _run(calls: list[ToolCall], dialect: Dialect, seconds: float) -> tuple[PluginStep, ...]:
    steps = await asyncio.gather(
        *(run_call(call, dialect.plugins, seconds) for call in calls[:MOST_CALLS])
    )
    refusal = f"Error: only {MOST_CALLS} calls are run at a time"
    return (*steps, *(PluginStep(c.name, c.arguments, refusal, True) for c in calls[MOST_CALLS:]))


class _RoundJoiner:
    """Makes one answer of the rounds' deltas, keeping back the calls that are for plugins."""

    def __init__(self, callers_tools: Collection[str]) -> None:
        self._callers_tools = callers_tools
        self.usage = Usage(0, 0)
        self.for_caller: dict[int, int] = {}  # a call's index in its round, and for the caller
        self._for_plugins: list[ToolCallDelta] = []
        self._content, self._reasoning = _Paragraphs(), _Paragraphs()

    def add(self, delta: ChatDelta) -> ChatDelta | None:
        """What the caller is to see of it."""
        if used := delta.usage:
            self.usage = Usage(
                self.usage.prompt_tokens + used.prompt_tokens,
                self.usage.completion_tokens + used.completion_tokens,
                self.usage.cached_tokens + used.cached_tokens,
            )
        passed = []
        for call in delta.tool_calls:
            if call.name in self._callers_tools:
                self.for_caller[call.index] = len(self.for_caller)
            if call.index in self.for_caller:
                passed.append(replace(call, index=self.for_caller[call.index]))
            else:
                self._for_plugins.append(call)
        shown = ChatDelta(
            delta.index,
            self._content.add(delta.content),
            self._reasoning.add(delta.reasoning),
            delta.logprobs,
            tool_calls=tuple(passed),
        )
        return shown if shown != ChatDelta(delta.index) else None

    def end_round(self) -> tuple[str, list[ToolCall]]:
        """The round's content, and its calls of plugins."""
        calls, self._for_plugins = join_calls(self._for_plugins), []
        self._reasoning.end()
        return self._content.end(), calls


class _Paragraphs:
    """Puts a blank line between the texts of two rounds."""

    def __init__(self) -> None:
        self._text = ""
        self._gap = ""

    def add(self, piece: str) -> str:
        gap = self._gap if piece and not self._text else ""
        self._text += piece
        return gap + piece

    def end(self) -> str:
        text, self._text = self._text, ""
        self._gap = "\n\n" if text else self._gap
        return text
