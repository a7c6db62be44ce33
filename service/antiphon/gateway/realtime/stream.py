"""One live stream: the client's events go to a worker, and the worker's come back."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, ExitStack, closing
from typing import Any

from antiphon.audio.pcm import PcmDecoder
from antiphon.audio.reader import PIECE_SECONDS
from antiphon.audio.source import Samples
from antiphon.chat.image_sources import from_base64
from antiphon.errors import AntiphonError, InvalidRequest
from antiphon.gateway import metrics
from antiphon.gateway.http.json_socket import JsonSocket
from antiphon.gateway.realtime.backlog import MessageBacklog
from antiphon.gateway.realtime.events import UtteranceEvents, error_event, event
from antiphon.gateway.realtime.session import opening, turn_detection, updated
from antiphon.gateway.state import GatewayState
from antiphon.gateway.transcription.options import decode_options
from antiphon.gateway.workers.replica import Replica
from antiphon.link.messages import ModelInfo
from antiphon.speech import messages as m
from antiphon.system.concurrency import first_of
from antiphon_client.types.realtime import Session

_COMMIT_EMPTY = "input_audio_buffer_commit_empty"
_DRAINING: dict[str, Any] = {}


class StreamIdle(InvalidRequest):
    """Unlike other mistakes of a client's, this one ends the stream."""


