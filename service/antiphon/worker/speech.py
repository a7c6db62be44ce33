"""The speech model as a worker's service."""

import asyncio
import os
import socket
from collections.abc import AsyncGenerator, AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

from antiphon.errors import AntiphonError, InvalidRequest, StartupError
from antiphon.link import messages
from antiphon.link.messages import Event, Input, Job, ModelInfo
from antiphon.speech.acoustic import AcousticModel
from antiphon.speech.arrays import read_samples
from antiphon.speech.batcher import Batcher
from antiphon.speech.live.session import Session
from antiphon.speech.live.vad import Vad
from antiphon.speech.plans import Planner
from antiphon.speech.recognition import Recognition
from antiphon.speech.runtimes.base import probe_clips
from antiphon.speech.segments import Style
from antiphon.speech.types import BUILTIN_LM, DecodeOptions, LmRef, SpeechSpec
from antiphon.system.rank_status import RankStatus
from antiphon.worker.service import LmFetcher, Service


async def open_service(name: str, spec: SpeechSpec, device: str, fetch_lm: LmFetcher) -> Service:
    """Load a model and warm it up, or raise `StartupError`."""
    thread = ThreadPoolExecutor(1, "acoustic-model")
    loop = asyncio.get_running_loop()
    try:
        model = await loop.run_in_executor(thread, AcousticModel.load, spec, device)
    except BaseException:
        thread.shutdown(wait=False)
        raise
    service = SpeechService(name, spec, Batcher(model, thread), fetch_lm)
    try:
        await service.warm_up()
    except AntiphonError as error:
        await service.close()
        raise StartupError(f"cannot start the speech model {spec.model!r}: {error}") from error
    return service


class SpeechService:
    def __init__(self, name: str, spec: SpeechSpec, batcher: Batcher, fetch_lm: LmFetcher) -> None:
        self._model = model = batcher.model
        self._batcher = batcher
        self._planner = Planner(model.vocab, spec.beam_size, fetch_lm)
        self._vad = Vad()
        english = model.languages == ("en",) if model.languages else _is_ascii(model)
        self._style = Style(model.frame_seconds, model.vocab.letter_case != "mixed", english)
        self.info = ModelInfo(
            name=name,
            kind="speech",
            source=spec.model,
            aliases=spec.aliases,
            sample_rate=model.sample_rate,
            languages=model.languages,
            default_lm=spec.default_lm,
            tokens=model.vocab.tokens,
            blank=model.vocab.blank,
        )

    async def warm_up(self) -> None:
        """Compile the decoder, and the built-in LM if it is the default, and run a clip."""
        options = DecodeOptions(keywords=("antiphon",))
        if self.info.default_lm == BUILTIN_LM:
            options = DecodeOptions(LmRef(BUILTIN_LM), prompt="This is what Antiphon has heard.")
        plan = await self._planner.plan(options)
        await asyncio.to_thread(plan.decoder.warm_up)
        recognition = Recognition(self._batcher, self._style, plan)
        await recognition.feed(probe_clips(self._model.hop)[0])
        await recognition.finish()

    async def run(self, job: Job, inputs: AsyncIterator[Input]) -> AsyncGenerator[Event, None]:
        events: AsyncGenerator[Event, None]
        match job:
            case messages.Transcribe():
                events = self._transcribe(job.options, inputs)
            case messages.Listen():
                plan = await self._planner.plan(DecodeOptions())
                session = Session(self._batcher, self._planner, self._style, self._vad, plan)
                events = session.run(inputs)
            case messages.PrepareLm():
                lm = await self._planner.lm(job.lm)
                yield messages.LmFacts(lm.unit, lm.order, lm.num_ngrams)
                return
            case _:
                raise InvalidRequest(f"{self.info.name!r} is a speech model", param="model")
        async with aclosing(events):
            async for event in events:
                yield event

    def ranks(self) -> list[RankStatus]:
        status = RankStatus(
            rank=0,
            pid=os.getpid(),
            host=socket.gethostname(),
            device=self._model.device,
            paths={"decoder": "cpu", **self._model.runtime.paths},
            notes=self._model.notes,
            batches=self._batcher.batches,
            batch_items=self._batcher.batch_items,
        )
        return [status]

    def check(self) -> None:
        self._batcher.check()

    async def close(self) -> None:
        self._planner.close()
        await self._batcher.close()

    async def _transcribe(
        self, options: DecodeOptions, inputs: AsyncIterator[Input]
    ) -> AsyncGenerator[Event, None]:
        plan = await self._planner.plan(options)
        recognition = Recognition(self._batcher, self._style, plan)
        try:
            async for piece in inputs:
                if not isinstance(piece, messages.Audio):
                    raise InvalidRequest(f"a file's input is audio, not {type(piece).__name__}")
                before = recognition.seconds_done
                segments = await recognition.feed(read_samples(piece.samples))
                if recognition.seconds_done > before:
                    yield messages.Recognised(tuple(segments), recognition.seconds_done)
            segments = await recognition.finish()
        finally:
            recognition.cancel()
        yield messages.Recognised(tuple(segments), recognition.seconds_done)
        yield messages.Summary(recognition.alternatives, plan.unspellable)


def _is_ascii(model: AcousticModel) -> bool:
    """The best sign of English from a model that does not name its language."""
    return all(letter.isascii() for letter in model.vocab.alphabet)
