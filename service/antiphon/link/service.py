"""What a worker needs from the model that it serves."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Collection
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from antiphon.errors import Unavailable
from antiphon.link.messages import ModelInfo
from antiphon.system.rank_status import RankStatus

# Gives the local file that holds the LM with this digest, fetching it first if need be.
LmFetcher = Callable[[str], Awaitable[Path]]


class LmDamaged(Unavailable):
    """The gateway's own file is not the one that it had."""

    CODE = "lm_damaged"

    def explained(self, name: str, *, is_upload: bool) -> Unavailable:
        remedy = "upload it again" if is_upload else "put the file back, or restart the service"
        message = f"the LM {name!r} cannot be used: {self.message}; {remedy}"
        return Unavailable(message, param="lm", code=self.CODE)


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


@runtime_checkable
class LmHolder(Protocol):
    """A service that keeps LMs in memory."""

    def keep_lms(self, digests: Collection[str]) -> None:
        """Drop the others, and all that was made of them."""
