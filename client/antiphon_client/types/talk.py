"""The events that a spoken conversation yields, beside a live stream's for the user's speech."""

from typing import Literal

from pydantic import Base64Bytes, BaseModel, Field

from antiphon_client.types.conversation import FunctionCallItem, Item
from antiphon_client.types.live import Completed, Failed, SpeechStarted, SpeechStopped
from antiphon_client.types.service import ErrorDetail


class AudioDelta(BaseModel):
    response_id: str
    item_id: str
    audio: Base64Bytes = Field(validation_alias="delta")  # in the session's format


class TextDelta(BaseModel):
    """Of an answer's text, which runs ahead of its audio."""

    response_id: str
    item_id: str
    delta: str


class ItemDone(BaseModel):
    """An item is in the conversation, with all its content. It also answers `retrieve`."""

    item: Item


class ItemDeleted(BaseModel):
    item_id: str


class ItemTruncated(BaseModel):
    item_id: str
    audio_end_ms: int


class StatusDetails(BaseModel):
    reason: str | None = None
    error: ErrorDetail | None = None


class ResponseUsage(BaseModel):
    input_tokens: int
    output_tokens: int


class ResponseDone(BaseModel):
    id: str
    status: Literal["completed", "cancelled", "incomplete", "failed"]
    status_details: StatusDetails | None = None
    output: list[Item]
    usage: ResponseUsage

    @property
    def text(self) -> str:
        return "".join(item.text for item in self.output if item.type == "message")

    @property
    def calls(self) -> list[FunctionCallItem]:
        """Those to run. Give each one's output, and then ask for a response."""
        calls = (item for item in self.output if item.type == "function_call")
        return [call for call in calls if call.status == "completed"]


class Refused(BaseModel):
    """Something that was sent or asked for failed. The conversation goes on."""

    error: ErrorDetail


TalkEvent = (
    SpeechStarted
    | SpeechStopped
    | Completed
    | Failed
    | AudioDelta
    | TextDelta
    | ItemDone
    | ItemDeleted
    | ItemTruncated
    | ResponseDone
    | Refused
)
