"""Loads and unloads one model: all its replicas together."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from contextvars import Context
from typing import Literal, Protocol

from antiphon.errors import AntiphonError, Unavailable
from antiphon.kinds import ModelSpec
from antiphon.supervisor.budget import HOST, InsufficientMemory
from antiphon.supervisor.descriptions import ModelDescriber
from antiphon.supervisor.replica_supervisor import ReplicaSupervisor, SpecAdjustment, WorkerRegistry
from antiphon.system.concurrency import first_of
from antiphon.worker.assignment import WorkerAssignment

log = logging.getLogger(__name__)

RETRY_SECONDS = 10  # after a failed load, for which requests get its cause at once

ModelState = Literal["unloaded", "loading", "loaded", "failed"]


class LoadRecorder(Protocol):
    """The gateway's metrics."""

    def record_load(self, model: str, outcome: str, seconds: float) -> None: ...

    def record_unload(self, model: str, reason: str) -> None: ...


class ModelSupervisor:
    def __init__(
        self,
        spec: ModelSpec,
        assignments: list[WorkerAssignment],
        registry: WorkerRegistry,
        recorder: LoadRecorder,
        reserve_memory: Callable[["ModelSupervisor"], AbstractAsyncContextManager[SpecAdjustment]],
        share_cores: Callable[[], None],
        *,
        is_default: bool,
    ) -> None:
        """A load runs within `reserve_memory`, which may refuse it, or adjust its replicas.

        `share_cores` is called whenever the model may have become busy or idle.
        """
        self.kind, self.name, self.spec = assignments[0].kind, assignments[0].name, spec
        self.is_default = is_default  # nobody named it, so another may serve in its place
        self.describer = ModelDescriber(assignments[0])
        self.state: ModelState = "unloaded"
        self.failure: AntiphonError | None = None  # of the latest load that has ended
        self.users = 0
        self.requests = 0  # the users that are no live streams
        self.last_used = 0.0
        self._assignments, self._registry, self._recorder = assignments, registry, recorder
        self._reserve_memory, self._share_cores = reserve_memory, share_cores
        self._replicas: list[ReplicaSupervisor] = []
        self._running: asyncio.Task[None] | None = None
        self._load_ended: asyncio.Future[AntiphonError | None] | None = None
        self._retry_at = 0.0
        self._idle_timer: asyncio.TimerHandle | None = None

    @property
    def pids(self) -> list[int]:
        return [pid for replica in self._replicas for pid in replica.pids]

    @property
    def restart_reason(self) -> str | None:
        return next((each.restart_reason for each in self._replicas if each.restart_reason), None)

    @property
    def cpu_ranks(self) -> int:
        workers = [replica.joined for replica in self._replicas if replica.joined]
        return sum(rank.device == HOST for worker in workers for rank in worker.ranks)

    @contextmanager
    def in_use(self, *, live: bool = False) -> Iterator[None]:
        """The model is not unloaded within this."""
        self.users, self.requests = self.users + 1, self.requests + (not live)
        self._share_cores()
        try:
            yield
        finally:
            self.users, self.requests = self.users - 1, self.requests - (not live)
            self._mark_used()

    def limit_threads(self, threads: int | None) -> None:
        for replica in self._replicas:
            if replica.joined:
                self._registry.limit_threads(replica.joined, threads)

    async def load(self) -> None:
        """Wait until it is loaded, or raise `Unavailable`. The load outlives its callers."""
        if self.state == "loaded":
            return
        if self.state != "loading" and time.monotonic() >= self._retry_at:
            self.state = "loading"
            self._load_ended = asyncio.get_running_loop().create_future()
            # In a context of its own, or its log lines would carry the first caller's id.
            self._running = asyncio.create_task(self._run(self._running), context=Context())
        assert self._load_ended
        if failure := await asyncio.shield(self._load_ended):
            raise Unavailable(failure.message, param=failure.param, code=failure.code)

    def unload(self, reason: Literal["idle", "memory"]) -> None:
        """It takes no work from this moment. `stopped` waits for its processes."""
        assert self._running and self.state == "loaded" and not self.users
        log.info(
            "unloading %s %s", self.name, "as it is idle" if reason == "idle" else "for memory"
        )
        self._recorder.record_unload(self.name, reason)
        self.state = "unloaded"
        for replica in self._replicas:
            replica.retire()
        self._running.cancel()

    async def stopped(self) -> None:
        if self._running and self.state == "unloaded":
            await asyncio.wait([self._running])

    def end_waits(self, failure: AntiphonError | None) -> None:
        if self._load_ended and not self._load_ended.done():
            self._load_ended.set_result(failure)

    async def close(self) -> None:
        if self._running and self.state != "unloaded":
            self.state = "unloaded"
            self._running.cancel()
        await asyncio.gather(self.stopped(), self.describer.close())

    async def _run(self, previous: asyncio.Task[None] | None) -> None:
        """From the order to load until the order to unload."""
        began = time.monotonic()
        if previous:
            await asyncio.wait([previous])
        self._replicas = [ReplicaSupervisor(each, self._registry) for each in self._assignments]
        admitted = asyncio.Event()

        async def serve(replica: ReplicaSupervisor) -> None:
            await admitted.wait()
            await replica.run()

        try:
            await first_of(self._load(admitted, began), *map(serve, self._replicas))
        except AntiphonError as error:
            self._fail(error, began)
        except Exception as error:
            log.exception("loading %s failed", self.name)
            self._fail(AntiphonError(f"{type(error).__name__}; the log has more"), began)

    async def _load(self, admitted: asyncio.Event, began: float) -> None:
        async with self._reserve_memory(self) as adjusted:
            for replica in self._replicas:
                replica.adjust(adjusted)
            admitted.set()
            for replica in self._replicas:
                await replica.has_served.wait()
        await self.describer.remember(self._replicas[0].joined.info)
        self.state, self.failure = "loaded", None
        self._recorder.record_load(self.name, "loaded", time.monotonic() - began)
        self._mark_used()
        self.end_waits(None)
        await asyncio.Future()

    def _fail(self, error: AntiphonError, began: float) -> None:
        no_room = isinstance(error, InsufficientMemory)  # which is quick to find, and may pass
        self.state = "failed"
        self.failure = Unavailable(
            f"the model {self.name!r} did not start: {error.message}",
            param="model",
            code="insufficient_memory" if no_room else "model_load_failed",
        )
        self._retry_at = 0 if no_room else time.monotonic() + RETRY_SECONDS
        if self.is_default or self.users:  # or else it ends the service, with this message
            log.warning("%s", self.failure.message)
        outcome = "refused" if no_room else "failed"
        self._recorder.record_load(self.name, outcome, time.monotonic() - began)
        self.end_waits(self.failure)

    def _mark_used(self) -> None:
        self.last_used = time.monotonic()
        self._share_cores()
        if self._idle_timer:
            self._idle_timer.cancel()
        if seconds := self.spec.unload_after_seconds:
            self._idle_timer = asyncio.get_running_loop().call_later(
                seconds, self._unload_if_idle, context=Context()
            )

    def _unload_if_idle(self) -> None:
        if self.state == "loaded" and not self.users:
            self.unload("idle")
