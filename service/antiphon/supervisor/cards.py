"""How models share a GPU. Decisions only: nothing here measures.

A model takes much of its memory only when it meets its largest batch, so what a card has free is
not what is left to give away. Each model has a claim instead, which includes room for its batches.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

LEAST_WORKSPACE_BYTES, _MOST_WORKSPACE_BYTES = 500_000_000, 4_000_000_000


class Card(NamedTuple):
    capacity: int  # what it would have free with none of our models on it
    free: int
    claimed: int = 0

    @property
    def unclaimed(self) -> int:
        return min(self.free, self.capacity - self.claimed)


class Neighbour(NamedTuple):
    """A model that is to share the card, and is not loaded."""

    need: int
    stays_loaded: bool
    fills_card: bool = False


class CardLedger:
    """A container cannot see whose a card's memory is, so its capacity is inferred."""

    def __init__(self) -> None:
        self._capacities: dict[str, int] = {}

    def cards(
        self, free: Mapping[str, int], held: Mapping[str, int], claimed: Mapping[str, int]
    ) -> dict[str, Card]:
        """Our models hold at least `held`. What they have taken since is within their claims."""
        known = {card: size for card, size in self._capacities.items() if claimed.get(card)}
        self._capacities = capacities = {
            card: max(known.get(card, 0), size + held.get(card, 0)) for card, size in free.items()
        }
        return {card: Card(capacities[card], free[card], claimed.get(card, 0)) for card in free}


def workspace_bytes(capacity: int) -> int:
    """For a process's activations, graphs and LMs. With less, a speech model's batches shrink."""
    return min(max(capacity // 8, LEAST_WORKSPACE_BYTES), _MOST_WORKSPACE_BYTES)


def claim(estimate: int, measured: int) -> int:
    """Of a loaded model, given what its load took."""
    return max(estimate, measured + LEAST_WORKSPACE_BYTES)


def bytes_to_leave(card: Card, need: int, neighbours: Sequence[Neighbour]) -> int:
    """What a model that needs `need`, and whose cache would take the rest, must leave free.

    On-demand models can make way for each other, so the largest that fits gets room, and the others
    up to a quarter of the card. Caches that stay loaded share what is left evenly.
    """
    spare = max(0, card.unclaimed - need)
    planned = min(spare, sum(each.need for each in neighbours if each.stays_loaded))
    most = (spare - planned) * 3 // 4
    later = [each.need for each in neighbours if not each.stays_loaded and each.need <= most]
    planned += max([min(sum(later), card.capacity // 4, most), *later])
    caches = sum(each.stays_loaded and each.fills_card for each in neighbours)
    planned += (spare - planned) * caches // (caches + 1)
    return card.free - card.unclaimed + planned + LEAST_WORKSPACE_BYTES
