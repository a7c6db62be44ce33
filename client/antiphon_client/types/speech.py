"""`POST /v1/audio/speech`."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

SAMPLE_RATE = 24_000  # of every format, which are all mono; `pcm` is 16-bit and little-endian

SpeechFormat = Literal["mp3", "opus", "aac", "flac", "wav", "pcm"]
Speed = Annotated[float, Field(ge=0.25, le=4)]
_Name = Annotated[str, Field(max_length=1000)]


class VoiceId(BaseModel):
    id: _Name


Voice = _Name | VoiceId


def name_of(voice: Voice) -> str:
    return voice if isinstance(voice, str) else voice.id


class SpeechRequest(BaseModel):
    input: str
    model: str = "default"
    voice: Voice = "default"
    response_format: SpeechFormat = "mp3"
    speed: Speed = 1
    # `file` is Antiphon's: it comes at the end, and its header says how long it is.
    stream_format: Literal["audio", "sse", "file"] = "audio"
    instructions: str | None = None  # has no effect


class SpeechDelta(BaseModel):
    type: Literal["speech.audio.delta"] = "speech.audio.delta"
    audio: str  # the next bytes of the file, in base64


class SpeechUsage(BaseModel):
    input_tokens: int  # characters
    output_tokens: int = 0
    total_tokens: int


class SpeechDone(BaseModel):
    type: Literal["speech.audio.done"] = "speech.audio.done"
    usage: SpeechUsage
