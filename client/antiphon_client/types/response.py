"""What `POST /v1/responses` takes and returns."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, Tag

from antiphon_client.types.answer import PluginStep
from antiphon_client.types.chat import (
    Function,
    ReasoningEffort,
    ToolName,
    Truncation,
    _by_type,
)
from antiphon_client.types.fields import Many, is_none
from antiphon_client.types.generation import Count
from antiphon_client.types.response_items import (
    InputItem,
    Item,
    MessageItem,
    OutputText,
    _only,
)


class FunctionTool(Function):
    type: Literal["function"] = "function"


class NamedFunction(BaseModel):
    type: Literal["function"] = "function"
    name: ToolName


class AllowedFunctions(BaseModel):
    type: Literal["allowed_tools"] = "allowed_tools"
    mode: Literal["auto", "required"]
    tools: Many[Annotated[NamedFunction, _only("function")]]


Tools = Annotated[Many[Annotated[FunctionTool, _only("function")]], Field(max_length=128)]
ToolChoice = Annotated[
    Annotated[Literal["auto", "none", "required"], Tag("[str]")]
    | Annotated[NamedFunction, Tag("[function]")]
    | Annotated[AllowedFunctions, Tag("[allowed_tools]")],
    _by_type("function", "function or allowed_tools"),
    _only("function", "allowed_tools"),
]
Metadata = Annotated[
    dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]],
    Field(max_length=16, fail_fast=True),
]


class PlainFormat(BaseModel):
    type: Literal["text", "json_object"] = "text"


class SchemaFormat(BaseModel):
    model_config = ConfigDict(populate_by_name=True, serialize_by_alias=True)

    type: Literal["json_schema"] = "json_schema"
    name: str = "response"
    schema_: dict[str, Any] = Field(alias="schema")
    description: str | None = None
    strict: bool | None = None  # a schema is always enforced


TextFormat = Annotated[
    Annotated[PlainFormat, Tag("[text]")]
    | Annotated[PlainFormat, Tag("[json_object]")]
    | Annotated[SchemaFormat, Tag("[json_schema]")],
    _by_type("text", "text, json_object or json_schema"),
]


class TextConfig(BaseModel):
    format: TextFormat | None = PlainFormat()
    verbosity: Literal["low", "medium", "high"] | None = None  # has no effect


class Reasoning(BaseModel):
    effort: ReasoningEffort | None = None
    summary: Literal["auto", "concise", "detailed"] | None = None  # the whole text is given anyway


def _as_items(given: object) -> object:
    return [{"role": "user", "content": given}] if isinstance(given, str) else given or []


class _Settings(BaseModel):
    """What a response repeats of its request."""

    instructions: str | None = None
    previous_response_id: str | None = None
    max_output_tokens: Count | None = None
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, ge=0, le=1)
    top_logprobs: int | None = Field(default=None, ge=0, le=20)
    text: TextConfig | None = TextConfig()
    reasoning: Reasoning | None = None
    truncation: Truncation | None = "disabled"
    metadata: Metadata | None = None


class ResponseRequest(_Settings):
    """Other fields are kept, for the server to judge."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    model: str = "default"
    input: Annotated[
        Many[InputItem], BeforeValidator(_as_items, json_schema_input_type=str | Many[InputItem])
    ] = []
    tools: Tools | None = None
    tool_choice: ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    include: Many[str] | None = None
    store: bool | None = None  # true, if left out
    stream: bool | None = None
    generate: bool | None = None  # false only keeps the input, for a later response to follow


class InputTokensDetails(BaseModel):
    cached_tokens: int = 0
    cache_write_tokens: int = 0


class OutputTokensDetails(BaseModel):
    reasoning_tokens: int = 0


class ResponseUsage(BaseModel):
    input_tokens: int
    input_tokens_details: InputTokensDetails
    output_tokens: int
    output_tokens_details: OutputTokensDetails
    total_tokens: int


class IncompleteDetails(BaseModel):
    reason: Literal["max_output_tokens"] = "max_output_tokens"  # or the context was full


class ResponseError(BaseModel):
    code: Literal["server_error", "rate_limit_exceeded", "invalid_prompt"]
    message: str


class Response(_Settings):
    id: str
    object: Literal["response"] = "response"
    created_at: int
    completed_at: int | None = None
    model: str
    status: Literal["in_progress", "completed", "incomplete", "failed"] = "in_progress"
    incomplete_details: IncompleteDetails | None = None
    error: ResponseError | None = None
    output: list[Item] = []
    usage: ResponseUsage | None = None
    tools: list[FunctionTool]
    tool_choice: ToolChoice
    parallel_tool_calls: bool
    store: bool  # also false if it was to be stored, and could not be
    plugin_steps: list[PluginStep] | None = Field(default=None, exclude_if=is_none)

    @property
    def output_text(self) -> str:
        messages = (item for item in self.output if isinstance(item, MessageItem))
        parts = (part for message in messages for part in message.content)
        return "".join(part.text for part in parts if isinstance(part, OutputText))


class DeletedResponse(BaseModel):
    id: str
    object: Literal["response.deleted"] = "response.deleted"
    deleted: bool = True
