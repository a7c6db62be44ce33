"""One live stream: the client's events go to a worker, and the worker's come back."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, closing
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
from antiphon.gateway.state import Gateway
from antiphon.gateway.transcription.options import decode_options
from antiphon.gateway.workers.catalog import ServedModel
from antiphon.speech import messages as m
from antiphon.system.concurrency import first_of
from antiphon_client.types.realtime import Session

_COMMIT_EMPTY = "input_audio_buffer_commit_empty"
_DRAINING: dict[str, Any] = {}


class StreamIdle(InvalidRequest):
    """Unlike other mistakes of a client's, this one ends the stream."""


class LiveStream:
    """Messages wait in a backlog until the worker has room, so no audio is ever dropped.

    A stream stays on one replica until the session names another model.
    """

    def __init__(self, socket: JsonSocket, gateway: Gateway, model_name: str) -> None:
        self._socket, self._gateway = socket, gateway
        self._id = f"sess_{secrets.token_hex(10)}"
        self._session = opening(model_name)
        self._model = self._model_of(self._session)
        self._previous_model: tuple[Session, ServedModel] | None = (
            None  # while it moves to another model
        )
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
            while True:
                replica = self._gateway.catalog.choose(self._model, live=True)
                self._items.restart(self._seconds)
                async with replica.call(m.TranscribeLive(), self._inputs()) as events:
                    async for message in events:
                        await self._forward(message)
                if self._gateway.drain.begun.is_set():
                    raise self._gateway.drain.refusal()
        finally:
            self._held_lm.close()

    async def _inputs(self) -> AsyncIterator[m.Input]:
        model = self._model
        rate = model.serving_info().sample_rate or 16_000
        decoder = PcmDecoder(rate)
        try:
            async for piece in self._configure(self._session, self._announcement):
                yield piece
        except InvalidRequest as error:
            if self._previous_model is None:
                raise
            (self._session, self._model), self._announcement = self._previous_model, None
            await self._socket.send(error_event(error))
        self._previous_model = None
        while self._model is model and not self._gateway.drain.begun.is_set():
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
        seconds = self._gateway.limits.idle_stream_seconds
        try:
            async with asyncio.timeout(seconds):
                return self._socket.parse(await self._backlog.get())
        except TimeoutError:
            message = f"nothing was sent for {seconds:g} seconds (limits.idle_stream_seconds)"
            raise StreamIdle(message, code="session_idle") from None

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
                if (model := self._model_of(session)) is not self._model:
                    with ExitStack() as held:  # a mistake must show before this worker is left
                        self._configure_message(session, model, held)
                    self._previous_model = self._session, self._model
                    self._session, self._model = session, model
                    self._announcement = "session.updated"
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
            configure = self._configure_message(session, self._model, held)
            self._worker_reply = asyncio.get_running_loop().create_future()
            yield configure
            reply = await self._worker_reply
            if isinstance(reply, m.InputRejected):
                raise InvalidRequest(reply.message, param="session", code=reply.code)
            self._held_lm.close()
            self._session, self._held_lm = session, held.pop_all()
        if announcement is None:
            return
        identity = {"id": self._id, "object": "realtime.transcription_session"}
        notes = {"unspellable_keywords": reply.unspellable, "warnings": reply.warnings}
        await self._socket.send(
            event(
                announcement,
                session=identity | session.model_dump(),
                **{name: entries for name, entries in notes.items() if entries},
            )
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
        self, session: Session, model: ServedModel, held: ExitStack
    ) -> m.ConfigureStream:
        fields, info = session.audio.input.transcription, model.serving_info()
        options = decode_options(fields, info, self._gateway, held)
        return m.ConfigureStream(options, turn_detection(session), fields.partials)

    def _model_of(self, session: Session) -> ServedModel:
        return self._gateway.catalog.find("speech", session.audio.input.transcription.model)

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
