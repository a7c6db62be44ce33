"""Who goes next, and who may have more. No tasks, threads or clocks."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

Item = TypeVar("Item", bound=Hashable)


def has_room(held: Mapping[str, float], caller: str, amount: float, limit: float) -> bool:
    """Whether `caller` may take `amount` of something, given what each caller holds of it.

    One caller may fill the limit. Others can then still have up to an equal share, and so the
    total can pass the limit, though never twice it. An amount above the limit counts as the limit.
    """
    amount = min(amount, limit)
    holders = {name: min(each, limit) for name, each in held.items() if each > 0}
    total = sum(holders.values()) + amount
    share = limit / len(holders.keys() | {caller})
    is_within_share = holders.get(caller, 0) + amount <= share
    return not amount or total <= limit or (is_within_share and total <= 2 * limit)


class _Entry(NamedTuple):
    caller: str
    cost: float
    due: float  # on its caller's count of work served


@dataclass
class _Account(Generic[Item]):
    served: float
    items: dict[Item, _Entry] = field(default_factory=dict)


class FairQueue(Generic[Item]):
    """Weighted fair queueing: an item's place is when it would end if all were served at once.

    So callers get equal amounts of work, however many items each has. Small items pass large
    ones, a caller's own too, and nothing waits for ever.
    """

    def __init__(self) -> None:
        self._now = 0.0  # the work that a caller who was always waiting would have had
        self._accounts: dict[str, _Account[Item]] = {}  # of callers that wait, or are ahead
        self._entries: dict[Item, _Entry] = {}
        self._order: list[Item] | None = None

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Item]:
        """In the order of service. The queue may change meanwhile."""
        if self._order is None:
            ends = {}
            for account in self._accounts.values():
                end = account.served
                for item, entry in sorted(account.items.items(), key=lambda pair: pair[1].due):
                    ends[item] = end = end + entry.cost
            self._order = sorted(self._entries, key=ends.__getitem__)
        return iter(self._order)

    def push(self, item: Item, caller: str, cost: float, size: float | None = None) -> None:
        """`size`, if given, takes the place of `cost` in the order of one caller's items."""
        account = self._accounts.setdefault(caller, _Account(self._now))
        due = account.served + (cost if size is None else size) * (len(account.items) + 1)
        account.items[item] = self._entries[item] = _Entry(caller, cost, due)
        self._order = None

    def take(self, item: Item) -> Item:
        """Remove an item to serve it, and charge its caller."""
        caller, cost, _ = self._entries[item]
        self._now += cost / sum(bool(account.items) for account in self._accounts.values())
        account = self._accounts[caller]
        account.served = max(account.served + cost, self._now)  # credit cannot be saved up
        self.discard(item)
        return item

    def discard(self, item: Item) -> None:
        """Remove an item, if it is there, at no charge."""
        if entry := self._entries.pop(item, None):
            del self._accounts[entry.caller].items[item]
            self._order = None
            self._accounts = {
                caller: account
                for caller, account in self._accounts.items()
                if account.items or account.served > self._now
            }
