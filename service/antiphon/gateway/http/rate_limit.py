"""A token bucket for each caller."""

import math

from antiphon.errors import Overloaded


class RateLimit:
    """A caller may spend a minute's requests at once, and gets them back evenly."""

    def __init__(self, per_minute: int | None) -> None:
        self._per_minute = per_minute
        self._full_at: dict[int | None, float] = {}

    def spend(self, caller: int | None, now: float) -> None:
        if not self._per_minute:
            return
        full_at = max(now, self._full_at.get(caller, now)) + 60 / self._per_minute
        if (wait := full_at - now - 60) > 1e-6:
            raise Overloaded(
                f"this key has passed {self._per_minute} requests a minute "
                "(limits.requests_per_minute)",
                code="rate_limit_exceeded",
                retry_after=math.ceil(wait),
            )
        self._full_at[caller] = full_at
