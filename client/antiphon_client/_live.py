"""An open live stream: audio goes in, and iterating gives typed events."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from contextlib import suppress
from typing import Unpack

from websockets.asyncio.client import ClientConnection as AsyncConnection
from websockets.sync.client import ClientConnection

from antiphon_client import _live_protocol as protocol
from antiphon_client._errors import ConnectionFailed
from antiphon_client._options import LiveOptions
from antiphon_client._requests import Endpoint
from antiphon_client._transport_errors import socket_errors
from antiphon_client.types.live import LiveEvent


class Live:
    """One thread may send while another iterates. Iteration ends after `finish`."""

    def __init__(self, socket: ClientConnection, endpoint: Endpoint) -> None:
        self._socket, self._endpoint = socket, endpoint
        self._reader = protocol.LiveReader()
        self._source_error: Exception | None = None

    def send(self, audio: bytes) -> None:
        self._send(protocol.appends(audio))

    def commit(self) -> None:
        """End the utterance here."""
        self._send([protocol.COMMIT])

    def update(self, **options: Unpack[LiveOptions]) -> None:
        self._send([protocol.update(options)])

    def finish(self) -> None:
        """There is no more audio."""
        self._send(protocol.FINISH)

    def __iter__(self) -> Iterator[LiveEvent]:
        while not self._reader.finished:
            with socket_errors(self._endpoint.url):
                message = self._socket.recv(self._endpoint.timeout)
            if event := self._reader.read(message):
                yield event
        if self._source_error:
            raise self._source_error

    def _send_all(self, audio: Iterable[bytes]) -> None:
        with suppress(ConnectionFailed):  # the reader finds the cause
            try:
                for piece in audio:
                    self.send(piece)
            except Exception as error:
                self._source_error = error
            self.finish()

    def _send(self, messages: Iterable[str]) -> None:
        with socket_errors(self._endpoint.url):
            for message in messages:
                self._socket.send(message)


class AsyncLive:
    """One task may send while another iterates. Iteration ends after `finish`."""

    def __init__(self, socket: AsyncConnection, endpoint: Endpoint) -> None:
        self._socket, self._endpoint = socket, endpoint
        self._reader = protocol.LiveReader()
        self._source_error: Exception | None = None

    async def send(self, audio: bytes) -> None:
        await self._send(protocol.appends(audio))

    async def commit(self) -> None:
        """End the utterance here."""
        await self._send([protocol.COMMIT])

    async def update(self, **options: Unpack[LiveOptions]) -> None:
        await self._send([protocol.update(options)])

    async def finish(self) -> None:
        """There is no more audio."""
        await self._send(protocol.FINISH)

    async def __aiter__(self) -> AsyncIterator[LiveEvent]:
        while not self._reader.finished:
            with socket_errors(self._endpoint.url):
                message = await asyncio.wait_for(self._socket.recv(), self._endpoint.timeout)
            if event := self._reader.read(message):
                yield event
        if self._source_error:
            raise self._source_error

    async def _send_all(self, audio: AsyncIterable[bytes]) -> None:
        with suppress(ConnectionFailed):  # the reader finds the cause
            try:
                async for piece in audio:
                    await self.send(piece)
            except Exception as error:
                self._source_error = error
            await self.finish()

    async def _send(self, messages: Iterable[str]) -> None:
        with socket_errors(self._endpoint.url):
            for message in messages:
                await self._socket.send(message)
