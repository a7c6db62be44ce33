"""A cache of values that are slow to make."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from cachetools import Cache, LRUCache

Value = TypeVar("Value")


@dataclass
class _Making(Generic[Value]):
    task: asyncio.Task[tuple[Value, int]]
    waiters: int = 0


class SingleFlightCache(Generic[Value]):
    """Makes each value once, however many wait for it, and keeps the latest within some bytes.

    The making stops when its last waiter leaves. A failure is not kept.
    """

    def __init__(self, most_bytes: int) -> None:
        # A value larger than the whole cache is kept alone.
        self._made = LRUCache[Hashable, tuple[Value, int]](
            most_bytes, lambda entry: min(entry[1], most_bytes)
        )
        self._making: dict[Hashable, _Making[Value]] = {}

    async def get(
        self, key: Hashable, make: Callable[[], Coroutine[Any, Any, tuple[Value, int]]]
    ) -> Value:
        """`make` gives the value, and the bytes that keeping it takes."""
        if entry := self._made.get(key):
            return entry[0]
        if key not in self._making:
            self._making[key] = _Making(asyncio.create_task(make()))
        making = self._making[key]
        making.waiters += 1
        try:
            self._made[key] = entry = await asyncio.shield(making.task)
            return entry[0]
        finally:
            making.waiters -= 1
            if not making.waiters:
                self._making.pop(key).task.cancel()

    def values(self) -> list[Value]:
        return [value for _, (value, _) in self._entries()]

    def drop(self, is_unwanted: Callable[[Value], bool]) -> None:
        for key, (value, _) in self._entries():
            if is_unwanted(value):
                del self._made[key]

    def drop_keys(self, is_unwanted: Callable[[Any], bool]) -> None:
        for key in list(filter(is_unwanted, self._made)):
            del self._made[key]

    def cancel(self) -> None:
        for making in self._making.values():
            making.task.cancel()

    def _entries(self) -> list[tuple[Hashable, tuple[Value, int]]]:
        """Looking at them must not count as a use."""
        return [(key, Cache.__getitem__(self._made, key)) for key in self._made]
