"""A semaphore and a thread pool that callers share fairly. Both serve any thread's event loop.

Use `FairThreads` in place of `asyncio.to_thread`, and `FairSemaphore` in place of a lock. Both read
the caller from a context variable. A long loop calls `pause_point()`, to be stopped or passed.
"""

import asyncio
import contextvars
import threading
from bisect import bisect_left
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from antiphon.system.callers import caller_id
from antiphon.system.fair_queue import FairQueue, has_room
from antiphon_kernels.interruption import at_pause_points

Result = TypeVar("Result")


@dataclass(eq=False)
class _Lane:
    waiting: FairQueue["_Ticket"] = field(default_factory=FairQueue)
    held: Counter[str] = field(default_factory=Counter)


@dataclass(eq=False)
class _Ticket:
    lane: _Lane
    caller: str
    units: int
    granted: Future[None] = field(default_factory=Future)


class FairSemaphore:
    """Waiters go in the order of a `FairQueue`, as soon as `has_room` lets them.

    Work that has begun keeps its place. So `size_classes`, which are ascending costs, divide it
    into lanes, each with the whole capacity, and small work never waits for large.
    """

    def __init__(self, capacity: int, size_classes: Sequence[float] = ()) -> None:
        self._capacity, self._size_classes = capacity, size_classes
        self._lanes = [_Lane() for _ in range(len(size_classes) + 1)]
        self._lock = threading.RLock()

    @asynccontextmanager
    async def hold(self, cost: float, units: int = 1) -> AsyncIterator[None]:
        release = await self.acquire(cost, units)
        try:
            yield
        finally:
            release()

    async def acquire(self, cost: float, units: int = 1) -> Callable[[], None]:
        """Take `units` of the capacity for the current caller. Gives what returns them."""
        ticket = _Ticket(self._lanes[bisect_left(self._size_classes, cost)], caller_id.get(), units)
        ticket.granted.set_running_or_notify_cancel()  # a cancelled waiter must not cancel it
        with self._lock:
            ticket.lane.waiting.push(ticket, ticket.caller, cost)
            self._grant(ticket.lane)
        try:
            if not ticket.granted.done():
                await asyncio.wrap_future(ticket.granted)
        except asyncio.CancelledError:
            self._release(ticket)
            raise
        return lambda: self._release(ticket)

    def _release(self, ticket: _Ticket) -> None:
        with self._lock:
            ticket.lane.waiting.discard(ticket)
            if ticket.granted.done():
                ticket.lane.held -= Counter({ticket.caller: ticket.units})
            self._grant(ticket.lane)

    def _grant(self, lane: _Lane) -> None:
        blocked: set[str] = set()
        for ticket in lane.waiting:
            if ticket.caller in blocked:
                continue
            if has_room(lane.held, ticket.caller, ticket.units, self._capacity):
                lane.held[ticket.caller] += ticket.units
                lane.waiting.take(ticket).granted.set_result(None)
            else:
                blocked.add(ticket.caller)


class FairThreads:
    """Threads behind a `FairSemaphore`. Work that nobody awaits stops at its next pause point."""

    def __init__(
        self,
        name: str,
        threads: int,
        size_classes: Sequence[float] = (),
        give_way: Callable[[], object] = lambda: None,
    ) -> None:
        """`give_way` is called at each pause point, and may block for more urgent work."""
        self._give_way = give_way
        self._turns = FairSemaphore(threads, size_classes)
        self._pool = ThreadPoolExecutor(2 * threads * (len(size_classes) + 1), name)

    async def run(self, cost: float, work: Callable[..., Result], *arguments: Any) -> Result:
        abandoned = threading.Event()

        def pause() -> None:
            self._give_way()
            if abandoned.is_set():
                raise asyncio.CancelledError

        def call() -> Result:
            with at_pause_points(pause):
                return work(*arguments)

        release = await self._turns.acquire(cost)
        running = self._pool.submit(contextvars.copy_context().run, call)
        running.add_done_callback(lambda _: release())
        try:
            return await asyncio.wrap_future(running)
        finally:
            abandoned.set()
