"""A conversation's items, in order, and the events that tell a client of their changes."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from antiphon.config import Limits
from antiphon.errors import AntiphonError, InvalidRequest
from antiphon.gateway.resources.budget import Reservation
from antiphon_client.types.conversation import (
    FunctionCallItem,
    FunctionOutputItem,
    Item,
    MessageItem,
)
from antiphon_kernels.text.scripts import UNSPACED_LETTER

_ITEM_BYTES = 1000
_COPIES = 4  # of its text: the item's, and those of the request that is made of it


def new_id(prefix: str) -> str:
    """LiveKit keeps no more than 32 characters of one."""
    return f"{prefix}_{secrets.token_hex(11)}"


@dataclass(eq=False)
class Entry:
    item: Item
    # Of an answer that was spoken: each phrase, and how many seconds of it were sent.
    phrases: list[tuple[str, float]] = field(default_factory=list)
    size: int = 0

    @property
    def id(self) -> str:
        assert self.item.id
        return self.item.id

    @property
    def seconds(self) -> float:
        return sum(seconds for _, seconds in self.phrases)

    def shown(self) -> dict[str, Any]:
        return self.item.model_dump(exclude_none=True)

    def cut_at(self, seconds: float) -> None:
        """Keep the words that had begun by then. Within a phrase, time goes by its characters."""
        kept = []
        for text, length in self.phrases:
            if seconds < length:
                begun = round(len(text) * seconds / length)
                if begun and not UNSPACED_LETTER.match(text, begun - 1):
                    begun = (text + " ").index(" ", begun - 1)
                kept.append((text[:begun], seconds))
                break
            kept.append((text, length))
            seconds -= length
        self.phrases = kept
        if isinstance(self.item, MessageItem) and self.item.content[0].type == "output_audio":
            self.item.content[0].transcript = "".join(text for text, _ in kept).strip()


class History:
    """Past `limits.messages` items or `limits.json_bytes`, the oldest turns are deleted."""

    def __init__(self, emit: Callable[..., None], memory: Reservation, limits: Limits) -> None:
        self._emit, self._memory, self._limits = emit, memory, limits
        self.id = new_id("conv")
        self._entries: list[Entry] = []
        self._by_id: dict[str, Entry] = {}

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries)

    def __contains__(self, item_id: str) -> bool:
        return item_id in self._by_id

    @property
    def last_id(self) -> str | None:
        return self._entries[-1].id if self._entries else None

    def get(self, item_id: str, code: str, param: str = "item_id") -> Entry:
        if item_id not in self._by_id:
            message = f"the conversation has no item {item_id!r}"
            raise InvalidRequest(message, param=param, code=code)
        return self._by_id[item_id]

    def add(self, entry: Entry, after: str | None = None) -> None:
        """At the end, after the item with this id, or after `root` at the start."""
        if entry.id in self:
            message = f"the conversation has an item {entry.id!r} already"
            raise InvalidRequest(message, param="item.id", code="item_create_duplicate_item_id")
        place = 0 if after else len(self._entries)
        if after and after != "root":
            before = self.get(after, "item_create_invalid_previous_item_id", "previous_item_id")
            place = self._entries.index(before) + 1
        self._charge(entry)
        self._entries.insert(place, entry)
        self._by_id[entry.id] = entry
        self._announce("conversation.item.added", entry)

    def finish(self, entry: Entry) -> None:
        """It has its final content. One that was deleted meanwhile stays deleted."""
        if self._by_id.get(entry.id) is entry:
            self._announce("conversation.item.done", entry)
            with suppress(AntiphonError):  # it is there by now; the next one is refused
                self._charge(entry)
            self._drop_oldest()

    def delete(self, entry: Entry) -> None:
        self._entries.remove(self._by_id.pop(entry.id))
        self._memory.add(-entry.size)
        self._emit("conversation.item.deleted", item_id=entry.id)

    def _announce(self, kind: str, entry: Entry) -> None:
        is_last = entry is self._entries[-1]
        place = len(self._entries) - 1 if is_last else self._entries.index(entry)
        previous = self._entries[place - 1].id if place else None
        self._emit(kind, item=entry.shown(), previous_item_id=previous)

    def _charge(self, entry: Entry) -> None:
        size = _ITEM_BYTES + _COPIES * _characters(entry.item)
        self._memory.add(size - entry.size)
        entry.size = size

    def _drop_oldest(self) -> None:
        """System messages go last."""
        most_items, most_bytes = self._limits.messages - 2, _COPIES * self._limits.json_bytes
        while self._entries[1:] and (
            len(self._entries) > most_items or self._memory.size > most_bytes
        ):
            turns = (e for e in self._entries[:-1] if getattr(e.item, "role", "") != "system")
            self.delete(next(turns, self._entries[0]))


def _characters(item: Item) -> int:
    match item:
        case MessageItem():
            return len(item.text) + sum(len(part.image_url or "") for part in item.content)
        case FunctionCallItem():
            return len(item.arguments)
        case FunctionOutputItem():
            return len(item.output)
