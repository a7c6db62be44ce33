"""A WebSocket that carries JSON objects."""

from contextlib import suppress
from typing import Any

import pydantic_core
from starlette.requests import ClientDisconnect
from starlette.websockets import WebSocket, WebSocketDisconnect

from antiphon.config import Limits
from antiphon.errors import InvalidRequest
from antiphon.gateway.http.access import KEY_PROTOCOL
from antiphon.gateway.http.bodies import parse_json


class Disconnected(Exception):
    """The client has gone, or has stopped reading."""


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

    async def receive(self) -> dict[str, Any]:
        """The next object. After an `InvalidRequest` the socket can still be used."""
        return self.parse(await self.receive_frame())

    async def receive_frame(self) -> bytes:
        """The text of the next message, or nothing if it is binary."""
        try:
            message = await self._websocket.receive()
        except RuntimeError as error:  # Starlette's word for a socket that is already closed
            raise Disconnected from error
        if message["type"] == "websocket.disconnect":
            raise Disconnected
        text: str = message.get("text") or ""
        return text.encode()

    def parse(self, frame: bytes) -> dict[str, Any]:
        if not frame:
            raise InvalidRequest(
                "this socket takes JSON in text frames; audio goes inside, as base64 of raw "
                "audio/pcm, audio/pcmu or audio/pcma"
            )
        return parse_json(frame, self._limits, "the message")

    async def send(self, event: dict[str, Any]) -> None:
        text = pydantic_core.to_json(event).decode()
        try:
            await self._websocket.send_text(text)
        except (WebSocketDisconnect, ClientDisconnect, RuntimeError) as error:
            raise Disconnected from error

    async def close(self, code: int) -> None:
        with suppress(WebSocketDisconnect, ClientDisconnect, RuntimeError):
            await self._websocket.close(code)
