"""The events that wait to be sent.

Putting one never waits, so a change of state and its events are one step that no cancellation
can split. Whatever makes many events waits for `room` between them.
"""

import asyncio
from collections import deque
from typing import Any

from antiphon.gateway.http.json_socket import JsonSocket
from antiphon.gateway.realtime.events import Event, event


class Outbox:
    def __init__(self) -> None:
        self._events: deque[Event] = deque()
        self._has_more, self._is_empty = asyncio.Event(), asyncio.Event()
        self._is_empty.set()

    def emit(self, kind: str, **fields: Any) -> None:
        self.put(event(kind, **fields))

    def put(self, outgoing: Event) -> None:
        self._events.append(outgoing)
        self._has_more.set()
        self._is_empty.clear()

    async def room(self) -> None:
        await self._is_empty.wait()

    async def send_to(self, socket: JsonSocket) -> None:
        while await self._has_more.wait():
            while self._events:
                await socket.send(self._events.popleft())
            self._has_more.clear()
            self._is_empty.set()
