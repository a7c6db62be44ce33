"""One conversation: the client's events are taken in order, and its responses run beside them."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from antiphon.errors import AntiphonError, InvalidRequest
from antiphon.gateway import metrics
from antiphon.gateway.http.bodies import validated
from antiphon.gateway.http.json_limits import check_lengths
from antiphon.gateway.http.json_socket import JsonSocket, SocketIdle
from antiphon.gateway.realtime.conversation.hints import transcription_session
from antiphon.gateway.realtime.conversation.history import Entry, History, new_id
from antiphon.gateway.realtime.conversation.input_transcriber import InputTranscriber
from antiphon.gateway.realtime.conversation.items import prepare_item
from antiphon.gateway.realtime.conversation.outbox import Outbox
from antiphon.gateway.realtime.conversation.scheduler import ResponseScheduler
from antiphon.gateway.realtime.conversation.settings import (
    response_settings,
    shown,
    updated_session,
)
from antiphon.gateway.realtime.conversation.turns import UserTurns
from antiphon.gateway.realtime.events import Event, client_event_id, error_event
from antiphon.gateway.realtime.inbox import Inbox
from antiphon.gateway.realtime.session import OtherSessionType, asks_for, charged_update
from antiphon.gateway.resources.accounts import current_account, in_thread
from antiphon.gateway.state import GatewayState
from antiphon.gateway.synthesis.synthesizer import voice_name
from antiphon.system.concurrency import first_of, uninterrupted
from antiphon_client.types import conversation as wire
from antiphon_client.types.realtime import Session
from antiphon_client.types.speech import name_of


class Conversation:
    def __init__(
        self,
        socket: JsonSocket,
        inbox: Inbox,
        gateway: GatewayState,
        model_name: str,
        *,
        is_announced: bool = False,
    ) -> None:
        self._socket, self._inbox, self._gateway = socket, inbox, gateway
        self._id, self._session = new_id("sess"), wire.ConversationSession(model=model_name)
        self._account = current_account()
        self._session_memory = self._account.another().memory
        self._history_memory = self._account.another().memory
        self._outbox = Outbox()
        self._history = History(self._outbox.emit, self._history_memory, gateway.limits)
        self._turns = UserTurns(self._history, self._outbox, self._on_speech)
        self._transcriber = InputTranscriber(
            gateway, self._outbox, self._on_input_event, self._on_input_end
        )
        self._responses = ResponseScheduler(
            self._history,
            self._turns,
            self._outbox,
            gateway,
            on_start=socket.spend,
            on_done=self._on_response_done,
        )
        self._has_changed = asyncio.Event()  # since recognition last had its hints
        self._configuring = asyncio.Lock()  # or new hints could bring old settings back
        self._is_used = False
        if not is_announced:
            self._announce("session.created")

    async def run(self) -> None:
        """Ends only by an exception: the client's leaving, its silence, or the gateway's drain."""
        with (
            self._session_memory,
            self._history_memory,
            self._gateway.conversations.holding(self._gateway.limits.live_streams),
            metrics.CONVERSATIONS.track_inprogress(),
        ):
            try:
                sending = self._outbox.send_to(self._socket)
                await first_of(sending, self._read(), self._keep_hinting(), self._drain())
            finally:
                await uninterrupted(
                    asyncio.gather(self._transcriber.close(), self._responses.close())
                )

    async def _read(self) -> None:
        while True:
            frame, message = await self._next_frame(), dict[str, Any]()
            try:
                with self._account.another().charged():
                    message = await self._socket.parse(frame)
                    if asks_for("transcription", message) and not self._is_used:
                        self._gateway.catalog.find("speech", "default")
                        self._inbox.put_back(frame)
                        await self._outbox.room()
                        raise OtherSessionType
                    await self._take(message, frame)
            except AntiphonError as error:
                self._outbox.put(error_event(error, client_event_id(message)))
            del frame, message  # which are no longer accounted for
            await self._outbox.room()

    async def _next_frame(self) -> bytes:
        seconds = self._gateway.limits.idle_stream_seconds
        while True:
            try:
                async with asyncio.timeout(seconds):
                    return await self._inbox.get()
            except TimeoutError:
                if not self._responses:
                    raise SocketIdle(seconds) from None

    async def _drain(self) -> None:
        """What was said is still transcribed, so that the client can replay it elsewhere."""
        await self._gateway.drain.begun.wait()
        await self._transcriber.join()
        await self._responses.join()
        await self._outbox.room()
        raise self._gateway.drain.reconnect_error()

    async def _take(self, message: dict[str, Any], frame: bytes) -> None:
        kind = message.get("type")
        if kind != "input_audio_buffer.append":
            await current_account().run(partial(check_lengths, message, self._gateway.limits))
        self._is_used |= kind != "session.update"
        match kind:
            case "session.update":
                await self._update(message.get("session"))
            case "input_audio_buffer.append":
                if not self._transcriber.is_running:
                    await self._transcriber.start(await self._stream_session(self._session))
                await self._transcriber.forward(frame)
            case "input_audio_buffer.clear" if not self._transcriber.is_running:
                self._outbox.emit("input_audio_buffer.cleared")
            case "input_audio_buffer.commit" | "input_audio_buffer.clear":
                await self._transcriber.forward(frame)
                await self._transcriber.catch_up()
            case "conversation.item.create":
                checked = partial(validated, wire.ItemCreate, message)
                await self._create_item(await current_account().run(checked))
            case "conversation.item.retrieve":
                entry = self._entry(validated(wire.ItemEvent, message), "retrieve")
                self._outbox.emit("conversation.item.retrieved", item=entry.shown())
            case "conversation.item.delete":
                self._history.delete(self._entry(validated(wire.ItemEvent, message), "delete"))
                self._has_changed.set()
            case "conversation.item.truncate":
                await self._truncate(validated(wire.ItemTruncate, message))
            case "response.create":
                await self._create_response(message)
            case "response.cancel":
                await self._responses.cancel(validated(wire.ResponseCancel, message).response_id)
            case _:
                raise InvalidRequest(
                    f"{str(kind)[:100]!r} is not an event of a conversation over a WebSocket",
                    param="type",
                    code="invalid_event",
                )

    async def _update(self, changes: object) -> None:
        """It applies whole or not at all."""
        merge = partial(updated_session, self._session, changes)
        session = await charged_update(self._session_memory, merge)
        catalog, fields = self._gateway.catalog, session.audio.input.transcription
        # A service may lack a kind, and still serve a session that has no use for it.
        if catalog.by_preference("chat"):
            await catalog.find_chat(session.model)
        if catalog.by_preference("voice"):
            voice_name(catalog, name_of(session.audio.output.voice))
        if catalog.by_preference("speech"):
            catalog.find("speech", fields.model)
            await self._gateway.speech_route(fields)
        async with self._configuring:
            if self._transcriber.is_running:
                await self._transcriber.configure(await self._stream_session(session), wait=True)
            self._session = session
        self._transcriber.allow_retry()
        self._announce("session.updated")

    def _announce(self, kind: str) -> None:
        identity = {"id": self._id, "object": "realtime.session"}
        self._outbox.emit(kind, session=identity | shown(self._session))

    async def _stream_session(self, session: wire.ConversationSession) -> Session:
        items = [entry.item for entry in self._history]
        return await in_thread(partial(transcription_session, session, items, self._gateway.limits))

    async def _keep_hinting(self) -> None:
        while await self._has_changed.wait():
            self._has_changed.clear()
            async with self._configuring:
                if self._transcriber.is_running:
                    await self._transcriber.configure(await self._stream_session(self._session))

    def _entry(self, event: wire.ItemEvent, action: str) -> Entry:
        return self._history.get(event.item_id, f"item_{action}_invalid_item_id")

    async def _create_item(self, event: wire.ItemCreate) -> None:
        await self._prepare([event.item])
        self._history.add(entry := Entry(event.item), event.previous_item_id)
        self._history.finish(entry)
        self._has_changed.set()

    async def _prepare(self, items: Sequence[wire.Item]) -> None:
        stream_session = partial(self._stream_session, self._session)
        for item in items:
            await prepare_item(item, stream_session, self._gateway)

    async def _truncate(self, event: wire.ItemTruncate) -> None:
        """A time past the audio's end is taken for its end: clients go by their own clocks."""
        entry = self._entry(event, "truncate")
        await self._responses.cancel_writer_of(entry)
        seconds = min(max(0, event.audio_end_ms / 1000), entry.seconds)
        if seconds < entry.seconds:
            entry.cut_at(seconds)
        self._outbox.emit(
            "conversation.item.truncated",
            item_id=entry.id,
            content_index=event.content_index,
            audio_end_ms=round(1000 * seconds),
        )

    async def _create_response(self, message: dict[str, Any]) -> None:
        account = current_account()
        merge = partial(response_settings, self._session, message.get("response"))
        settings = await account.run(merge, self._session_memory.size + account.memory.size)
        items = None
        if settings.input is not None:
            given = [each for each in settings.input if not isinstance(each, wire.ItemReference)]
            await self._prepare(given)
            items = [
                self._history.get(each.id, "item_reference_invalid_item_id", "response.input").item
                if isinstance(each, wire.ItemReference)
                else each
                for each in settings.input
            ]
        await self._responses.create(self._session, settings, items, client_event_id(message))

    def _on_speech(self) -> None:
        detection = self._session.audio.input.turn_detection
        if detection and detection.interrupt_response:
            self._responses.interrupt()

    def _on_input_event(self, event: Event) -> None:
        self._turns.take(event)
        self._responses.answer_if_due(self._session)

    def _on_input_end(self, error: Exception) -> None:
        """The conversation goes on, and its next audio starts another stream."""
        if not self._gateway.drain.begun.is_set():
            self._outbox.put(error_event(error))
        self._turns.give_up()
        self._responses.answer_if_due(self._session)

    def _on_response_done(self) -> None:
        self._has_changed.set()
        self._responses.answer_if_due(self._session)
