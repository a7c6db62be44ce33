"""Whose turn it is: what the user's speech does to the history and to responses."""

import asyncio
import time
from collections.abc import Callable

from antiphon.gateway.realtime.conversation.history import Entry, History
from antiphon.gateway.realtime.conversation.outbox import Outbox
from antiphon.gateway.realtime.events import Event
from antiphon_client.types.conversation import Content, MessageItem


class UserTurns:
    """Fed the events of the live stream."""

    def __init__(self, history: History, outbox: Outbox, on_speech: Callable[[], None]) -> None:
        self._history, self._outbox, self._on_speech = history, outbox, on_speech
        self._untranscribed: dict[str, Entry] = {}
        self._is_transcribed = asyncio.Event()
        self._is_transcribed.set()
        self._ended_by_pause: set[str] = set()
        self.is_speaking = False
        self.is_unanswered = False  # a turn that a pause ended has words, and no response yet
        self.ended_at = 0.0

    @property
    def is_settled(self) -> bool:
        return not self._untranscribed

    async def settled(self) -> None:
        """Until every turn that has ended has its transcript."""
        await self._is_transcribed.wait()

    def take(self, event: Event) -> None:
        kind, item_id = event["type"], event.get("item_id", "")
        if kind in ("conversation.item.added", "conversation.item.done"):
            return  # the history sends its own, since it knows the item's place
        if kind == "input_audio_buffer.committed":
            event = event | {"previous_item_id": self._history.last_id}
        self._outbox.put(event)
        match kind.rpartition(".")[2]:
            case "speech_started":
                self.is_speaking = True
                self._on_speech()
            case "speech_stopped":
                self._ended_by_pause.add(item_id)
                self.ended_at = time.monotonic()
            case "cleared":
                self.is_speaking = False
            case "committed":
                self.is_speaking = False
                content = [Content(type="input_audio")]
                entry = Entry(MessageItem(id=item_id, role="user", content=content))
                self._history.add(entry)
                self._untranscribed[item_id] = entry
                self._is_transcribed.clear()
            case "completed" | "failed":
                self._conclude(item_id, event.get("transcript", ""))

    def give_up(self) -> None:
        """The stream has ended, and what it had not transcribed is lost."""
        self.is_speaking = False
        for item_id in list(self._untranscribed):
            error = {"type": "transcription_error", "message": "the speech model was lost"}
            self._outbox.emit(
                "conversation.item.input_audio_transcription.failed",
                item_id=item_id,
                content_index=0,
                error=error,
            )
            self._conclude(item_id, "")

    def _conclude(self, item_id: str, transcript: str) -> None:
        entry = self._untranscribed.pop(item_id)
        assert isinstance(entry.item, MessageItem)
        entry.item.content[0].transcript = transcript
        self._history.finish(entry)
        self.is_unanswered |= bool(transcript) and item_id in self._ended_by_pause
        self._ended_by_pause.discard(item_id)
        if self.is_settled:
            self._is_transcribed.set()
