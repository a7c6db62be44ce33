"""A socket that carries several requests at once, each with its own account."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from fastapi import WebSocket, status

from antiphon.errors import AntiphonError, Overloaded
from antiphon.gateway.http.json_socket import Disconnected, JsonSocket
from antiphon.gateway.resources.accounts import current_account
from antiphon.gateway.state import GatewayState
from antiphon.system.concurrency import first_of


class RequestMultiplexer(ABC):
    def __init__(self, websocket: WebSocket, gateway: GatewayState) -> None:
        self._socket, self._gateway = JsonSocket(websocket, gateway.limits), gateway
        self._requests: set[asyncio.Task[None]] = set()
        self._last_active = time.monotonic()

    async def serve(self) -> None:
        """Until the client leaves, the socket is idle, or the gateway has drained."""
        await self._socket.accept()
        with suppress(Disconnected):
            try:
                code = await first_of(self._read(), self._drained(), self._idle())
            finally:
                for task in self._requests:
                    task.cancel()
                await asyncio.gather(*self._requests, return_exceptions=True)
            await self._socket.close(code)

    @abstractmethod
    async def _handle(self, message: dict[str, Any]) -> None:
        """Act on a message, without waiting for any answer to it."""

    @abstractmethod
    async def _report(self, error: AntiphonError) -> None:
        """Send an error that belongs to no request."""

    @abstractmethod
    async def _end_idle(self, seconds: float) -> int:
        """Gives the close code."""

    def _start(self, answer: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        """Admit a request, or raise. It takes on the memory that its message holds."""
        if self._gateway.drain.begun.is_set():
            raise self._gateway.drain.refusal()
        if len(self._requests) >= (most := self._gateway.limits.queued_requests):
            raise Overloaded(f"this socket has {most} requests open (limits.queued_requests)")
        self._socket.spend()
        account = current_account().hand_over()

        async def run() -> None:
            with suppress(Disconnected), account.charged():
                await answer()

        def end(task: asyncio.Task[None]) -> None:
            account.release()  # it may never have started
            self._requests.discard(task)
            self._last_active = time.monotonic()

        task = asyncio.create_task(run())
        task.add_done_callback(end)
        self._requests.add(task)
        return task

    async def _read(self) -> int:
        while True:
            await self._take(await self._socket.receive_frame())

    async def _take(self, frame: bytes) -> None:
        self._last_active = time.monotonic()
        try:
            with current_account().another().charged():
                await self._handle(await self._socket.parse(frame))
        except AntiphonError as error:
            await self._report(error)

    async def _drained(self) -> int:
        await self._gateway.drain.begun.wait()
        while self._requests:
            await asyncio.wait(self._requests)
        return status.WS_1012_SERVICE_RESTART

    async def _idle(self) -> int:
        seconds = self._gateway.limits.idle_stream_seconds
        while (left := self._last_active + seconds - time.monotonic()) > 0 or self._requests:  # noqa: ASYNC110
            await asyncio.sleep(left if left > 0 else seconds)
        return await self._end_idle(seconds)