class LiveStream:
    """Messages wait in a backlog until the worker has room, so no audio is ever dropped.

    A stream stays on one replica until the session calls for another model.
    """

    def __init__(self, socket: JsonSocket, gateway: GatewayState, model_name: str) -> None:
        self._socket, self._gateway = socket, gateway
        self._id = f"sess_{secrets.token_hex(10)}"
        self._session = opening(model_name)
        self._model = gateway.catalog.find("speech", model_name)
        self._previous_session: Session | None = None  # set while it moves to another model
        self._unread: dict[str, Any] | None = None  # a message that came before its worker
        self._announcement: str | None = "session.created"  # due once a worker has taken it on
        self._backlog = MessageBacklog(gateway.limits.audio_bytes)
        self._items = UtteranceEvents()
        self._seconds = 0.0
        self._held_lm = ExitStack()
        self._worker_reply: asyncio.Future[m.StreamConfigured | m.InputRejected] | None = None
        self._commit_id: str | None = None

    async def run(self) -> None:
        """Ends only by an exception: the client's leaving, the worker's or the gateway's."""
        with closing(self._backlog):
            await first_of(self._read_ahead(), self._serve())

    async def _read_ahead(self) -> None:
        while True:
            await self._backlog.put(await self._socket.receive_frame())

    async def _serve(self) -> None:
        try:
            if self._model.needs_loading:
                await self._await_first_message()
            while not self._gateway.drain.begun.is_set():
                async with AsyncExitStack() as stack:
                    try:
                        replica = await self._find_replica(stack)
                    except AntiphonError as error:
                        await self._go_back(error)
                        continue
                    self._items.restart(self._seconds, self._model.name)
                    async with replica.call(m.TranscribeLive(), self._inputs()) as events:
                        async for message in events:
                            await self._forward(message)
            raise self._gateway.drain.refusal()
        finally:
            self._held_lm.close()

    async def _await_first_message(self) -> None:
        """Clients choose their model in a first update, so none is loaded before that has come."""
        await self._announce("session.created")
        self._announcement = None
        while self._unread is None and self._previous_session is None:
            message: dict[str, Any] = {}
            try:
                message = await first_of(self._receive(), self._draining())
                if message.get("type") == "session.update":
                    self._move_to(updated(self._session, message.get("session")))
                else:
                    self._unread = message
            except StreamIdle:
                raise
            except InvalidRequest as error:
                await self._socket.send(error_event(error, _event_id(message)))

    async def _find_replica(self, stack: AsyncExitStack) -> Replica:
        """`stack` keeps its model loaded."""
        fields, catalog = self._session.audio.input.transcription, self._gateway.catalog
        route = self._gateway.speech_route(fields)
        serving = catalog.serving("speech", fields.model, route, live=True)
        self._model = await stack.enter_async_context(serving)
        return catalog.choose(self._model, live=True)

    def _move_to(self, session: Session) -> None:
        self._previous_session, self._session = self._session, session
        self._announcement = "session.updated"

    async def _go_back(self, error: AntiphonError) -> None:
        """An update that the next model cannot serve is refused, and the stream goes on."""
        if self._previous_session is None:
            raise error
        self._session, self._previous_session = self._previous_session, None
        self._announcement = None
        await self._socket.send(error_event(error))

    async def _inputs(self) -> AsyncIterator[m.Input]:
        rate = self._model.serving_info().sample_rate or 16_000
        decoder = PcmDecoder(rate)
        try:
            async for piece in self._configure(self._session, self._announcement):
                yield piece
        except InvalidRequest as error:
            await self._go_back(error)
            return
        self._previous_session = None
        while self._previous_session is None and not self._gateway.drain.begun.is_set():
            message: dict[str, Any] = {}
            try:
                message = await first_of(self._receive(), self._draining())
                if message is _DRAINING:
                    return  # the end of its input makes the worker finish the open utterance
                async for piece in self._translate(message, decoder, rate):
                    yield piece
            except StreamIdle:
                raise
            except AntiphonError as error:
                await self._socket.send(error_event(error, _event_id(message)))

    async def _receive(self) -> dict[str, Any]:
        if self._unread is not None:
            message, self._unread = self._unread, None
            return message
        seconds = self._gateway.limits.idle_stream_seconds
        try:
            async with asyncio.timeout(seconds):
                return self._socket.parse(await self._backlog.get())
        except TimeoutError:
            cause = f"nothing was sent for {seconds:g} seconds (limits.idle_stream_seconds)"
            raise StreamIdle(cause, code="session_idle") from None

    async def _draining(self) -> dict[str, Any]:
        await self._gateway.drain.begun.wait()
        return _DRAINING

    async def _translate(
        self, message: dict[str, Any], decoder: PcmDecoder, rate: int
    ) -> AsyncIterator[m.Input]:
        match message.get("type"):
            case "input_audio_buffer.append":
                samples = decoder.feed(_audio_bytes(message), self._session.audio.input.format)
                for piece in self._pieces(samples, rate):
                    yield piece
            case "input_audio_buffer.commit" | "input_audio_buffer.clear" as kind:
                for piece in self._pieces(decoder.flush(), rate):
                    yield piece
                self._commit_id = _event_id(message)
                yield m.CommitAudio() if kind.endswith("commit") else m.ClearAudio()
            case "session.update":
                session = updated(self._session, message.get("session"))
                if await self._needs_another_model(session):
                    self._move_to(session)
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
            configure = self._configure_message(session, self._model.serving_info(), held)
            self._worker_reply = asyncio.get_running_loop().create_future()
            yield configure
            reply = await self._worker_reply
            if isinstance(reply, m.InputRejected):
                raise InvalidRequest(reply.message, param="session", code=reply.code)
            self._held_lm.close()
            self._session, self._held_lm = session, held.pop_all()
        if announcement:
            notes = {"unspellable_keywords": reply.unspellable, "warnings": reply.warnings}
            given = {name: entries for name, entries in notes.items() if entries}
            await self._announce(announcement, model=self._model.name, **given)

    async def _announce(self, kind: str, **fields: Any) -> None:
        identity = {"id": self._id, "object": "realtime.transcription_session"}
        await self._socket.send(
            event(kind, session=identity | self._session.model_dump(), **fields)
        )

    async def _forward(self, message: m.Event) -> None:
        if isinstance(message, m.InputRejected) and message.code == _COMMIT_EMPTY:
            error = InvalidRequest(message.message, code=message.code)
            await self._socket.send(error_event(error, self._commit_id))
        elif isinstance(message, m.StreamConfigured | m.InputRejected) and self._worker_reply:
            self._worker_reply.set_result(message)
        elif isinstance(message, m.AudioCleared):
            await self._socket.send(event("input_audio_buffer.cleared"))
        for outgoing in self._items.events(message, self._session):
            await self._socket.send(outgoing)

    def _configure_message(
        self, session: Session, info: ModelInfo, held: ExitStack
    ) -> m.ConfigureStream:
        fields = session.audio.input.transcription
        options = decode_options(fields, info, self._gateway, held)
        return m.ConfigureStream(options, turn_detection(session), fields.partials)

    async def _needs_another_model(self, session: Session) -> bool:
        """Raises if that model would refuse: a mistake must show before this worker is left."""
        fields = session.audio.input.transcription
        route = self._gateway.speech_route(fields)
        model = await self._gateway.catalog.route("speech", fields.model, route)
        if model is self._model:
            return False
        if info := model.info if model.needs_loading else model.serving_info():
            with ExitStack() as held:
                self._configure_message(session, info, held)
        return True

    def _pieces(self, samples: Samples, rate: int) -> Iterator[m.Audio]:
        self._seconds += len(samples) / rate
        metrics.AUDIO_SECONDS.labels(self._model.name).inc(len(samples) / rate)
        size = PIECE_SECONDS * rate
        for start in range(0, len(samples), size):
            yield m.Audio(samples[start : start + size].tobytes())


def _event_id(message: dict[str, Any]) -> str | None:
    given = message.get("event_id")
    return given[:512] if isinstance(given, str) else None


def _audio_bytes(message: dict[str, Any]) -> bytes:
    try:
        return from_base64(message["audio"])
    except (KeyError, AttributeError, InvalidRequest) as error:
        raise InvalidRequest("`audio` must be a base64 string", param="audio") from error
