"""A total that callers share, of which none can take the last part."""

from collections import Counter
from typing import Self

from antiphon.errors import AntiphonError, Overloaded, TooLarge

# A caller may hold this much of what the others leave. Small reservations may go further, so that
# they still pass when the same caller's large ones are being refused.
_SHARE, _SHARE_IF_SMALL = 3 / 4, 7 / 8


class Budget:
    def __init__(self, total: int, what: str, setting: str, small: int = 0) -> None:
        self.total = total
        self.used = 0
        self._what, self._setting, self._small = what, setting, small
        self._held = Counter[str]()

    def can_resize(self, caller: str, size: int, wanted: int) -> bool:
        own = self._held[caller]
        share = _SHARE_IF_SMALL if wanted <= self._small else _SHARE
        return wanted <= size or own - size + wanted <= share * (self.total - (self.used - own))

    def resize(self, caller: str, size: int, wanted: int) -> None:
        if not self.can_resize(caller, size, wanted):
            raise self._refusal(wanted)
        self._held[caller] += wanted - size
        self.used += wanted - size
        if not self._held[caller]:
            del self._held[caller]

    def _refusal(self, wanted: int) -> AntiphonError:
        limit = f"{self.total:,} {self._what} (limits.{self._setting})"
        if wanted > _SHARE * self.total:
            return TooLarge(f"this request needs more than three quarters of the {limit}")
        return Overloaded(f"this key's requests hold its whole share of the {limit}")


class Reservation:
    """A part of a budget, which is given back at the end of a `with` block."""

    def __init__(self, budget: Budget, caller: str) -> None:
        self._budget, self._caller = budget, caller
        self.size = 0

    def can_add(self, size: int) -> bool:
        return self._budget.can_resize(self._caller, self.size, self.size + size)

    def add(self, size: int) -> None:
        """Raises `Overloaded` or `TooLarge` if there is no room. A negative size gives back."""
        self.resize(self.size + size)

    def resize(self, size: int) -> None:
        self._budget.resize(self._caller, self.size, size)
        self.size = size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.resize(0)
