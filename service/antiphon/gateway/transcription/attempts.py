"""Runs a transcription once more if its worker is lost before the caller has had anything."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

from antiphon.gateway import metrics
from antiphon.gateway.state import GatewayState
from antiphon.gateway.transcription.dispatch import recognise
from antiphon.gateway.transcription.form import AudioUpload
from antiphon.gateway.workers.replica import WorkerLost
from antiphon.gateway.workers.served_model import ServedModel
from antiphon_client.types.transcription import TranscriptDelta, TranscriptDone

log = logging.getLogger(__name__)

_LONGEST_TURN_SECONDS = 10
_SAMPLED_BYTES = 1 << 16


async def transcribe(
    upload: AudioUpload, gateway: GatewayState
) -> AsyncGenerator[TranscriptDelta | TranscriptDone, None]:
    """Deltas as the work proceeds, then the whole result."""
    async with (
        gateway.catalog.serving(
            "speech", upload.fields.model, gateway.speech_route(upload.fields, upload.task)
        ) as model,
        aclosing(_with_one_retry(upload, model, gateway)) as events,
    ):
        async for event in events:
            yield event


async def _with_one_retry(
    upload: AudioUpload, model: ServedModel, gateway: GatewayState
) -> AsyncGenerator[TranscriptDelta | TranscriptDone, None]:
    """A plain request sends nothing before its result, so its deltas may start over."""
    sent = False
    try:
        async with aclosing(_attempt(upload, model, gateway)) as events:
            async for event in events:
                sent = upload.fields.stream
                yield event
        return
    except WorkerLost:
        if sent or not await _is_back(model, gateway.settings.workers.retry_wait_seconds):
            raise
    log.warning("its worker was lost, so the transcription runs again")
    metrics.RETRIES.labels(model.name).inc()
    async with _turn(model, gateway), aclosing(_attempt(upload, model, gateway)) as events:
        async for event in events:
            yield event


async def _attempt(
    upload: AudioUpload, model: ServedModel, gateway: GatewayState
) -> AsyncGenerator[TranscriptDelta | TranscriptDone, None]:
    began = time.monotonic()
    with gateway.catalog.crash_guard.watch(model.name, _identity(upload)):
        async with aclosing(recognise(upload, model, gateway)) as events:
            async for event in events:
                if isinstance(event, TranscriptDone) and (seconds := event.result.usage.seconds):
                    metrics.AUDIO_SECONDS.labels(model.name).inc(seconds)
                    factor = (time.monotonic() - began) / seconds
                    metrics.REAL_TIME_FACTOR.labels(model.name).observe(factor)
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
