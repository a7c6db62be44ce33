"""Which static shape serves a request, and which captured shapes are kept."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast


def bucket(size: int, smallest: int = 1, steps_per_doubling: int = 1) -> int:
    """Round `size` up to one of few values: `smallest`, then even steps within each doubling.

    With four steps a size grows by under a quarter; with one, it becomes a power of two.
    """
    if size <= smallest:
        return smallest
    floor = smallest << (((size - 1) // smallest).bit_length() - 1)
    step = max(1, floor // steps_per_doubling)
    return floor + -(-(size - floor) // step) * step


def bucket_frames(frames: int) -> int:
    """A decoder never visits its padding, so coarse steps cost it only memory."""
    return bucket(frames, 128)


Entry = TypeVar("Entry")


class GraphCache:
    """Keeps the entries used most recently, up to a count and a size. The newest always stays.

    An entry's `memory` has bytes by address, so that what several hold, such as an LM, counts once.
    """

    def __init__(self, max_entries: int, max_bytes: int) -> None:
        self._max_entries = max_entries
        self._max_bytes = max_bytes
        self._entries: OrderedDict[Hashable, Any] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def nbytes(self) -> int:
        blocks = {block for entry in self._entries.values() for block in entry.memory.items()}
        return sum(size for _, size in blocks)

    def get(self, key: Hashable, build: Callable[[], Entry]) -> Entry:
        """The entry for `key`, which is built if it is not there."""
        if key in self._entries:
            self._entries.move_to_end(key)
            return cast(Entry, self._entries[key])
        entry = self._entries[key] = build()
        while len(self) > 1 and (len(self) > self._max_entries or self.nbytes > self._max_bytes):
            self._entries.popitem(last=False)
        return entry

    def clear(self) -> None:
        self._entries.clear()
