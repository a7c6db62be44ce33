"""Transcribes a conversation's audio, by a live stream whose client is the conversation."""

import asyncio
import json
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from typing import Any

from antiphon.errors import AntiphonError, InvalidRequest
from antiphon.gateway.realtime.conversation.outbox import Outbox
from antiphon.gateway.realtime.events import Event
from antiphon.gateway.realtime.inbox import Inbox
from antiphon.gateway.realtime.stream import COMMIT_EMPTY, LiveStream
from antiphon.gateway.resources.accounts import current_account
from antiphon.gateway.state import GatewayState
from antiphon_client.types.realtime import Session

_OWN_EVENT = "the conversation's own"
_RETRY_SECONDS = 2  # for which audio is not taken after a failure, so that errors do not flood


class InputTranscriber:
    """Its stream starts with the first audio, so a session of text needs no speech model."""

    def __init__(
        self,
        gateway: GatewayState,
        outbox: Outbox,
        on_event: Callable[[Event], None],
        on_end: Callable[[Exception], None],
    ) -> None:
        self._gateway, self._outbox = gateway, outbox
        self._on_event, self._on_end = on_event, on_end
        self._account = current_account()
        self._inbox: Inbox | None = None
        self._running: asyncio.Task[None] | None = None
        self._putting = asyncio.Lock()
        self._replies: deque[asyncio.Future[Event | None]] = deque()
        self._session: Session | None = None  # the latest that the stream was sent
        self._retry_at = self._seconds = 0.0

    @property
    def is_running(self) -> bool:
        return self._inbox is not None

    async def start(self, session: Session) -> None:
        """Raises if the stream will not take these settings."""
        if time.monotonic() < self._retry_at or self._gateway.drain.begun.is_set():
            return
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        self._inbox, self._session = Inbox(self._gateway.limits.audio_bytes), None
        self._inbox.progress.sent = self._seconds
        self._inbox.progress.note_job_finished()
        name = session.audio.input.transcription.model
        self._running = asyncio.create_task(self._run(self._inbox, name))
        try:
            await self.configure(session, wait=True)
        except AntiphonError:
            await self.close()
            raise

    def allow_retry(self) -> None:
        """The settings have changed, and may have been the cause of the last failure."""
        self._retry_at = 0.0

    async def forward(self, frame: bytes) -> None:
        async with self._putting:
            if (inbox := self._inbox) is not None:
                await inbox.put(frame)
                if inbox is not self._inbox:  # its stream ended while this waited for room
                    inbox.close()

    async def configure(self, session: Session, *, wait: bool = False) -> None:
        """With `wait`, it raises if the stream refuses them."""
        if self.is_running and session != self._session:
            self._session = session
            reply = await self._update(session.model_dump())
            if wait and (error := await reply):
                raise InvalidRequest(error["message"], param=error["param"], code=error["code"])

    async def catch_up(self) -> None:
        """Wait until all that was forwarded has had its events, but for transcripts."""
        if self.is_running:
            await (await self._update({}))

    async def join(self) -> None:
        if self._running:
            await asyncio.wait([self._running])

    async def close(self) -> None:
        if self._running:
            self._running.cancel()
        await self.join()

    async def parse(self, frame: bytes) -> dict[str, Any]:
        """For the stream. A frame has been checked before it is forwarded."""
        current_account().memory.add(2 * len(frame))
        message: dict[str, Any] = await current_account().run(lambda: json.loads(frame))
        return message

    async def send(self, event: Event) -> None:
        """For the stream."""
        error = event.get("error") if event["type"] == "error" else None
        if event["type"] == "session.updated" or (error and error["event_id"] == _OWN_EVENT):
            self._session = None if error else self._session
            if not (reply := self._replies.popleft()).cancelled():
                reply.set_result(error)
        elif not (error and error["code"] == COMMIT_EMPTY):  # which would stop Pipecat for good
            self._on_event(event)
            await self._outbox.room()

    async def _update(self, settings: dict[str, Any]) -> asyncio.Future[Event | None]:
        """The stream's error, if any. It answers updates in order, after all that came before."""
        update = {"type": "session.update", "event_id": _OWN_EVENT, "session": settings}
        self._replies.append(reply := asyncio.get_running_loop().create_future())
        await self.forward(json.dumps(update).encode())
        return reply

    async def _run(self, inbox: Inbox, model_name: str) -> None:
        try:
            with closing(inbox), self._account.another().charged():
                await LiveStream(
                    self, inbox, self._gateway, model_name, is_announced=True, may_idle=True
                ).run()
        except Exception as error:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            self._on_end(error)
        finally:
            self._inbox, self._seconds = None, inbox.progress.sent
            while self._replies:
                if not (reply := self._replies.popleft()).cancelled():
                    reply.set_result(None)
