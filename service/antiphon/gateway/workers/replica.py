"""The gateway's view of one worker, and of each request that runs on it."""

import asyncio
import secrets
from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, assert_never

from antiphon.errors import Unavailable, error_for_status
from antiphon.gateway import metrics
from antiphon.gateway.identity import caller_label
from antiphon.gateway.workers.load import Load
from antiphon.link import messages as m
from antiphon.link.flow_control import ReceiveQueue, SendCredits
from antiphon.speech.messages import Audio, FinalSegments, TranscribeLive
from antiphon.system.logs import request_id
from antiphon.system.rank_status import RankStatus


class WorkerLost(Unavailable):
    pass


class _RunningJob:
    def __init__(self, load: Load, send: Callable[[m.ToWorker], None]) -> None:
        self.id = secrets.token_hex(8)
        self.load, self._audio_seconds = load, load.audio_seconds
        self.events = ReceiveQueue[Any](lambda pieces: send(m.Credit(self.id, pieces)))
        self.credits = SendCredits()
        self._send = send

    def receive(self, event: object) -> None:
        if isinstance(event, FinalSegments):
            self.load.audio_seconds = max(0, self._audio_seconds - event.seconds_done)
        self.events.put(event)

    async def feed(self, inputs: AsyncIterable[object], sample_rate: int | None) -> None:
        """Pass on input as fast as the worker takes it. A failure here fails the call."""
        try:
            async for piece in inputs:
                await self.credits.take()
                self._send(m.JobInput(self.id, piece))
                if isinstance(piece, Audio) and sample_rate:
                    seconds = len(piece.samples) / 4 / sample_rate  # of float32
                    metrics.KEY_AUDIO_SECONDS.labels(caller_label.get()).inc(seconds)
            self._send(m.JobInput(self.id, None))
        except Exception as error:
            self.events.close(error)


class Replica:
    def __init__(self, hello: m.Hello, send: Callable[[m.ToWorker], None]) -> None:
        self.worker_id = hello.worker
        self.info = hello.model
        self.ranks = hello.ranks
        self.send = send
        self.silent_beats = 0
        self.last_chosen = 0.0
        self.thread_limit: int | None = None  # the latest that it was sent
        self.gone: str | None = None  # why it no longer serves
        # How long it has left, once it has said that it is stopping.
        self.drain_seconds: asyncio.Future[float] = asyncio.Future()
        self._calls: dict[str, _RunningJob] = {}

    @property
    def loads(self) -> list[Load]:
        return [call.load for call in self._calls.values()]

    @property
    def live_streams(self) -> int:
        return sum(load.is_live for load in self.loads)

    @asynccontextmanager
    async def call(
        self, job: object, inputs: AsyncIterable[object] | None = None, load: Load | None = None
    ) -> AsyncIterator[AsyncIterator[Any]]:
        """Run a job and give its events. Leaving the block early aborts it."""
        if self.gone is not None:
            raise self._lost()
        call = _RunningJob(load or Load(is_live=isinstance(job, TranscribeLive)), self.send)
        self.send(m.StartJob(call.id, job, request_id.get(), call.load.caller))
        self._calls[call.id] = call
        rate = self.info.sample_rate
        feeding = asyncio.create_task(call.feed(inputs, rate)) if inputs is not None else None
        try:
            yield call.events
        finally:
            if self._calls.pop(call.id, None):
                self.send(m.AbortJob(call.id))
            if feeding:
                feeding.cancel()
                await asyncio.wait([feeding])

    def probe(self) -> None:
        """If its connection has closed, that is found out now, and not by the next job."""
        self.send(m.Credit("", 0))

    def report(self, ranks: list[RankStatus]) -> None:
        """Take in a heartbeat's figures."""
        for before, now in zip(self.ranks[:1], ranks, strict=False):
            batches, items = now.batches - before.batches, now.batch_items - before.batch_items
            if batches > 0 and items > 0:
                metrics.BATCHES.labels(self.info.name).inc(batches)
                metrics.BATCH_ITEMS.labels(self.info.name).inc(items)
                metrics.BATCH_SIZE.labels(self.info.name).set(items / batches)
        self.ranks = ranks

    def receive(self, message: m.JobEvent[Any] | m.Credit | m.JobFinished) -> None:
        if (call := self._calls.get(message.request)) is None:
            return  # it crossed with our abort
        match message:
            case m.JobEvent(event=event):
                call.receive(event)
            case m.Credit(pieces=pieces):
                call.credits.add(pieces)
            case m.JobFinished(failure=failure):
                del self._calls[call.id]
                call.events.close(_as_error(failure) if failure else None)
            case _:
                assert_never(message)

    def fail(self, reason: str) -> None:
        self.gone = reason
        while self._calls:
            self._calls.popitem()[1].events.close(self._lost())

    def abort_all(self, error: Exception) -> None:
        for call in self._calls.values():
            call.events.close(error)

    def _lost(self) -> WorkerLost:
        message = f"the worker of the model {self.info.name!r} was lost: {self.gone}"
        return WorkerLost(message, code="worker_lost")


def _as_error(failure: m.JobFailure) -> Exception:
    return error_for_status(failure.status)(failure.message, param=failure.param, code=failure.code)
