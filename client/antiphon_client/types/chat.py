"""What `POST /v1/chat/completions` takes. What it returns is in `answer`."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag

from antiphon_client.types.fields import Many
from antiphon_client.types.generation import Count, GenerationFields

ToolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")]
ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Truncation = Literal["auto", "disabled"]


class TextPart(BaseModel):
    type: Literal["text"] = "text"
    text: str


class RefusalPart(BaseModel):
    type: Literal["refusal"] = "refusal"
    refusal: str  # read as the assistant's text


class ImageUrl(BaseModel):
    url: str
    detail: Literal["auto", "low", "high", "original"] | None = None  # the model's own size holds


class ImagePart(BaseModel):
    type: Literal["image_url"] = "image_url"
    image_url: ImageUrl


class InputAudio(BaseModel):
    data: str  # a whole file, in base64
    format: str | None = None  # the content decides


class AudioPart(BaseModel):
    type: Literal["input_audio"] = "input_audio"
    input_audio: InputAudio


def _by_type(default: str, choices: str) -> Discriminator:
    """Picks a union's member. Its tag is in brackets, like every label that is no field's name."""

    def tag(value: object) -> str:
        if isinstance(value, dict):
            return f"[{value.get('type', default)}]"
        return f"[{getattr(value, 'type', type(value).__name__)}]"

    return Discriminator(
        tag, custom_error_type="type", custom_error_message=f"Its type should be {choices}"
    )


Part = Annotated[
    Annotated[TextPart, Tag("[text]")]
    | Annotated[ImagePart, Tag("[image_url]")]
    | Annotated[AudioPart, Tag("[input_audio]")]
    | Annotated[RefusalPart, Tag("[refusal]")],
    _by_type("text", "text, image_url or input_audio, or an assistant's refusal"),
]


class FunctionCall(BaseModel):
    name: str
    arguments: str  # JSON


class ToolCall(BaseModel):
    id: str
    type: Literal["function"] = "function"
    function: FunctionCall


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | Many[Part] | None = None  # only an assistant may leave it out
    tool_calls: Many[ToolCall] | None = None
    tool_call_id: str | None = None
    refusal: str | None = None  # read as the assistant's text
    audio: dict[str, Any] | None = None  # refused, as is the next
    function_call: dict[str, Any] | None = None


class Function(BaseModel):
    name: ToolName
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class Tool(BaseModel):
    type: Literal["function"] = "function"
    function: Function


class FunctionName(BaseModel):
    name: ToolName


class NamedTool(BaseModel):
    type: Literal["function"] = "function"
    function: FunctionName


class ToolSubset(BaseModel):
    mode: Literal["auto", "required"]
    tools: Many[NamedTool]


class AllowedTools(BaseModel):
    type: Literal["allowed_tools"] = "allowed_tools"
    allowed_tools: ToolSubset


ToolChoice = Annotated[
    Annotated[Literal["auto", "none", "required"], Tag("[str]")]
    | Annotated[NamedTool, Tag("[function]")]
    | Annotated[AllowedTools, Tag("[allowed_tools]")],
    _by_type("function", "function or allowed_tools"),
]


class NamedSchema(BaseModel):
    model_config = ConfigDict(populate_by_name=True, serialize_by_alias=True)

    name: str | None = None
    description: str | None = None
    schema_: dict[str, Any] = Field(alias="schema")
    strict: bool | None = None  # a schema is always enforced


class ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None


class Listening(BaseModel):
    """How `input_audio` parts are transcribed."""

    model_config = ConfigDict(extra="forbid")

    model: str = "default"
    lm: str | None = None
    keywords: Many[str] = []  # besides those found in the conversation


class ChatCompletionRequest(GenerationFields):
    messages: Many[Message] = Field(min_length=1)
    max_completion_tokens: Count | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = Field(default=None, ge=0, le=20)
    chat_template_kwargs: dict[str, Any] | None = None
    response_format: ResponseFormat | None = None
    tools: Annotated[Many[Tool], Field(max_length=128)] | None = None
    tool_choice: ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    plugins: Many[str] | None = None  # those of the model's to offer; all, if left out
    transcription: Listening | None = None
    reasoning_effort: ReasoningEffort | None = None
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None  # the last message begins the answer
    truncation: Truncation | None = None  # auto drops the oldest turns that do not fit
