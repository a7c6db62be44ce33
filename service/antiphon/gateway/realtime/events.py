"""From a worker's live events to the protocol's."""

import secrets
from collections.abc import Iterator
from typing import Any

from antiphon.gateway.http.error_responses import describe
from antiphon.gateway.transcription.response_builder import wire_word, word_logprobs
from antiphon.speech import messages as m
from antiphon.speech.types import join_words
from antiphon_client.types.realtime import Session

Event = dict[str, Any]

_TRANSCRIPTION = "conversation.item.input_audio_transcription"


def event(kind: str, **fields: Any) -> Event:
    return {"type": kind, "event_id": f"event_{secrets.token_hex(10)}", **fields}


def error_event(error: Exception, client_event_id: str | None = None) -> Event:
    return event("error", error=describe(error)[1].model_dump() | {"event_id": client_event_id})


def client_event_id(message: dict[str, Any]) -> str | None:
    given = message.get("event_id")
    return given[:512] if isinstance(given, str) else None


class UtteranceEvents:
    """Names a stream's utterances, and words their events."""

    def __init__(self) -> None:
        self._previous: dict[str, str | None] = {}  # for each item that is being transcribed
        self._last: str | None = None
        self.restart(0)

    def restart(self, seconds: float, model: str | None = None) -> None:
        """Another worker takes over at this stream time, and counts from 0 again."""
        self._prefix = f"item_{secrets.token_hex(8)}"
        self._offset, self._model = seconds, model

    def events(self, incoming: m.Event, session: Session) -> Iterator[Event]:
        if not isinstance(incoming, m.TurnEvent | m.LiveText | m.ItemCompleted | m.ItemFailed):
            return
        item_id = f"{self._prefix}{incoming.item:06}"
        about = {"item_id": item_id, "content_index": 0}
        match incoming:
            case m.TurnEvent(step="committed"):
                self._previous[item_id], self._last = self._last, item_id
                link = {"previous_item_id": self._previous[item_id]}
                yield event("input_audio_buffer.committed", item_id=item_id, **link)
                yield event("conversation.item.added", item=_item(item_id, None), **link)
            case m.TurnEvent(step=step, seconds=seconds):
                edge = "audio_start_ms" if step == "speech_started" else "audio_end_ms"
                time = {edge: round(1000 * (self._offset + seconds))}
                yield event(f"input_audio_buffer.{step}", item_id=item_id, **time)
            case m.LiveText(kind="delta", text=text):
                yield event(f"{_TRANSCRIPTION}.delta", delta=text, **about)
            case m.LiveText(text=text):
                yield event(f"{_TRANSCRIPTION}.partial", text=text, **about)
            case m.ItemCompleted():
                result = self._result(incoming, session)
                yield event(f"{_TRANSCRIPTION}.completed", **about, **result)
                yield event(
                    "conversation.item.done",
                    item=_item(item_id, result["transcript"]),
                    previous_item_id=self._previous.pop(item_id, None),
                )
            case m.ItemFailed(message=message):
                self._previous.pop(item_id, None)
                error = {"type": "transcription_error", "message": message}
                yield event(f"{_TRANSCRIPTION}.failed", error=error, **about)

    def _result(self, completed: m.ItemCompleted, session: Session) -> dict[str, Any]:
        words = [word for segment in completed.segments for word in segment.words]
        return {
            "transcript": join_words(words),
            "model": self._model,
            "usage": {"type": "duration", "seconds": round(completed.duration, 3)},
            "logprobs": word_logprobs(words) if session.include else None,
            "words": [
                wire_word(word, offset=self._offset).model_dump(exclude_none=True) for word in words
            ],
        }


def _item(item_id: str, transcript: str | None) -> dict[str, Any]:
    return {
        "id": item_id,
        "object": "realtime.item",
        "type": "message",
        "status": "completed",
        "role": "user",
        "content": [{"type": "input_audio", "transcript": transcript}],
    }
