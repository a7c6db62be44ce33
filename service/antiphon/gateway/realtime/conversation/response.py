"""One response: the chat model's answer, spoken as it is written, and then its function calls."""

import asyncio
import base64
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Any, Literal

from antiphon.audio.pcm import encode_pcm, sample_rate_of
from antiphon.gateway.chat.chat_responses import chat_chunks
from antiphon.gateway.realtime.conversation.history import Entry, History, new_id
from antiphon.gateway.realtime.conversation.outbox import Outbox
from antiphon.gateway.realtime.conversation.prompts import chat_body, text_to_read
from antiphon.gateway.realtime.events import error_event
from antiphon.gateway.resources.accounts import current_account
from antiphon.gateway.state import GatewayState
from antiphon.gateway.synthesis.synthesizer import Synthesizer, check_length, voice_name
from antiphon.synthesis.messages import SpokenPhrase, Synthesize
from antiphon.synthesis.phrases import PhraseSplitter
from antiphon.system.concurrency import first_of
from antiphon_client.types.conversation import (
    Content,
    ConversationSession,
    FunctionCallItem,
    Item,
    ItemStatus,
    MessageItem,
    ResponseSettings,
)
from antiphon_client.types.generation import Usage
from antiphon_client.types.speech import name_of

CancelReason = Literal["turn_detected", "client_cancelled"]

_DELTA_SECONDS = 0.5


