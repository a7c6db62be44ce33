"""One live stream: the client's events go to a worker, and the worker's come back."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, AsyncExitStack, ExitStack
from typing import Any, Protocol

from antiphon.audio.pcm import PcmDecoder, check_is_raw
from antiphon.audio.reader import PIECE_SECONDS
from antiphon.audio.source import Samples
from antiphon.chat.image_sources import from_base64
from antiphon.errors import AntiphonError, InvalidRequest, Unavailable
from antiphon.gateway import metrics
from antiphon.gateway.http.json_limits import check_lengths
from antiphon.gateway.http.json_socket import SocketIdle
from antiphon.gateway.realtime.events import UtteranceEvents, client_event_id, error_event, event
from antiphon.gateway.realtime.handover import Handover
from antiphon.gateway.realtime.inbox import Inbox
from antiphon.gateway.realtime.session import (
    OtherSessionType,
    asks_for,
    charged_update,
    opening,
    turn_detection,
    updated,
)
from antiphon.gateway.resources.accounts import current_account
from antiphon.gateway.state import GatewayState
from antiphon.gateway.transcription.options import decode_options, keyword_warnings
from antiphon.gateway.workers.replica import Replica
from antiphon.link.messages import ModelInfo
from antiphon.speech import messages as m
from antiphon.speech.arrays import NO_SAMPLES
from antiphon_client.types.realtime import Session

COMMIT_EMPTY = "input_audio_buffer_commit_empty"
_DECODED_AT_ONCE = 1 << 16  # bytes
_IN_TRANSIT_SECONDS = 0.25  # for which a draining gateway still takes what a client sends


class EventSocket(Protocol):
    """The client's socket, or a conversation that stands in for a client."""

    async def parse(self, frame: bytes) -> dict[str, Any]: ...
    async def send(self, event: dict[str, Any]) -> None: ...


