"""A WebSocket that carries JSON objects."""

import asyncio
from contextlib import suppress
from typing import Any

import pydantic_core
from starlette.requests import ClientDisconnect
from starlette.websockets import WebSocket, WebSocketDisconnect

from antiphon.config import Limits
from antiphon.errors import InvalidRequest
from antiphon.gateway.http.access import KEY_PROTOCOL
from antiphon.gateway.http.bodies import parse_json
from antiphon.gateway.resources.accounts import current_account


class Disconnected(Exception):
    """The client has gone, or has stopped reading."""


class SocketIdle(InvalidRequest):
    """Unlike other mistakes of a client's, this one closes the socket."""

    def __init__(self, seconds: float) -> None:
        cause = f"nothing was sent for {seconds:g} seconds (limits.idle_stream_seconds)"
        super().__init__(cause, code="session_idle")


class JsonSocket:
    def __init__(self, websocket: WebSocket, limits: Limits) -> None:
        self._websocket, self._limits = websocket, limits

    async def accept(self) -> None:
        """A browser that offers subprotocols, to carry its key, needs one of them chosen."""
        offered = [name.strip() for name in self._websocket.scope.get("subprotocols", ())]
        offered.sort(key=lambda name: (name != "realtime", name.startswith(KEY_PROTOCOL)))
        await self._websocket.accept(next(iter(offered), None))

    def spend(self) -> None:
        """Count one more request against the caller's rate limit."""
        self._websocket.state.spend()

    async def receive_frame(self) -> bytes:
        """The text of the next message, or nothing if it is binary."""
        await asyncio.sleep(0)  # messages that have queued up would never suspend the loop
        try:
            message = await self._websocket.receive()
        except RuntimeError as error:  # Starlette's word for a socket that is already closed
            raise Disconnected from error
        if message["type"] == "websocket.disconnect":
            raise Disconnected
        text: str = message.get("text") or ""
        return text.encode()

    async def parse(self, frame: bytes) -> dict[str, Any]:
        """After an error the socket can still be used."""
        if not frame:
            raise InvalidRequest(
                "this socket takes JSON in text frames; audio goes inside, as base64 of raw "
                "audio/pcm, audio/pcmu or audio/pcma"
            )
        current_account().memory.add(len(frame))
        return await parse_json(frame, self._limits, "the message")

    async def send(self, event: dict[str, Any]) -> None:
        await self.send_text(pydantic_core.to_json(event).decode())

    async def send_text(self, text: str) -> None:
        try:
            await self._websocket.send_text(text)
        except (WebSocketDisconnect, ClientDisconnect, RuntimeError) as error:
            raise Disconnected from error

    async def close(self, code: int) -> None:
        with suppress(WebSocketDisconnect, ClientDisconnect, RuntimeError):
            await self._websocket.close(code)
