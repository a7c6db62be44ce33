"""The load behind `antiphon bench`: each caller sends its next request when its last has ended."""

import asyncio
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from antiphon.audio import read_audio
from antiphon.errors import Unavailable
from antiphon_client import ApiError, AsyncClient, Busy
from antiphon_client.types.live import Completed, Delta, Failed, Partial
from antiphon_client.types.service import Model

KINDS = {"speech": "seconds of audio", "live": "seconds of audio", "chat": "tokens"}

_RATE = 16_000
_SLICE_SECONDS = 0.1


@dataclass
class LoadSettings:
    callers: int
    seconds: float
    audio: Path
    max_tokens: int
    speech_model: str
    chat_model: str

    @cached_property
    def pcm(self) -> bytes:
        return bytes((read_audio(self.audio, _RATE).clip(-1, 1) * 32767).astype("<i2"))


class _LoadRun:
    """One kind of load, and what it measured."""

    def __init__(self, client: AsyncClient, load: LoadSettings) -> None:
        self._client, self._load = client, load
        self.latencies: defaultdict[str, list[float]] = defaultdict(list)
        self.errors: Counter[str] = Counter()
        self.requests = 0
        self.work = 0.0

    async def caller(self, kind: str, until: float) -> None:
        request = {"speech": self._speech, "live": self._live, "chat": self._chat}[kind]
        while True:
            try:
                await request(time.monotonic())
                self.requests += 1
            except ApiError as error:
                if not isinstance(error, Busy) and error.status and error.status < 500:
                    raise  # every request would fail alike
                self.errors[str(error.code or error.status)] += 1
                await asyncio.sleep(min(error.retry_after or 0.1, until - time.monotonic()))
            if time.monotonic() >= until:
                return

    async def _speech(self, began: float) -> None:
        result = await self._client.transcribe(self._load.audio, model=self._load.speech_model)
        self._note("whole request", began)
        self.work += result.duration

    async def _live(self, began: float) -> None:
        pcm, size = self._load.pcm, 2 * int(_RATE * _SLICE_SECONDS)
        duration = len(pcm) / 2 / _RATE

        async def microphone() -> AsyncIterator[bytes]:
            for start in range(0, len(pcm), size):
                spoken = min((start + size) / 2 / _RATE, duration)
                await asyncio.sleep(began + spoken - time.monotonic())
                yield pcm[start : start + size]

        model, has_text = self._load.speech_model, False
        async with self._client.live(
            microphone(), model=model, sample_rate=_RATE, partials=True, turn_detection=None
        ) as live:
            async for event in live:
                if isinstance(event, Partial | Delta) and not has_text:
                    has_text = True
                    self._note("start to first text", began)
                elif isinstance(event, Completed):
                    self._note("end to final text", began + duration)
                elif isinstance(event, Failed):
                    raise ApiError(event.error.message, code=event.error.type)
        self.work += duration

    async def _chat(self, began: float) -> None:
        # The prompt opens differently each time, so that the prefix cache does not flatter it.
        prompt = f"Case {secrets.token_hex(4)}. Tell a long story about a lighthouse keeper."
        first = None
        async for chunk in self._client.chat_stream(
            prompt, model=self._load.chat_model, max_tokens=self._load.max_tokens, ignore_eos=True
        ):
            if first is None:
                first = time.monotonic()
                self._note("first token", began)
            if chunk.usage:
                self.work += (tokens := chunk.usage.completion_tokens)
                self._note("each later token", first, max(1, tokens - 1))
        self._note("whole request", began)

    def _note(self, what: str, since: float, count: int = 1) -> None:
        self.latencies[what].append((time.monotonic() - since) / count)


async def run_loads(
    url: str, api_key: str | None, kinds: Sequence[str] | None, load: LoadSettings
) -> bool:
    """Print a table for each kind. False if one of them had no request succeed."""
    async with AsyncClient(url, api_key=api_key, retries=0) as client:
        models = await client.models()
        served = {model.kind for model in models}
        if not served:
            raise Unavailable(f"{client.url} serves no model at the moment")
        if not kinds:
            kinds = [kind for kind in KINDS if ("chat" if kind == "chat" else "speech") in served]
        succeeded = True
        for kind in kinds:
            if kind == "live":
                await asyncio.to_thread(lambda: load.pcm)
            name = load.chat_model if kind == "chat" else load.speech_model
            if _is_unloaded(models, "chat" if kind == "chat" else "speech", name):
                await _LoadRun(client, load).caller(kind, 0)  # its load is no part of the figures
            run, began = _LoadRun(client, load), time.monotonic()
            callers = (run.caller(kind, began + load.seconds) for _ in range(load.callers))
            await asyncio.gather(*callers)
            _report(kind, run, time.monotonic() - began)
            succeeded &= run.requests > 0
    return succeeded


def _is_unloaded(models: Sequence[Model], kind: str, name: str) -> bool:
    meant = (model for model in models if model.kind == kind and name in ("default", model.id))
    return next((model.state in ("unloaded", "loading") for model in meant), False)


def _report(kind: str, run: _LoadRun, seconds: float) -> None:
    errors = ", ".join(f"{count} {code}" for code, count in run.errors.items()) or "no errors"
    pace = f"{run.work / seconds:.1f} {KINDS[kind]} a second"
    print(f"\n{kind}: {run.requests} requests in {seconds:.1f} s, {pace}, {errors}")
    if run.latencies:
        print(f"  {'milliseconds':<22}{'p50':>8}{'p90':>8}{'p99':>8}{'max':>8}")
    for what, times in run.latencies.items():
        row = "".join(f"{1000 * value:>8.0f}" for value in np.percentile(times, [50, 90, 99, 100]))
        print(f"  {what:<22}{row}", flush=True)
