"""An open spoken conversation: audio and text go in, and iterating gives typed events."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from typing import Unpack

from websockets.asyncio.client import ClientConnection as AsyncConnection
from websockets.sync.client import ClientConnection

from antiphon_client import _live_protocol
from antiphon_client import _talk_protocol as protocol
from antiphon_client._options import TalkOptions
from antiphon_client._requests import Endpoint
from antiphon_client._transport_errors import socket_errors
from antiphon_client.types.talk import TalkEvent


class Talk:
    """One thread may send while another iterates."""

    def __init__(self, socket: ClientConnection, endpoint: Endpoint) -> None:
        self._socket, self._endpoint = socket, endpoint

    def send(self, audio: bytes) -> None:
        self._send(*_live_protocol.appends(audio))

    def commit(self) -> None:
        """End the user's turn here. Unlike a pause, that brings no response."""
        self._send(_live_protocol.COMMIT)

    def add_text(self, text: str) -> None:
        self._send(protocol.user_text(text))

    def add_output(self, call_id: str, output: str) -> None:
        self._send(protocol.function_output(call_id, output))

    def respond(self, instructions: str | None = None) -> None:
        """Ask for a response, with other instructions than the session's if they are given."""
        self._send(protocol.event("response.create", response={"instructions": instructions}))

    def cancel(self) -> None:
        self._send(protocol.event("response.cancel"))

    def truncate(self, item_id: str, audio_end_ms: int) -> None:
        """Say where playing stopped, so that the history keeps only what was heard."""
        fields = {"item_id": item_id, "content_index": 0, "audio_end_ms": audio_end_ms}
        self._send(protocol.event("conversation.item.truncate", **fields))

    def retrieve(self, item_id: str) -> None:
        self._send(protocol.event("conversation.item.retrieve", item_id=item_id))

    def delete(self, item_id: str) -> None:
        self._send(protocol.event("conversation.item.delete", item_id=item_id))

    def update(self, **options: Unpack[TalkOptions]) -> None:
        self._send(protocol.update(options))

    def __iter__(self) -> Iterator[TalkEvent]:
        while True:
            if event := protocol.read(self._receive()):
                yield event

    def _open(self, options: TalkOptions) -> None:
        self.update(**options)
        while not protocol.is_updated(self._receive()):
            pass

    def _receive(self) -> str | bytes:
        with socket_errors(self._endpoint.url):
            return self._socket.recv(self._endpoint.timeout)

    def _send(self, *messages: str) -> None:
        with socket_errors(self._endpoint.url):
            for message in messages:
                self._socket.send(message)


class AsyncTalk:
    """One task may send while another iterates."""

    def __init__(self, socket: AsyncConnection, endpoint: Endpoint) -> None:
        self._socket, self._endpoint = socket, endpoint

    async def send(self, audio: bytes) -> None:
        await self._send(*_live_protocol.appends(audio))

    async def commit(self) -> None:
        """End the user's turn here. Unlike a pause, that brings no response."""
        await self._send(_live_protocol.COMMIT)

    async def add_text(self, text: str) -> None:
        await self._send(protocol.user_text(text))

    async def add_output(self, call_id: str, output: str) -> None:
        await self._send(protocol.function_output(call_id, output))

    async def respond(self, instructions: str | None = None) -> None:
        """Ask for a response, with other instructions than the session's if they are given."""
        await self._send(protocol.event("response.create", response={"instructions": instructions}))

    async def cancel(self) -> None:
        await self._send(protocol.event("response.cancel"))

    async def truncate(self, item_id: str, audio_end_ms: int) -> None:
        """Say where playing stopped, so that the history keeps only what was heard."""
        fields = {"item_id": item_id, "content_index": 0, "audio_end_ms": audio_end_ms}
        await self._send(protocol.event("conversation.item.truncate", **fields))

    async def retrieve(self, item_id: str) -> None:
        await self._send(protocol.event("conversation.item.retrieve", item_id=item_id))

    async def delete(self, item_id: str) -> None:
        await self._send(protocol.event("conversation.item.delete", item_id=item_id))

    async def update(self, **options: Unpack[TalkOptions]) -> None:
        await self._send(protocol.update(options))

    async def __aiter__(self) -> AsyncIterator[TalkEvent]:
        while True:
            if event := protocol.read(await self._receive()):
                yield event

    async def _open(self, options: TalkOptions) -> None:
        await self.update(**options)
        while not protocol.is_updated(await self._receive()):
            pass

    async def _receive(self) -> str | bytes:
        with socket_errors(self._endpoint.url):
            return await asyncio.wait_for(self._socket.recv(), self._endpoint.timeout)

    async def _send(self, *messages: str) -> None:
        with socket_errors(self._endpoint.url):
            for message in messages:
                await self._socket.send(message)
