"""The events of one stream, on their way to its reader."""

import asyncio

from antiphon.speech.messages import LiveEvent

_ROOM = 64


class LiveEventQueue:
    """Putting never blocks, so a cancelled task loses nothing. Producers wait for `room` first."""

    def __init__(self) -> None:
        self._events: asyncio.Queue[LiveEvent | None] = asyncio.Queue()
        self._taken = asyncio.Event()

    def put(self, event: LiveEvent | None) -> None:
        """None ends the stream."""
        self._events.put_nowait(event)

    async def get(self) -> LiveEvent | None:
        event = await self._events.get()
        self._taken.set()
        return event

    async def room(self) -> None:
        while self._events.qsize() >= _ROOM:
            self._taken.clear()
            await self._taken.wait()