class LiveStream:
    """Messages wait in its inbox until the worker has room, so no audio is ever dropped.

    A stream stays on one replica until that stops, or the session calls for another model.
    """

    def __init__(
        self,
        socket: EventSocket,
        inbox: Inbox,
        gateway: GatewayState,
        model_name: str,
        *,
        is_announced: bool = False,
        may_idle: bool = False,
    ) -> None:
        self._socket, self._inbox, self._gateway = socket, inbox, gateway
        self._idle_seconds = None if may_idle else gateway.limits.idle_stream_seconds
        self._id = f"sess_{secrets.token_hex(10)}"
        self._session = opening(model_name)
        self._model = gateway.catalog.find("speech", model_name)
        self._previous_session: Session | None = None  # set while it moves to another model
        self._update_id: str | None = None  # of the update that moves it
        # It is due once a worker has taken the stream on.
        self._announcement = None if is_announced else "session.created"
        self._account = current_account()  # which holds the session's memory
        self._message_account = self._account.another()
        self._items = UtteranceEvents()
        self._progress = inbox.progress
        self._handover_due: asyncio.Task[None] | None = None
        self._audio_to_resend = NO_SAMPLES  # to the worker that takes over
        self._is_drained = False
        self._held_lm = ExitStack()
        self._worker_reply: asyncio.Future[m.StreamConfigured | m.InputRejected] | None = None

    async def run(self) -> None:
        """Ends only by an exception: the client's leaving, the worker's or the gateway's."""
        self._draining = asyncio.create_task(self._drain_delay())
        try:
            await self._serve()
        except Unavailable as error:
            raise self._with_progress(error) from error
        finally:
            self._draining.cancel()
            self._message_account.release()

    def _charged_for_a_message(self) -> AbstractContextManager[None]:
        self._message_account = self._account.another()
        return self._message_account.charged()

    def _with_progress(self, error: Unavailable) -> Unavailable:
        left = self._progress.untranscribed(self._session.audio.input.format)
        if left < 0.05:
            return error
        return Unavailable(
            f"{error.message}; {left:.1f} seconds of audio were not transcribed: "
            f"all that came after the first {self._progress.transcribed:.1f} seconds",
            param=error.param,
            code=error.code,
        )

    async def _serve(self) -> None:
        try:
            if self._model.needs_loading:
                await self._await_first_message()
            while not self._is_drained:
                async with AsyncExitStack() as stack:
                    try:
                        replica = await self._find_replica(stack)
                    except AntiphonError as error:
                        await self._revert_update(error)
                        continue
                    await self._run_job(replica)
            raise self._gateway.drain.reconnect_error()
        finally:
            self._held_lm.close()

    async def _run_job(self, replica: Replica) -> None:
        self._items.restart(self._progress.sent, self._model.name)
        handover = Handover(replica, self._model)
        self._handover_due = asyncio.create_task(handover.due())

        async def inputs() -> AsyncIterator[m.Input]:
            async for piece in self._inputs():
                handover.note_input(piece)
                yield piece

        try:
            async with replica.call(m.TranscribeLive(), inputs()) as events:
                async for message in events:
                    handover.note_event(message)
                    await self._forward(message)
        finally:
            self._handover_due.cancel()
            self._handover_due = None
        if self._previous_session is None:
            self._audio_to_resend = handover.audio_to_resend()
            self._progress.sent -= len(self._audio_to_resend) / (replica.info.sample_rate or 16_000)
        self._progress.note_job_finished()

    async def _await_first_message(self) -> None:
        """Clients choose their model in a first update, so none is loaded before that has come."""
        if self._announcement:
            await self._announce(self._announcement)
        self._announcement = None
        while self._previous_session is None:
            if (frame := await self._receive()) is None:
                return
            message: dict[str, Any] = {}
            try:
                with self._charged_for_a_message():
                    message = await self._parse(frame)
                    if message.get("type") != "session.update":
                        self._account.memory.add(len(frame))
                        self._inbox.put_back(frame)
                        return
                    self._move_to(await self._updated(message), message)
            except AntiphonError as error:
                await self._socket.send(error_event(error, client_event_id(message)))

    async def _parse(self, frame: bytes) -> dict[str, Any]:
        message = await self._socket.parse(frame)
        if asks_for("realtime", message) and not self._progress.sent:
            self._inbox.put_back(frame)
            raise OtherSessionType
        return message

    async def _find_replica(self, stack: AsyncExitStack) -> Replica:
        """`stack` keeps its model loaded."""
        fields, catalog = self._session.audio.input.transcription, self._gateway.catalog
        route = await self._gateway.speech_route(fields)
        serving = catalog.serving("speech", fields.model, route, live=True)
        self._model = await stack.enter_async_context(serving)
        return catalog.choose(self._model, live=True)

    def _move_to(self, session: Session, update: dict[str, Any]) -> None:
        self._previous_session, self._session = self._session, session
        self._announcement, self._update_id = "session.updated", client_event_id(update)

    async def _updated(self, message: dict[str, Any]) -> Session:
        def merge() -> Session:
            check_lengths(message, self._gateway.limits)
            return updated(self._session, message.get("session"))

        return await charged_update(self._account.memory, merge)

    async def _revert_update(self, error: AntiphonError) -> None:
        """An update that the next model cannot serve is refused, and the stream goes on."""
        if self._previous_session is None:
            raise error
        self._session, self._previous_session = self._previous_session, None
        self._announcement = None
        await self._socket.send(error_event(error, self._update_id))

    async def _inputs(self) -> AsyncIterator[m.Input]:
        rate = self._model.serving_info().sample_rate or 16_000
        decoder = PcmDecoder(rate)
        try:
            async for piece in self._configure(self._session, self._announcement):
                yield piece
        except InvalidRequest as error:
            await self._revert_update(error)
            return
        self._previous_session = self._announcement = None
        resent, self._audio_to_resend = self._audio_to_resend, NO_SAMPLES
        for piece in self._pieces(resent, rate):
            yield piece
        while self._previous_session is None:
            if (frame := await self._receive()) is None:
                break
            message: dict[str, Any] = {}
            try:
                with self._charged_for_a_message():
                    message = await self._parse(frame)
                    async for piece in self._translate(message, decoder, rate):
                        yield piece
            except AntiphonError as error:
                await self._socket.send(error_event(error, client_event_id(message)))
            del frame, message  # which are no longer accounted for
        for piece in self._pieces(decoder.flush(), rate):
            yield piece  # and the end of its input makes the worker finish the open utterance

    async def _receive(self) -> bytes | None:
        """The next message. None if the gateway drains and all is read, or the worker is to go."""
        if self._handover_due and self._handover_due.done():
            return None
        ends = [self._draining, *([self._handover_due] if self._handover_due else [])]
        if not self._inbox:
            arrival = asyncio.create_task(self._inbox.arrival())
            try:
                done, _ = await asyncio.wait(
                    [arrival, *ends], timeout=self._idle_seconds, return_when="FIRST_COMPLETED"
                )
            finally:
                arrival.cancel()
            if not done:
                raise SocketIdle(self._idle_seconds or 0)
            if not self._inbox:
                self._is_drained = self._draining.done()
                return None
        return await self._inbox.get()

    async def _drain_delay(self) -> None:
        await self._gateway.drain.begun.wait()
        await asyncio.sleep(_IN_TRANSIT_SECONDS)

    async def _translate(
        self, message: dict[str, Any], decoder: PcmDecoder, rate: int
    ) -> AsyncIterator[m.Input]:
        match message.get("type"):
            case "input_audio_buffer.append":
                data = await current_account().run(lambda: _decoded_audio(message))
                audio_format = self._session.audio.input.format
                check_is_raw(data)
                self._progress.note_appended(len(data), audio_format)
                for start in range(0, len(data), _DECODED_AT_ONCE):
                    samples = decoder.feed(data[start : start + _DECODED_AT_ONCE], audio_format)
                    for piece in self._pieces(samples, rate):
                        yield piece
                    await asyncio.sleep(0)
            case "input_audio_buffer.commit" | "input_audio_buffer.clear" as kind:
                for piece in self._pieces(decoder.flush(), rate):
                    yield piece
                yield (
                    m.CommitAudio(client_event_id(message))
                    if kind.endswith("commit")
                    else m.ClearAudio()
                )
            case "session.update":
                session = await self._updated(message)
                if await self._needs_another_model(session):
                    self._move_to(session, message)
                    return
                async for configure in self._configure(session, "session.updated"):
                    yield configure
            case kind:
                raise InvalidRequest(
                    f"{str(kind)[:100]!r} is not an event of a transcription session; it takes "
                    "session.update and input_audio_buffer.append, .commit and .clear",
                    param="type",
                    code="invalid_event",
                )

    async def _configure(
        self, session: Session, announcement: str | None
    ) -> AsyncIterator[m.Input]:
        """The session changes only once the worker has agreed to all of it."""
        with ExitStack() as held:
            configure = await self._configure_message(session, self._model.serving_info(), held)
            self._worker_reply = asyncio.get_running_loop().create_future()
            yield configure
            reply = await self._worker_reply
            if isinstance(reply, m.InputRejected):
                raise InvalidRequest(reply.message, param="session", code=reply.code)
            self._held_lm.close()
            self._session, self._held_lm = session, held.pop_all()
        if announcement:
            fields = session.audio.input.transcription
            warnings = await current_account().run(lambda: keyword_warnings(fields))
            notes = {
                "unspellable_keywords": reply.unspellable,
                "warnings": [*reply.warnings, *warnings],
            }
            given = {name: entries for name, entries in notes.items() if entries}
            await self._announce(announcement, model=self._model.name, **given)

    async def _announce(self, kind: str, **fields: Any) -> None:
        identity = {"id": self._id, "object": "realtime.transcription_session"}
        await self._socket.send(
            event(kind, session=identity | self._session.model_dump(), **fields)
        )

    async def _forward(self, message: m.Event) -> None:
        if isinstance(message, m.InputRejected) and message.code == COMMIT_EMPTY:
            error = InvalidRequest(message.message, code=message.code)
            await self._socket.send(error_event(error, message.event_id))
        elif isinstance(message, m.StreamConfigured | m.InputRejected) and self._worker_reply:
            self._worker_reply.set_result(message)
        elif isinstance(message, m.AudioCleared):
            await self._socket.send(event("input_audio_buffer.cleared"))
        self._progress.note_event(message)
        for outgoing in self._items.events(message, self._session):
            await self._socket.send(outgoing)

    async def _configure_message(
        self, session: Session, info: ModelInfo, held: ExitStack
    ) -> m.ConfigureStream:
        fields = session.audio.input.transcription
        with self._account.another().charged():
            options = await decode_options(fields, info, self._gateway, held)
        return m.ConfigureStream(options, turn_detection(session), fields.partials)

    async def _needs_another_model(self, session: Session) -> bool:
        """Raises if that model would refuse: a mistake must show before this worker is left."""
        fields = session.audio.input.transcription
        route = await self._gateway.speech_route(fields)
        model = await self._gateway.catalog.route("speech", fields.model, route)
        if model is self._model:
            return False
        if info := model.info if model.needs_loading else model.serving_info():
            with ExitStack() as held:
                await self._configure_message(session, info, held)
        return True

    def _pieces(self, samples: Samples, rate: int) -> Iterator[m.Audio]:
        self._progress.sent += len(samples) / rate
        metrics.AUDIO_SECONDS.labels(self._model.name).inc(len(samples) / rate)
        size = PIECE_SECONDS * rate
        for start in range(0, len(samples), size):
            yield m.Audio(samples[start : start + size].tobytes())


def _decoded_audio(message: dict[str, Any]) -> bytes:
    try:
        return from_base64(message["audio"])
    except (KeyError, AttributeError, InvalidRequest) as error:
        raise InvalidRequest("`audio` must be a base64 string", param="audio") from error
