"""The worker's service for a voice."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress

import av
import numpy as np
import soxr
from numpy.typing import NDArray

from antiphon.link.service import LmFetcher
from antiphon.synthesis import messages as m
from antiphon.synthesis.describe import describe
from antiphon.synthesis.piper_voice import Voice
from antiphon.synthesis.types import VoiceSpec
from antiphon.system.fair_share import FairThreads
from antiphon.system.onnx_session import OnnxService
from antiphon.system.resources import usable_cores

_THREADS_FOR_A_PHRASE = 4  # more make it no faster, so further cores take other phrases
_SHORT_PHRASE = 80  # characters. Such a one, as an answer's first is, waits for no long one.


async def open_service(name: str, spec: VoiceSpec, fetch_lm: LmFetcher) -> "VoiceService":
    cores = spec.threads or usable_cores()
    threads = min(cores, _THREADS_FOR_A_PHRASE)
    return VoiceService(name, spec, await asyncio.to_thread(Voice, spec, threads), cores // threads)


class VoiceService(OnnxService):
    def __init__(self, name: str, spec: VoiceSpec, voice: Voice, at_once: int) -> None:
        super().__init__("voice", voice.path, at_once * voice.threads)
        self.info = describe(name, spec)
        self._voice = voice
        self._pool = FairThreads("voice", at_once, size_classes=(_SHORT_PHRASE,))

    async def run(
        self, job: m.Job, inputs: AsyncIterator[m.Input]
    ) -> AsyncGenerator[m.Event, None]:
        async for phrase in inputs:
            pcm = await self._pool.run(len(phrase.text), self._pcm, phrase.text, job)
            self._passes += 1
            yield m.SpokenPhrase(phrase.text, pcm)

    def limit_threads(self, threads: int | None) -> None:
        """ONNX Runtime keeps the threads that it began with. They do not spin."""

    def _pcm(self, text: str, job: m.Synthesize) -> bytes:
        samples, rate = self._voice.say(text), self._voice.sample_rate
        if job.speed != 1 and len(samples):
            samples = _at_speed(samples, rate, job.speed)
        samples = soxr.resample(samples, rate, job.sample_rate)
        return bytes((np.clip(samples, -1, 1) * 32_767).astype("<i2"))


def _at_speed(samples: NDArray[np.float32], rate: int, speed: float) -> NDArray[np.float32]:
    """At the same pitch. The model's own length scale falls far short of high speeds."""
    graph = av.filter.Graph()
    source = graph.add_abuffer(sample_rate=rate, format="flt", layout="mono")
    halves = [graph.add("atempo", str(speed**0.5)) for _ in range(2)]  # each is for 0.5 to 2
    graph.link_nodes(source, *halves, graph.add("abuffersink")).configure()
    frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
    frame.sample_rate, frame.pts = rate, 0
    graph.push(frame)
    graph.push(None)
    pieces = [samples[:0]]
    with suppress(av.EOFError):
        while isinstance(stretched := graph.pull(), av.AudioFrame):
            pieces.append(np.asarray(stretched.to_ndarray()[0], np.float32))
    return np.concatenate(pieces)
