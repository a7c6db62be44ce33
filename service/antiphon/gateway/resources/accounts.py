"""What each request holds of the gateway's resources. It is all given back when that ends."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

from antiphon.config import Limits
from antiphon.gateway.resources.budget import Budget, Reservation
from antiphon.gateway.resources.pacing import WorkPacer
from antiphon.system.concurrency import uninterrupted

Result = TypeVar("Result")

INLINE_BYTES = 128 << 10  # work on less is about as quick as a trip to a thread
_SMALL_BYTES = 2 << 20

_current: ContextVar["Account"] = ContextVar("account")


class GatewayResources:
    def __init__(self, limits: Limits) -> None:
        memory, disk = limits.buffer_total, limits.spool_total
        self.memory = Budget(memory, "bytes for bodies in memory", "buffer_bytes", _SMALL_BYTES)
        self.disk = Budget(disk, "bytes for uploads on disk", "spool_bytes", _SMALL_BYTES)
        self.connections = Budget(limits.connections, "connections", "connections")
        self.pacer = WorkPacer()


class Account:
    def __init__(self, resources: GatewayResources, caller: str) -> None:
        self._resources, self._caller = resources, caller
        self.memory = Reservation(resources.memory, caller)
        self.disk = Reservation(resources.disk, caller)

    def another(self) -> "Account":
        """An empty one of the same caller, for something that ends sooner than its socket."""
        self._resources.pacer.note(self._caller)
        return Account(self._resources, self._caller)

    @contextmanager
    def charged(self) -> Iterator[None]:
        """It is `current_account()` within this, and is empty afterwards."""
        outer = _current.get(self)
        _current.set(self)
        try:
            yield
        finally:
            self.release()
            _current.set(outer)  # not `reset`: a generator may be closed in another context

    def hand_over(self) -> "Account":
        """Another, that takes on the memory which this one holds."""
        other = self.another()
        other.memory, self.memory = self.memory, other.memory
        return other

    def release(self) -> None:
        self.memory.resize(0)
        self.disk.resize(0)

    def turn(self, size: int) -> AbstractAsyncContextManager[None]:
        return self._resources.pacer.turn(self._caller, size)

    async def run(self, work: Callable[[], Result], size: int | None = None) -> Result:
        """Do work that grows with `size` bytes, or else with the memory that the account holds."""
        size = self.memory.size if size is None else size
        if size <= INLINE_BYTES:
            return work()
        async with self.turn(size):
            return await in_thread(work)


async def in_thread(work: Callable[[], Result]) -> Result:
    """A cancellation waits for the work, since that still holds its memory and its files."""
    return await uninterrupted(asyncio.to_thread(work))


def current_account() -> Account:
    """Outside a request, one that shares nothing with any other."""
    return _current.get(None) or Account(GatewayResources(Limits.model_construct()), "")
