"""What `POST /v1/chat/completions` returns, whole and in chunks."""

from typing import Literal

from pydantic import BaseModel, Field

from antiphon_client.types.chat import ToolCall
from antiphon_client.types.fields import is_none
from antiphon_client.types.generation import FinishReason, PromptLogprobs, Usage


class TopLogprob(BaseModel):
    token: str
    bytes: list[int]
    logprob: float


class TokenLogprob(TopLogprob):
    top_logprobs: list[TopLogprob]


class ChoiceLogprobs(BaseModel):
    content: list[TokenLogprob]


class PluginStep(BaseModel):
    """A call that the service ran for the model."""

    name: str
    arguments: str  # JSON
    result: str
    failed: bool = False


class Heard(BaseModel):
    """The transcript of part number `part` of message number `message`."""

    message: int
    part: int
    text: str
    duration: float
    warnings: list[str] | None = Field(default=None, exclude_if=is_none)


class Answer(BaseModel):
    role: Literal["assistant"] = "assistant"
    content: str | None  # None if there are tool calls and no text
    reasoning_content: str | None = None
    tool_calls: list[ToolCall] | None = Field(default=None, exclude_if=is_none)
    plugin_steps: list[PluginStep] | None = Field(default=None, exclude_if=is_none)


class Choice(BaseModel):
    index: int
    message: Answer
    logprobs: ChoiceLogprobs | None = None
    finish_reason: FinishReason


class ChatCompletion(BaseModel):
    id: str
    object: Literal["chat.completion"] = "chat.completion"
    created: int
    model: str
    choices: list[Choice]
    usage: Usage
    prompt_logprobs: PromptLogprobs | None = Field(default=None, exclude_if=is_none)
    transcripts: list[Heard] | None = Field(default=None, exclude_if=is_none)

    @property
    def text(self) -> str:
        """The first choice's answer."""
        return self.choices[0].message.content or ""


class FunctionDelta(BaseModel):
    name: str | None = Field(default=None, exclude_if=is_none)
    arguments: str = ""


class ToolCallDelta(BaseModel):
    """A call's first piece has its `id`, `type` and name. The pieces' arguments join up."""

    index: int
    id: str | None = Field(default=None, exclude_if=is_none)
    type: Literal["function"] | None = Field(default=None, exclude_if=is_none)
    function: FunctionDelta


class Delta(BaseModel):
    role: Literal["assistant"] | None = Field(default=None, exclude_if=is_none)
    content: str | None = Field(default=None, exclude_if=is_none)
    reasoning_content: str | None = Field(default=None, exclude_if=is_none)
    tool_calls: list[ToolCallDelta] | None = Field(default=None, exclude_if=is_none)
    plugin_steps: list[PluginStep] | None = Field(default=None, exclude_if=is_none)


class ChunkChoice(BaseModel):
    index: int
    delta: Delta
    logprobs: ChoiceLogprobs | None = None
    finish_reason: FinishReason | None = None


class ChatCompletionChunk(BaseModel):
    id: str
    object: Literal["chat.completion.chunk"] = "chat.completion.chunk"
    created: int
    model: str
    choices: list[ChunkChoice]
    usage: Usage | None = None
    transcripts: list[Heard] | None = Field(default=None, exclude_if=is_none)  # in the first

    @property
    def text(self) -> str:
        """What this chunk adds to the first choice's answer."""
        return "".join(choice.delta.content or "" for choice in self.choices if choice.index == 0)
