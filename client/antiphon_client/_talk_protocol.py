"""The client's side of a spoken conversation, with no I/O."""

import json
from typing import Any

from pydantic_core import to_json

from antiphon_client._options import TalkOptions
from antiphon_client._responses import read_event
from antiphon_client.types import live, talk

PATH = "/v1/realtime?model=gpt-realtime"

_TRANSCRIPTION = "conversation.item.input_audio_transcription"
_EVENTS: dict[str, type[talk.TalkEvent]] = {
    "input_audio_buffer.speech_started": live.SpeechStarted,
    "input_audio_buffer.speech_stopped": live.SpeechStopped,
    f"{_TRANSCRIPTION}.completed": live.Completed,
    f"{_TRANSCRIPTION}.failed": live.Failed,
    "response.output_audio.delta": talk.AudioDelta,
    "response.output_audio_transcript.delta": talk.TextDelta,
    "response.output_text.delta": talk.TextDelta,
    "conversation.item.done": talk.ItemDone,
    "conversation.item.retrieved": talk.ItemDone,
    "conversation.item.deleted": talk.ItemDeleted,
    "conversation.item.truncated": talk.ItemTruncated,
    "response.done": talk.ResponseDone,
    "error": talk.Refused,
}


def event(kind: str, **fields: Any) -> str:
    return to_json({"type": kind, **fields}).decode()


def update(options: TalkOptions) -> str:
    session: dict[str, Any] = {"type": "realtime", **options}

    def taken(*names: str) -> dict[str, Any]:
        return {name: session.pop(name) for name in names if name in session}

    audio_in, audio_out = taken("transcription", "turn_detection"), taken("voice", "speed")
    if given := taken("format", "sample_rate"):
        form = {"type": given.get("format", "audio/pcm"), "rate": given.get("sample_rate")}
        audio_in["format"] = audio_out["format"] = form
    audio = {"input": audio_in, "output": audio_out}
    return event("session.update", session=session | {"audio": audio})


def user_text(text: str) -> str:
    content = [{"type": "input_text", "text": text}]
    item = {"type": "message", "role": "user", "content": content}
    return event("conversation.item.create", item=item)


def function_output(call_id: str, output: str) -> str:
    item = {"type": "function_call_output", "call_id": call_id, "output": output}
    return event("conversation.item.create", item=item)


def is_updated(message: str | bytes) -> bool:
    """Raises if the first update was refused."""
    return bool(read_event(message)["type"] == "session.updated")


def read(message: str | bytes) -> talk.TalkEvent | None:
    """The event to pass on, if this is one."""
    content = json.loads(message)
    kind = _EVENTS.get(content["type"])
    return kind.model_validate(content.get("response", content)) if kind else None
