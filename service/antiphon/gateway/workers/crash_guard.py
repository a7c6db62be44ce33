"""Keeps a request that crashes workers from doing so again and again."""

import hashlib
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from antiphon.errors import InvalidRequest
from antiphon.gateway.workers.replica import WorkerLost

STRIKES = 3
REMEMBERED_SECONDS = 600

_MOST_REMEMBERED = 10_000


class CrashGuard:
    """Each request in flight at a crash gets a strike, and a success wipes its strikes out."""

    def __init__(self) -> None:
        self._strikes: OrderedDict[bytes, tuple[int, float]] = OrderedDict()  # oldest first

    @contextmanager
    def watch(self, model: str, content: bytes) -> Iterator[None]:
        """Run the request that `content` identifies on a model, unless it has struck out there."""
        key = model.encode() + hashlib.sha256(content).digest()
        strikes, last = self._strikes.get(key, (0, 0.0))
        if time.monotonic() - last > REMEMBERED_SECONDS:
            strikes = 0
        if strikes >= STRIKES:
            raise InvalidRequest(
                f"a worker was lost each of the last {strikes} times that it ran this request, "
                f"so it is refused for {REMEMBERED_SECONDS // 60} minutes",
                code="request_crashes_worker",
            )
        try:
            yield
        except WorkerLost:
            self._strikes[key] = (strikes + 1, time.monotonic())
            self._strikes.move_to_end(key)
            if len(self._strikes) > _MOST_REMEMBERED:
                self._strikes.popitem(last=False)
            raise
        self._strikes.pop(key, None)
