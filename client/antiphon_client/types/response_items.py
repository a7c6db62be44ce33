"""The items that `/v1/responses` takes and gives. An output item can be sent back as input."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Tag
from pydantic_core import PydanticCustomError

from antiphon_client.types.answer import TokenLogprob
from antiphon_client.types.chat import _by_type
from antiphon_client.types.fields import Many

ItemStatus = Literal["in_progress", "completed", "incomplete"]


def _only(*types: str) -> BeforeValidator:
    """Refuses any other `type` by name, since OpenAI has many more."""

    def check(value: object) -> object:
        if isinstance(value, dict) and value.get("type", types[0]) not in types:
            names = {"given": repr(value["type"])[:100], "known": ", ".join(types)}
            message = "the type {given} is not supported here, only: {known}"
            raise PydanticCustomError("unsupported_parameter", message, names)
        return value

    return BeforeValidator(check)


class InputText(BaseModel):
    type: Literal["input_text"] = "input_text"
    text: str


class InputImage(BaseModel):
    type: Literal["input_image"] = "input_image"
    image_url: str  # no files are stored, so there is no `file_id`
    detail: Annotated[
        Literal["auto", "low", "high", "original"], BeforeValidator(lambda given: given or "auto")
    ] = "auto"  # the model's own size holds


class OutputText(BaseModel):
    type: Literal["output_text"] = "output_text"
    text: str
    annotations: Many[dict[str, Any]] = []
    logprobs: Many[TokenLogprob] | None = None


class Refusal(BaseModel):
    type: Literal["refusal"] = "refusal"
    refusal: str  # read as the assistant's text


class ReasoningText(BaseModel):
    type: Literal["reasoning_text"] = "reasoning_text"
    text: str


class SummaryText(BaseModel):
    type: Literal["summary_text"] = "summary_text"
    text: str


Content = Annotated[
    Annotated[InputText, Tag("[input_text]")]
    | Annotated[InputImage, Tag("[input_image]")]
    | Annotated[OutputText, Tag("[output_text]")]
    | Annotated[Refusal, Tag("[refusal]")],
    _by_type("input_text", "input_text, input_image, output_text or refusal"),
    _only("input_text", "input_image", "output_text", "refusal"),
]


class _Item(BaseModel):
    id: str | None = None  # always set in what the service returns, as is the next
    status: ItemStatus | None = None


class MessageItem(_Item):
    type: Literal["message"] = "message"
    role: Literal["user", "assistant", "system", "developer"]
    content: str | Many[Content]


class FunctionCallItem(_Item):
    type: Literal["function_call"] = "function_call"
    call_id: str
    name: str
    arguments: str  # JSON


class FunctionOutputItem(_Item):
    type: Literal["function_call_output"] = "function_call_output"
    call_id: str
    output: str | Many[Content]


class ReasoningItem(_Item):
    """As input it is kept, but the model does not read it again."""

    type: Literal["reasoning"] = "reasoning"
    summary: Many[SummaryText] = []
    content: Many[ReasoningText] | None = None


class ItemReference(BaseModel):
    """An output item of a stored response."""

    type: Literal["item_reference"] = "item_reference"
    id: str


Item = Annotated[
    Annotated[MessageItem, Tag("[message]")]
    | Annotated[FunctionCallItem, Tag("[function_call]")]
    | Annotated[FunctionOutputItem, Tag("[function_call_output]")]
    | Annotated[ReasoningItem, Tag("[reasoning]")],
    _by_type("message", "that of an item"),
]
InputItem = Annotated[
    Annotated[MessageItem, Tag("[message]")]
    | Annotated[FunctionCallItem, Tag("[function_call]")]
    | Annotated[FunctionOutputItem, Tag("[function_call_output]")]
    | Annotated[ReasoningItem, Tag("[reasoning]")]
    | Annotated[ItemReference, Tag("[item_reference]")],
    _by_type("message", "that of an item"),
    _only("message", "function_call", "function_call_output", "reasoning", "item_reference"),
]


class ItemList(BaseModel):
    object: Literal["list"] = "list"
    data: list[Item]
    first_id: str  # empty if there are no items, as is the next
    last_id: str
    has_more: bool
