"""The events that a live stream yields. Those of one utterance share an `item_id`."""

from pydantic import BaseModel

from antiphon_client.types.service import ErrorDetail
from antiphon_client.types.transcription import Word


class SpeechStarted(BaseModel):
    item_id: str
    audio_start_ms: int


class SpeechStopped(BaseModel):
    item_id: str
    audio_end_ms: int


class Delta(BaseModel):
    """Text to append. It is never taken back, though `Completed` may differ from the whole."""

    item_id: str
    delta: str


class Partial(BaseModel):
    """The utterance's whole text so far. Sent only with `partials=True`."""

    item_id: str
    text: str


class Completed(BaseModel):
    item_id: str
    transcript: str
    words: list[Word]
    model: str | None = None  # that transcribed it


class Failed(BaseModel):
    """This utterance could not be transcribed. The stream goes on."""

    item_id: str
    error: ErrorDetail


class Updated(BaseModel):
    """The options, or a change to them, are in force."""

    unspellable_keywords: list[str] = []
    warnings: list[str] = []
    model: str | None = None  # that serves the stream from here on


LiveEvent = SpeechStarted | SpeechStopped | Delta | Partial | Completed | Failed | Updated
