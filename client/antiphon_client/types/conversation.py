"""What a client sends in a Realtime session of type `realtime`. What it gets is in `talk`."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from antiphon_client.types.chat import Function, ReasoningEffort, ToolName
from antiphon_client.types.fields import Many
from antiphon_client.types.generation import Count
from antiphon_client.types.realtime import AudioFormat, LiveTranscription, ServerVad
from antiphon_client.types.speech import Speed, Voice

ItemId = Annotated[str, Field(min_length=1, max_length=200)]
ItemStatus = Literal["in_progress", "completed", "incomplete"]
_Key = Annotated[str, Field(max_length=64)]
_Value = Annotated[str, Field(max_length=512)]


class _Turns(BaseModel):
    create_response: bool = True  # when a turn ends
    interrupt_response: bool = True  # when one begins


class ConversationVad(_Turns, ServerVad):
    pass


class SemanticVad(_Turns):
    """It goes by pauses too. The more eager, the shorter the pause that ends a turn."""

    type: Literal["semantic_vad"] = "semantic_vad"
    eagerness: Literal["low", "medium", "high", "auto"] = "auto"


class ConversationInput(BaseModel):
    format: AudioFormat = AudioFormat(rate=24_000)
    transcription: LiveTranscription = LiveTranscription()
    turn_detection: ConversationVad | SemanticVad | None = ConversationVad()


class ConversationOutput(BaseModel):
    format: AudioFormat = AudioFormat(rate=24_000)
    voice: Voice = "alloy"
    speed: Speed = 1


class OutputAudio(BaseModel):
    output: ConversationOutput = ConversationOutput()


class ConversationAudio(OutputAudio):
    input: ConversationInput = ConversationInput()


class _FunctionType(BaseModel):
    type: Literal["function"] = "function"  # first, so that another kind of tool is refused for it


class FunctionTool(Function, _FunctionType):
    pass


class FunctionChoice(_FunctionType):
    name: ToolName


class Reasoning(BaseModel):
    effort: ReasoningEffort | None = None


class _Answering(BaseModel):
    """What a session sets, and one response may set otherwise."""

    instructions: str = ""
    output_modalities: Annotated[Many[Literal["audio", "text"]], Field(min_length=1)] = ["audio"]
    max_output_tokens: Count | Literal["inf"] = "inf"
    tools: Annotated[Many[FunctionTool], Field(max_length=128)] = []
    tool_choice: Literal["auto", "none", "required"] | FunctionChoice = "auto"
    parallel_tool_calls: bool = True
    reasoning: Reasoning | None = None
    temperature: float | None = Field(default=None, ge=0, le=2)  # Antiphon's own


class ConversationSession(_Answering):
    type: Literal["realtime"] = "realtime"
    model: str = "default"  # the chat model
    audio: ConversationAudio = ConversationAudio()
    include: Many[Literal["item.input_audio_transcription.logprobs"]] = []
    truncation: Literal["auto", "disabled"] | dict[str, Any] = "auto"  # an object is as `auto`


class Content(BaseModel):
    type: Literal["input_text", "input_audio", "input_image", "output_text", "output_audio"]
    text: str | None = None
    transcript: str | None = None
    audio: str | None = None  # raw samples in the session's format, in base64
    image_url: str | None = None


class _Item(BaseModel):
    id: ItemId | None = None
    object: Literal["realtime.item"] = "realtime.item"
    status: ItemStatus | None = "completed"


class MessageItem(_Item):
    type: Literal["message"] = "message"
    role: Literal["system", "user", "assistant"]
    content: Annotated[Many[Content], Field(max_length=100)]

    @property
    def text(self) -> str:
        return "\n".join(filter(None, (part.text or part.transcript for part in self.content)))


class FunctionCallItem(_Item):
    type: Literal["function_call"] = "function_call"
    call_id: ItemId | None = None
    name: ToolName
    arguments: str


class FunctionOutputItem(_Item):
    type: Literal["function_call_output"] = "function_call_output"
    call_id: ItemId
    output: str


class ItemReference(BaseModel):
    type: Literal["item_reference"] = "item_reference"
    id: ItemId


Item = Annotated[MessageItem | FunctionCallItem | FunctionOutputItem, Field(discriminator="type")]
_Input = MessageItem | FunctionCallItem | FunctionOutputItem | ItemReference


class ResponseSettings(_Answering):
    """The `response` of `response.create`, over the session's settings."""

    audio: OutputAudio = OutputAudio()
    conversation: Literal["auto", "none"] = "auto"  # none: its items are not kept
    input: Many[Annotated[_Input, Field(discriminator="type")]] | None = None  # None: all items
    metadata: Annotated[dict[_Key, _Value], Field(max_length=16)] | None = None


class ItemCreate(BaseModel):
    item: Item
    previous_item_id: ItemId | None = None  # None: at the end; root: at the start


class ItemEvent(BaseModel):
    item_id: ItemId


class ItemTruncate(ItemEvent):
    content_index: int = 0
    audio_end_ms: float = Field(allow_inf_nan=False)


class ResponseCancel(BaseModel):
    response_id: str | None = None
