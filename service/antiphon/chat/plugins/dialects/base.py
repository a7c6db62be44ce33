"""What the loop needs from a dialect: how to ask for each round of an answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from antiphon.chat.parsing.output_parser import OutputParser
from antiphon.chat.plugins.plugin import Plugin
from antiphon.chat.prompts.builder import NO_EXTRAS, PromptBuilder, PromptExtras
from antiphon.chat.types import ChatRequest, Message, PluginStep, ToolCall

LAST_ROUND = "No more tools can be used. Give your final answer now, from what you have."


@dataclass(frozen=True)
class RoundRequest:
    """One stretch of writing by the model."""

    request: ChatRequest
    extras: PromptExtras = NO_EXTRAS
    parser: OutputParser | None = None  # in place of the one for the request's tools


@dataclass(frozen=True)
class FinishedRound:
    written: str  # as the model wrote it
    content: str
    calls: Sequence[ToolCall]
    steps: Sequence[PluginStep]  # one for each call


@dataclass(frozen=True)
class Dialect:
    request: ChatRequest
    plugins: Mapping[str, Plugin]
    builder: PromptBuilder

    def next_round(self, rounds: Sequence[FinishedRound], *, last: bool) -> RoundRequest:
        """What to ask after these `rounds`. The `last` must bring the answer."""
        raise NotImplementedError

    def split_system(self) -> tuple[str, tuple[Message, ...]]:
        """The system prompt, the request's or else the model's, and the other messages."""
        messages = self.request.messages
        if messages[0].role == "system":
            return messages[0].content, messages[1:]
        return self.builder.renderer.system_prompt, messages
