"""Runs a file's job once more if its worker is lost before the caller has had anything."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

from antiphon.gateway import metrics
from antiphon.gateway.state import GatewayState
from antiphon.gateway.transcription.upload import AudioUpload
from antiphon.gateway.workers.replica import WorkerLost
from antiphon.gateway.workers.served_model import ServedModel

log = logging.getLogger(__name__)

Event = TypeVar("Event")

_LONGEST_TURN_SECONDS = 10
_SAMPLED_BYTES = 1 << 16


async def with_one_retry(
    attempt: Callable[[], AsyncGenerator[Event, None]],
    upload: AudioUpload,
    model: ServedModel,
    gateway: GatewayState,
    *,
    may_start_over: bool = True,
) -> AsyncGenerator[Event, None]:
    """Without `may_start_over`, there is no retry once an event has been given."""
    watch = partial(gateway.catalog.crash_guard.watch, model.name, _identity(upload))
    sent = False
    try:
        with watch():
            async with aclosing(attempt()) as events:
                async for event in events:
                    sent = not may_start_over
                    yield event
        return
    except WorkerLost:
        if sent or not await _is_back(model, gateway.settings.workers.retry_wait_seconds):
            raise
    log.warning("its worker was lost, so the transcription runs again")
    metrics.RETRIES.labels(model.name).inc()
    async with _turn(model, gateway), aclosing(attempt()) as events:
        with watch():
            async for event in events:
                yield event


@asynccontextmanager
async def _turn(model: ServedModel, gateway: GatewayState) -> AsyncIterator[None]:
    """Retries go one by one, so that the request that caused a crash takes no others with it."""
    ahead = model.last_retry
    model.last_retry = mine = asyncio.Event()
    try:
        if ahead:
            await ahead.wait()
        await _is_back(model, gateway.settings.workers.retry_wait_seconds)
        asyncio.get_running_loop().call_later(_LONGEST_TURN_SECONDS, mine.set)
        yield
    finally:
        mine.set()


async def _is_back(model: ServedModel, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await model.serving.wait()
    return bool(model.replicas)


def _identity(upload: AudioUpload) -> bytes:
    """The fields, the file's size and three samples of it: enough to know it again."""
    descriptor = upload.file.fileno()
    size = os.fstat(descriptor).st_size
    starts = (0, size // 2, max(0, size - _SAMPLED_BYTES))
    samples = (os.pread(descriptor, _SAMPLED_BYTES, start) for start in starts)
    return b"".join([f"{size} {upload.task} {upload.fields.model_dump_json()}".encode(), *samples])
