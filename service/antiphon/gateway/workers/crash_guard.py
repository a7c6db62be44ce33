"""Keeps a request that crashes workers from doing so again and again."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

from cachetools import TTLCache

from antiphon.errors import InvalidRequest
from antiphon.gateway.workers.replica import WorkerLost

STRIKES = 3
REMEMBERED_SECONDS = 600

_MOST_REMEMBERED = 10_000


class CrashGuard:
    """Each request in flight at a crash gets a strike, and a success wipes its strikes out."""

    def __init__(self) -> None:
        self._strikes: TTLCache[bytes, int] = TTLCache(_MOST_REMEMBERED, REMEMBERED_SECONDS)

    @contextmanager
    def watch(self, model: str, content: bytes) -> Iterator[None]:
        """Run the request that `content` identifies on a model, unless it has struck out there."""
        key = model.encode() + hashlib.sha256(content).digest()
        strikes = self._strikes.get(key, 0)
        if strikes >= STRIKES:
            raise InvalidRequest(
                f"a worker was lost each of the last {strikes} times that it ran this request, "
                f"so it is refused for {REMEMBERED_SECONDS // 60} minutes",
                code="request_crashes_worker",
            )
        try:
            yield
        except WorkerLost:
            self._strikes[key] = strikes + 1
            raise
        self._strikes.pop(key, None)
