"""The worker's service for a speaker model."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing

import numpy as np
from numpy.typing import NDArray

from antiphon.errors import InvalidRequest
from antiphon.link.service import LmFetcher
from antiphon.speech.arrays import Samples, read_samples
from antiphon.speech.sample_buffer import SampleBuffer
from antiphon.speech.speakers import messages as m
from antiphon.speech.speakers.clustering import Voiceprints, find_speakers, match_known
from antiphon.speech.speakers.describe import describe
from antiphon.speech.speakers.embedder import SpeakerEmbedder
from antiphon.speech.speakers.names import anonymous_names
from antiphon.speech.speakers.types import SAMPLE_RATE, Excerpt, SpeakerSpec
from antiphon.speech.vad import CHUNK, load_vad
from antiphon.system.fair_share import FairSemaphore
from antiphon.system.onnx_session import OnnxService
from antiphon.system.resources import usable_cores

_LONGEST_CLIP = 4 * SAMPLE_RATE
_REFERENCE_CLIP = 2 * SAMPLE_RATE
_LEAST_REFERENCE_SPEECH = SAMPLE_RATE // 2
_EXCERPTS_PER_EVENT = 100

_Embedded = tuple[NDArray[np.float32], int]  # with the number of samples that it is from


async def open_service(name: str, spec: SpeakerSpec, fetch_lm: LmFetcher) -> "SpeakerService":
    return SpeakerService(name, spec, await asyncio.to_thread(SpeakerEmbedder, spec))


class SpeakerService(OnnxService):
    def __init__(self, name: str, spec: SpeakerSpec, embedder: SpeakerEmbedder) -> None:
        self.info = describe(name, spec)
        self._embedder, self._threshold = embedder, spec.threshold
        self._most_threads = spec.threads or usable_cores()
        self._cores = FairSemaphore(self._most_threads)
        super().__init__("embedder", embedder.path, self._most_threads)

    async def run(
        self, job: m.Job, inputs: AsyncIterator[m.Input]
    ) -> AsyncGenerator[m.Event, None]:
        """It holds a few excerpts' audio at a time, and a kilobyte for each of the others."""
        known = [
            (voice.name, clip)
            for number, voice in enumerate(job.known)
            for clip in await asyncio.to_thread(_reference_clips, voice, number)
        ]
        if not job.excerpts:  # as when the gateway only wants the reference clips checked
            yield m.SpeakerNames(())
            return
        references = [(name, await self._embed(clip)) for name, clip in known]
        embedded: list[_Embedded] = []
        running: deque[asyncio.Task[_Embedded]] = deque()
        try:
            async with aclosing(_clips(job.excerpts, inputs)) as clips:
                async for clip in clips:
                    running.append(asyncio.create_task(self._embed(clip)))
                    if len(running) > 2 * self._most_threads:
                        embedded.append(await running.popleft())
                        if len(embedded) % _EXCERPTS_PER_EVENT == 0:
                            yield m.ExcerptsEmbedded()
            embedded += await asyncio.gather(*running)
        finally:
            for task in running:
                task.cancel()
        async with self._cores.hold(len(embedded) * SAMPLE_RATE / 100):
            names = await asyncio.to_thread(self._names, job, embedded, references)
        yield m.SpeakerNames(names)

    def limit_threads(self, threads: int | None) -> None:
        self._threads = min(threads or self._most_threads, self._most_threads)

    async def _embed(self, clip: Samples) -> _Embedded:
        async with self._cores.hold(max(len(clip), 1), self._most_threads // self._threads):
            embedding = await asyncio.to_thread(self._embedder.embed, clip)
        self._passes += 1
        return embedding, len(clip)

    def _names(
        self, job: m.Diarize, embedded: list[_Embedded], references: list[tuple[str, _Embedded]]
    ) -> tuple[str, ...]:
        prints = _voiceprints(embedded)
        costs = np.array([excerpt.change_cost for excerpt in job.excerpts], np.float32)
        labels = find_speakers(prints, costs, job.speakers, self._threshold)
        known = list(dict.fromkeys(name for name, _ in references))
        names: dict[int, str] = {}
        if known:
            owners = np.array([known.index(name) for name, _ in references])
            voices = _voiceprints([each for _, each in references])
            matches = match_known(prints, labels, voices, owners, self._threshold)
            names = {label: known[owner] for label, owner in matches.items()}
        others = [label for label in dict.fromkeys(labels.tolist()) if label not in names]
        names |= zip(others, anonymous_names(known), strict=False)
        return tuple(names[label] for label in labels.tolist())


def _voiceprints(embedded: Sequence[_Embedded]) -> Voiceprints:
    embeddings, lengths = zip(*embedded, strict=True)
    seconds = (np.maximum(lengths, 1) / SAMPLE_RATE).astype(np.float32)
    return Voiceprints.of(np.stack(embeddings), seconds)


async def _clips(
    excerpts: Sequence[Excerpt], inputs: AsyncIterator[m.Input]
) -> AsyncGenerator[Samples, None]:
    """Each excerpt's audio, or what the recording has of it."""
    buffer = SampleBuffer()
    for excerpt in excerpts:
        start = round(excerpt.start * SAMPLE_RATE)
        end = min(round(excerpt.end * SAMPLE_RATE), start + _LONGEST_CLIP)
        buffer.drop(start)
        while buffer.end < end and (piece := await anext(inputs, None)):
            buffer.append(read_samples(piece.samples))
            buffer.drop(start)
        yield buffer.take(end)


def _reference_clips(voice: m.KnownVoice, number: int) -> list[Samples]:
    """Its speech alone, in clips as long as excerpts are."""
    samples = read_samples(voice.samples)
    is_speech = load_vad().stream(SAMPLE_RATE).feed(samples) >= 0.5
    speech = samples[: len(is_speech) * CHUNK][np.repeat(is_speech, CHUNK)]
    if len(speech) < _LEAST_REFERENCE_SPEECH:
        raise InvalidRequest(
            f"the reference clip of {voice.name!r} has too little speech; give 2 to 10 seconds",
            param=f"known_speaker_references[{number}]",
        )
    return np.array_split(speech, -(-len(speech) // _REFERENCE_CLIP))
