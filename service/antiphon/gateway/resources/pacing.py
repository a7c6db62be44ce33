"""Keeps work that grows with a request's size from crowding out the event loop.

A thread is not enough, since it shares the interpreter's lock and the machine's cores. So each
caller's heavy work goes one step at a time, and rests between steps while others are about.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from cachetools import LRUCache

_LARGE_BYTES = 1 << 20  # smaller steps have a lane of their own, and pass these
_SHARE_OF_A_CORE = 1 / 4
_BURST_SECONDS = 1  # a lane that has been idle may be this far ahead of its share
_RECENT_SECONDS = 10
_MOST_LANES = 10_000
_REFUSALS_PER_SECOND = 50
_LONGEST_DELAY_SECONDS = 10


@dataclass
class _Lane:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    next_step: float = 0


class WorkPacer:
    def __init__(self) -> None:
        self._lanes = LRUCache[tuple[str, bool], _Lane](_MOST_LANES)
        self._next_refusal = LRUCache[str, float](_MOST_LANES)
        self._latest = deque[tuple[str, float]](maxlen=2)  # two different callers, and when

    def note(self, caller: str) -> None:
        if self._latest and self._latest[-1][0] == caller:
            self._latest.pop()
        self._latest.append((caller, time.monotonic()))

    @asynccontextmanager
    async def turn(self, caller: str, size: int) -> AsyncIterator[None]:
        """Do one step, over `size` bytes, within this."""
        lane = self._lanes.setdefault((caller, size > _LARGE_BYTES), _Lane())
        async with lane.lock:
            await asyncio.sleep(lane.next_step - time.monotonic())
            began, spent = time.monotonic(), time.process_time()
            try:
                yield
            finally:
                if self._has_company(caller):
                    period = (time.process_time() - spent) / _SHARE_OF_A_CORE
                    lane.next_step = max(lane.next_step, began - _BURST_SECONDS) + period

    def refusal_delay(self, caller: str, now: float) -> float:
        """Callers that try again at once would otherwise fill the loop with their refusals."""
        due = max(self._next_refusal.get(caller, 0), now - _BURST_SECONDS)
        due = min(due, now + _LONGEST_DELAY_SECONDS)
        self._next_refusal[caller] = due + 1 / _REFUSALS_PER_SECOND
        return max(0, due - now)

    def _has_company(self, caller: str) -> bool:
        since = time.monotonic() - _RECENT_SECONDS
        return any(seen > since for other, seen in self._latest if other != caller)
