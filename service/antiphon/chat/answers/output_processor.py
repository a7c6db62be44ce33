"""Turns an engine's tokens into the deltas of one answer."""

from typing import NamedTuple

from antiphon.chat.engines.interface import EngineOutput, Logprobs
from antiphon.chat.parsing.detokenizer import Detokenizer
from antiphon.chat.parsing.output_parser import OutputParser, ParsedText
from antiphon.chat.parsing.reasoning import Phase, ReasoningParser
from antiphon.chat.parsing.stop_strings import StopStringMatcher
from antiphon.chat.prompts.builder import Prompt
from antiphon.chat.tokenizer import Tokenizer
from antiphon.chat.tools.calls import merge_deltas
from antiphon.chat.types import (
    ChatDelta,
    FinishReason,
    Generation,
    Grammar,
    TokenLogprob,
    ToolCallDelta,
    Usage,
)

# OpenAI's figure for a token that is all but impossible. JSON has no minus infinity.
LOWEST_LOGPROB = -9999.0


class GenerationSpan(NamedTuple):
    """A stretch of an answer that one request to the engine writes."""

    schema: Grammar | None = None
    until: tuple[str, ...] = ()  # markers that end the span, and are left out


class OutputProcessor:
    """Tokens become text, which ends at the template's stops and is split into reasoning, content
    and calls. The caller's stops apply to the content alone.

    Each token is taken by itself, so the result is the same however an engine groups them.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        prompt: Prompt,
        asked: Generation,
        parser: OutputParser,
        index: int = 0,
    ) -> None:
        self._tokenizer = tokenizer
        self._prompt = prompt
        self._asked = asked
        self._index = index
        phase = Phase.THINKING if prompt.opens_thinking else Phase.UNDECIDED
        self._reasoning_parser = ReasoningParser(Phase.ANSWERING if prompt.raw else phase)
        self._caller_stop = StopStringMatcher(
            asked.stop, keep_stop=asked.include_stop_str_in_output
        )
        self.parser = parser
        self.written = ""  # all the text so far, markers included
        self.tokens = 0
        self.prompt_tokens = len(prompt.ids)
        self.cached_tokens = 0
        self.truncated = False  # for want of tokens
        self._called = False
        # What the next delta will carry.
        self._reasoning = ""
        self._content = ""
        self._calls: list[ToolCallDelta] = []
        self._logprobs: list[TokenLogprob] = []
        self.begin(GenerationSpan())

    @property
    def finished(self) -> bool:
        """Whether no further span may follow."""
        stopped = self._turn_end.stopped or self._caller_stop.stopped
        return stopped or self.truncated or self.parser.done

    @property
    def at_callers_stop(self) -> bool:
        return self._caller_stop.stopped

    @property
    def at_marker(self) -> bool:
        """Whether the last span ended at one of its markers."""
        return self._span_end.stopped

    def begin(self, span: GenerationSpan) -> None:
        prompt = self._prompt
        continues = prompt.raw or prompt.begun or bool(self.written or span.schema)
        self._detokenizer = Detokenizer(
            self._tokenizer,
            continues_text=continues,
            markers=prompt.markers,
            skip_special=self._asked.skip_special_tokens,
        )
        self._turn_end = StopStringMatcher(() if span.schema else prompt.stops)
        self._span_end = StopStringMatcher(span.until)

    def feed(self, output: EngineOutput) -> bool:
        """Whether the span has ended."""
        for place, token_id in enumerate(output.token_ids):
            self.tokens += 1
            if output.logprobs:
                self._logprobs.append(self._describe(token_id, output.logprobs[place]))
            text = self._unless_stopped(self._turn_end, self._detokenizer.feed(token_id))
            self.write(self._span_end.feed(text))
            if self.finished or self.at_marker:
                break
        else:
            if not output.finish_reason:
                return False
            self.truncated = output.finish_reason == "length"
            if output.stop_token and self._asked.prompt_logprobs is not None:
                # Harnesses that score a prompt count on one entry after it, whatever the token.
                self._logprobs.append(self._describe(*output.stop_token))
        self.write(self._span_end.feed(self._turn_end.flush()) + self._span_end.flush())
        return True

    def write(self, text: str) -> None:
        """Take text, whether the model wrote it or the generator inserts it."""
        self.written += text
        self._add_split(self._reasoning_parser.feed(text))

    def take(self) -> ChatDelta | None:
        """The next delta, or None while there is nothing new."""
        return self._delta() if self._reasoning or self._content or self._calls else None

    def finish(self) -> ChatDelta:
        self._add_split(self._reasoning_parser.flush())
        self._add(self.parser.flush(truncated=self.truncated))
        self._content += self._caller_stop.flush()
        reason: FinishReason = "tool_calls" if self._called else "stop"
        if self.truncated and not self._caller_stop.stopped:
            reason = "length"
        return self._delta(reason, Usage(self.prompt_tokens, self.tokens, self.cached_tokens))

    def _add_split(self, split: ParsedText) -> None:
        self._reasoning += split.reasoning
        self._add(self.parser.feed(split.content))

    def _add(self, parsed: ParsedText) -> None:
        self._reasoning += parsed.reasoning
        self._content += self._unless_stopped(self._caller_stop, parsed.content)
        if parsed.calls and not self._caller_stop.stopped:
            self._calls += parsed.calls
            self._called = True

    def _unless_stopped(self, stop: StopStringMatcher, text: str) -> str:
        return text if 0 < self.tokens <= self._asked.min_tokens else stop.feed(text)

    def _delta(self, reason: FinishReason | None = None, usage: Usage | None = None) -> ChatDelta:
        delta = ChatDelta(
            self._index,
            self._content,
            self._reasoning,
            tuple(self._logprobs),
            reason,
            usage,
            merge_deltas(self._calls),
        )
        self._reasoning, self._content, self._calls, self._logprobs = "", "", [], []
        return delta

    def _describe(self, token_id: int, step: Logprobs) -> TokenLogprob:
        spell = self._tokenizer.token_bytes
        top = tuple((spell(id_), max(logprob, LOWEST_LOGPROB)) for id_, logprob in step.top)
        return TokenLogprob(spell(token_id), max(step.chosen, LOWEST_LOGPROB), top)
