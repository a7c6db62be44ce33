"""What a worker needs from the model that it serves."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any, Protocol

from antiphon.link.messages import ModelInfo
from antiphon.system.rank_status import RankStatus

# Gives the local file that holds the LM with this digest, fetching it first if need be.
LmFetcher = Callable[[str], Awaitable[Path]]


class WorkerService(Protocol):
    """Runs on the worker's event loop, so heavy work belongs on other threads."""

    @property
    def info(self) -> ModelInfo: ...

    def run(self, job: Any, inputs: AsyncIterator[Any]) -> AsyncGenerator[Any, None]:
        """Serve one request. An abort cancels it; an `AntiphonError` reaches the caller."""

    def ranks(self) -> list[RankStatus]: ...

    def limit_threads(self, threads: int | None) -> None:
        """Run the model on no more than this many, from its next batch on. None ends the limit."""

    def check(self) -> None:
        """Raise `Unavailable` if the model can no longer serve. Called at every heartbeat."""

    async def close(self) -> None: ...
