"""The events of a streamed response, over SSE or a WebSocket."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from antiphon_client.types.answer import TokenLogprob
from antiphon_client.types.fields import is_none
from antiphon_client.types.response import Response
from antiphon_client.types.response_items import Item, OutputText, ReasoningText
from antiphon_client.types.service import ErrorDetail


class _Event(BaseModel):
    sequence_number: int = 0
    stream_id: str | None = Field(default=None, exclude_if=is_none)  # a socket's lane


class StatusEvent(_Event):
    type: Literal[
        "response.created",
        "response.in_progress",
        "response.completed",
        "response.incomplete",
        "response.failed",
    ]
    response: Response


class ItemEvent(_Event):
    type: Literal["response.output_item.added", "response.output_item.done"]
    output_index: int
    item: Item


class _WithinItem(_Event):
    item_id: str
    output_index: int


class _WithinPart(_WithinItem):
    content_index: int = 0


class PartEvent(_WithinPart):
    type: Literal["response.content_part.added", "response.content_part.done"]
    part: OutputText | ReasoningText


class TextDelta(_WithinPart):
    type: Literal["response.output_text.delta"] = "response.output_text.delta"
    delta: str
    logprobs: list[TokenLogprob]


class TextDone(_WithinPart):
    type: Literal["response.output_text.done"] = "response.output_text.done"
    text: str
    logprobs: list[TokenLogprob]


class ReasoningDelta(_WithinPart):
    type: Literal["response.reasoning_text.delta"] = "response.reasoning_text.delta"
    delta: str


class ReasoningDone(_WithinPart):
    type: Literal["response.reasoning_text.done"] = "response.reasoning_text.done"
    text: str


class ArgumentsDelta(_WithinItem):
    type: Literal["response.function_call_arguments.delta"] = (
        "response.function_call_arguments.delta"
    )
    delta: str


class ArgumentsDone(_WithinItem):
    type: Literal["response.function_call_arguments.done"] = "response.function_call_arguments.done"
    name: str
    arguments: str


class ErrorEvent(_Event):
    """OpenAI's is flat over SSE and nested over a socket. This is both. The client raises it."""

    type: Literal["error"] = "error"
    status: int
    message: str
    param: str | None
    code: str | None
    error: ErrorDetail


ResponseEvent = Annotated[
    StatusEvent
    | ItemEvent
    | PartEvent
    | TextDelta
    | TextDone
    | ReasoningDelta
    | ReasoningDone
    | ArgumentsDelta
    | ArgumentsDone,
    Field(discriminator="type"),
]
