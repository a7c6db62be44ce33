"""Keeps one replica running."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any, Protocol

from msgspec.structs import replace

from antiphon.errors import StartupError
from antiphon.kinds import ModelSpec
from antiphon.supervisor.replica_processes import ReplicaProcesses
from antiphon.system.concurrency import first_of
from antiphon.worker.assignment import WorkerAssignment

log = logging.getLogger(__name__)

_STOP_GRACE_SECONDS = 5
_LONGEST_BACKOFF_SECONDS = 30
_STEADY_SECONDS = 60  # a replica that served this long starts again without delay

SpecAdjustment = Callable[[ModelSpec], ModelSpec]


class WorkerRegistry(Protocol):
    """Where workers join: the gateway's listener. A replica is whatever `joined` gives."""

    async def joined(self, worker_id: str) -> Any: ...

    async def left(self, replica: Any) -> str: ...

    def drop(self, replica: Any, reason: str) -> None: ...

    def retire(self, replica: Any) -> None: ...

    def limit_threads(self, replica: Any, threads: int | None) -> None: ...


class ReplicaSupervisor:
    def __init__(self, assignment: WorkerAssignment, registry: WorkerRegistry) -> None:
        self._assignment, self._registry = assignment, registry
        self._group: ReplicaProcesses | None = None
        self.has_served = asyncio.Event()
        self.joined: Any = None  # what the registry gave for its latest worker
        self.restart_reason: str | None = None  # set while it is being started again

    @property
    def pids(self) -> list[int]:
        return self._group.pids if self._group else []

    def retire(self) -> None:
        """It is about to be stopped on purpose: it gets no more work, and its going is no loss."""
        if self.joined:
            self._registry.retire(self.joined)

    def adjust(self, adjusted: SpecAdjustment) -> None:
        """Change its table, before it runs."""
        self._assignment = replace(self._assignment, spec=adjusted(self._assignment.spec))

    async def run(self) -> None:
        """Run until cancelled. Only a failure of the very first start is fatal."""
        backoff = 0.0
        while True:
            reason, served = await self._run_once()
            if not self.has_served.is_set():
                raise StartupError(reason)
            self.restart_reason = reason
            backoff = (
                0 if served > _STEADY_SECONDS else min(2 * backoff + 0.5, _LONGEST_BACKOFF_SECONDS)
            )
            log.warning("restarting %s in %g s: %s", self._assignment.name, backoff, reason)
            await asyncio.sleep(backoff)

    async def _run_once(self) -> tuple[str, float]:
        """One life of the group: why it ended, and how many seconds it served."""
        group = self._group = ReplicaProcesses(self._assignment)
        grace = _STOP_GRACE_SECONDS
        try:
            await group.start()
            replica = await first_of(self._registry.joined(group.worker_id), group.failure())
            if isinstance(replica, str):
                grace = 0
                return replica, 0
            self.joined, self.restart_reason = replica, None
            self.has_served.set()
            began = time.monotonic()
            reason = await first_of(group.failure(), self._registry.left(replica))
            self._registry.drop(replica, reason)
            grace = 0
            return reason, time.monotonic() - began
        except StartupError as error:
            return error.message, 0
        finally:
            self.retire()
            await group.stop(grace)