class Response:
    def __init__(
        self,
        session: ConversationSession,
        settings: ResponseSettings,
        history: History,
        outbox: Outbox,
        gateway: GatewayState,
    ) -> None:
        """Raises if it is to be spoken, and there is no such voice."""
        self.id, self.settings = new_id("resp"), settings
        self.on_first_audio: Callable[[], None] = lambda: None
        self._session, self._outbox, self._gateway = session, outbox, gateway
        self._history = history if settings.conversation == "auto" else None
        self._audio, self._synthesizer = settings.audio.output, None
        if "audio" in settings.output_modalities:
            voice = voice_name(gateway.catalog, name_of(self._audio.voice))
            job = Synthesize(sample_rate_of(self._audio.format), self._audio.speed)
            self._synthesizer = Synthesizer(gateway.catalog, voice, job)
        self._output: list[Entry] = []
        self.message: Entry | None = None
        self._text, self._seconds_sent = "", 0.0
        self._calls: dict[int, FunctionCallItem] = {}
        self._usage: Usage | None = None
        self._status: dict[str, Any] = {"type": "completed"}
        self._stop = asyncio.Event()
        outbox.emit("response.created", response=self._shown("in_progress"))

    @property
    def is_cancelled(self) -> bool:
        return self._stop.is_set()

    @property
    def has_begun(self) -> bool:
        """Whether the user can have heard or read any of it."""
        return bool(self._seconds_sent if self._synthesizer else self._text)

    def cancel(self, reason: CancelReason) -> None:
        """No more of it is sent, and `run` soon returns."""
        if not self._stop.is_set():
            self._status = {"type": "cancelled", "reason": reason}
            self._stop.set()

    async def run(
        self, context: Callable[[], Awaitable[Sequence[Item]]], event_id: str | None
    ) -> None:
        """It ends with `response.done`, whatever happens."""
        try:
            await first_of(self._answer(context), self._stopped())
            self._finish_message()
            if self._status["type"] != "cancelled":
                for call in self._calls.values():
                    self._add_call(call)
        except Exception as error:
            self._outbox.put(failure := error_event(error, event_id))
            cause = {name: failure["error"][name] for name in ("type", "code", "message")}
            self._status = {"type": "failed", "error": cause}
            self._finish_message()
        self._outbox.emit("response.done", response=self._shown(self._status["type"]))

    async def _stopped(self) -> None:
        await self._stop.wait()

    async def _answer(self, context: Callable[[], Awaitable[Sequence[Item]]]) -> None:
        async with aclosing(self._written(await context())) as pieces:
            if self._synthesizer is None:
                async for _ in pieces:
                    pass
                return
            async with aclosing(self._synthesizer.speak(_phrases(pieces))) as spoken:
                async for phrase in spoken:
                    await self._send_audio(phrase)

    async def _written(self, items: Sequence[Item]) -> AsyncGenerator[str, None]:
        """The text, which is sent on as it passes."""
        async with aclosing(self._generated(items)) as pieces:
            async for piece in pieces:
                if (text := piece if self._text else piece.lstrip()) and not self._stop.is_set():
                    self._open_message()
                    self._text += text
                    self._emit_part(f"response.{self._text_event}.delta", delta=text)
                    yield text
                    await self._outbox.room()

    async def _generated(self, items: Sequence[Item]) -> AsyncGenerator[str, None]:
        limits = self._gateway.limits
        if (text := text_to_read(self.settings, items)) is not None:
            check_length(text, limits, "response.input")
            yield text
            return
        body = await current_account().run(
            lambda: chat_body(self._session, self.settings, items, limits.images), 1000 * len(items)
        )
        async with aclosing(chat_chunks(body, self._gateway)) as chunks:
            async for chunk in chunks:
                self._usage = chunk.usage or self._usage
                for choice in chunk.choices:
                    for call in choice.delta.tool_calls or ():
                        if call.function.name:
                            self._calls[call.index] = FunctionCallItem(
                                name=call.function.name, arguments=""
                            )
                        self._calls[call.index].arguments += call.function.arguments or ""
                    if choice.finish_reason == "length" and not self._stop.is_set():
                        self._status = {"type": "incomplete", "reason": "max_output_tokens"}
                    yield choice.delta.content or ""

    async def _send_audio(self, phrase: SpokenPhrase) -> None:
        assert self.message
        rate = sample_rate_of(self._audio.format)
        size = 2 * int(_DELTA_SECONDS * rate)
        self.message.phrases.append((phrase.text, len(phrase.pcm) / 2 / rate))
        for start in range(0, len(phrase.pcm), size):
            if self._stop.is_set():
                return
            if not self._seconds_sent:
                self.on_first_audio()
            pcm = phrase.pcm[start : start + size]
            self._seconds_sent += len(pcm) / 2 / rate
            delta = base64.b64encode(encode_pcm(pcm, self._audio.format)).decode()
            self._emit_part("response.output_audio.delta", delta=delta)
            await self._outbox.room()

    @property
    def _text_event(self) -> str:
        return "output_audio_transcript" if self._synthesizer else "output_text"

    @property
    def _item_status(self) -> ItemStatus:
        return "completed" if self._status["type"] == "completed" else "incomplete"

    def _open_message(self) -> None:
        if self.message is None:
            self.message = self._open(MessageItem(role="assistant", content=[]))
            self._emit_part("response.content_part.added", part=self._part(""))

    def _finish_message(self) -> None:
        """Of a spoken answer that was broken off, only what was sent as audio is kept."""
        if (entry := self.message) is None or entry.item.status != "in_progress":
            return
        item = entry.item
        assert isinstance(item, MessageItem)
        if self._synthesizer:
            item.content = [Content(type="output_audio", transcript=self._text)]
            if self._status["type"] in ("cancelled", "failed"):
                entry.cut_at(self._seconds_sent + 1e-6)
            self._emit_part("response.output_audio.done")
            self._emit_part("response.output_audio_transcript.done", transcript=item.text)
        else:
            item.content = [Content(type="output_text", text=self._text)]
            self._emit_part("response.output_text.done", text=item.text)
        self._emit_part("response.content_part.done", part=self._part(item.text))
        self._close(entry)

    def _add_call(self, call: FunctionCallItem) -> None:
        arguments, call.arguments, call.call_id = call.arguments, "", new_id("call")
        entry = self._open(call)
        call.arguments = arguments
        about = {"item_id": entry.id, "call_id": call.call_id}
        self._emit("response.function_call_arguments.delta", delta=arguments, **about)
        if self._item_status == "completed":  # Pipecat runs the function at this event
            done = {"name": call.name, "arguments": arguments}
            self._emit("response.function_call_arguments.done", **done, **about)
        self._close(entry)

    def _open(self, item: Item) -> Entry:
        item.id, item.status = new_id("item"), "in_progress"
        self._output.append(entry := Entry(item))
        self._emit("response.output_item.added", item=entry.shown())
        if self._history is not None:
            self._history.add(entry)
        return entry

    def _close(self, entry: Entry) -> None:
        entry.item.status = self._item_status
        if self._history is not None:
            self._history.finish(entry)
        self._emit("response.output_item.done", item=entry.shown())

    def _part(self, text: str) -> dict[str, str]:
        return (
            {"type": "audio", "transcript": text}
            if self._synthesizer
            else {"type": "text", "text": text}
        )

    def _emit_part(self, kind: str, **fields: Any) -> None:
        self._emit(kind, item_id=self._output[-1].id, content_index=0, **fields)

    def _emit(self, kind: str, **fields: Any) -> None:
        self._outbox.emit(kind, response_id=self.id, output_index=len(self._output) - 1, **fields)

    def _shown(self, status: str) -> dict[str, Any]:
        is_done = status != "in_progress"
        return {
            "id": self.id,
            "object": "realtime.response",
            "status": status,
            "status_details": self._status if is_done and status != "completed" else None,
            "output": [entry.shown() for entry in self._output],
            "conversation_id": None if self._history is None else self._history.id,
            "output_modalities": ["audio" if self._synthesizer else "text"],
            "max_output_tokens": self.settings.max_output_tokens,
            "audio": {
                "output": {
                    "format": self._audio.format.model_dump(exclude_none=True),
                    "voice": name_of(self._audio.voice),
                }
            },
            "metadata": self.settings.metadata,
            "usage": _usage(self._usage) if is_done else None,
        }


async def _phrases(pieces: AsyncIterator[str]) -> AsyncIterator[str]:
    splitter = PhraseSplitter(hurried=True)
    async for piece in pieces:
        for phrase in splitter.feed(piece):
            yield phrase
    for phrase in splitter.flush():
        yield phrase


def _usage(usage: Usage | None) -> dict[str, Any]:
    """Of the chat model, which says so only of an answer that it has finished."""
    read, written = (usage.prompt_tokens, usage.completion_tokens) if usage else (0, 0)
    cached = usage.prompt_tokens_details.cached_tokens if usage else 0
    return {
        "total_tokens": read + written,
        "input_tokens": read,
        "output_tokens": written,
        "input_token_details": {"text_tokens": read, "audio_tokens": 0, "cached_tokens": cached},
        "output_token_details": {"text_tokens": written, "audio_tokens": 0},
    }
