"""The worker's service for a speech model."""

import asyncio
import os
import socket
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

from antiphon.errors import AntiphonError, InvalidRequest, StartupError
from antiphon.link.service import LmFetcher
from antiphon.speech import messages as m
from antiphon.speech.arrays import read_samples
from antiphon.speech.batcher import Batcher
from antiphon.speech.decode_config import DecodeConfigBuilder
from antiphon.speech.describe import model_info
from antiphon.speech.families import load_recognizer
from antiphon.speech.language_id import detector_for
from antiphon.speech.live.session import LiveSession
from antiphon.speech.model_threads import ModelThreads
from antiphon.speech.recognizer import Recognizer, Window, encode_takes_config
from antiphon.speech.stream import RecognitionStream
from antiphon.speech.types import BUILTIN_LM, DecodeOptions, LmRef, SpeechSpec
from antiphon.speech.vad import load_vad
from antiphon.system.rank_status import RankStatus
from antiphon_kernels import LmError


async def open_service(name: str, spec: SpeechSpec, fetch_lm: LmFetcher) -> "SpeechService":
    """Load a model and warm it up, or raise `StartupError`."""
    # By default an OpenMP thread spins for milliseconds on one that has lost its core, which
    # makes a batch three times slower on a busy machine. torch reads this as it is imported.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    # A batch takes the GIL back after each of hundreds of kernels, and would wait 5 ms each time.
    sys.setswitchinterval(0.0005)
    thread = ThreadPoolExecutor(1, "speech-model")
    try:
        recognizer = await asyncio.get_running_loop().run_in_executor(thread, load_recognizer, spec)
    except BaseException:
        thread.shutdown(wait=False)
        raise
    service = SpeechService(name, spec, recognizer, thread, fetch_lm)
    try:
        await service.warm_up()
    except AntiphonError as error:
        await service.close()
        raise StartupError(f"cannot start the speech model {spec.model!r}: {error}") from error
    return service


class SpeechService:
    def __init__(
        self,
        name: str,
        spec: SpeechSpec,
        recognizer: Recognizer,
        thread: ThreadPoolExecutor,
        fetch_lm: LmFetcher,
    ) -> None:
        """`thread` is the one that loaded the model. The service shuts it down."""
        self._recognizer, description = recognizer, recognizer.description
        self._batcher = Batcher(
            recognizer.encode,
            recognizer.batch_limits,
            description.sample_rate,
            recognizer.probe_clip(),
            thread,
            may_pause=recognizer.device == "cpu",
        )
        self._configs = DecodeConfigBuilder(
            recognizer, spec.beam_size, fetch_lm, self._batcher.give_way
        )
        self._threads = ModelThreads(thread)
        self._vad = load_vad()
        if not description.is_autoregressive:
            detector_for(description.languages)
        self.info = model_info(name, spec, description)

    async def warm_up(self) -> None:
        """Compile the decoder, and the built-in LM if it is the default, and run a clip."""
        options = DecodeOptions(keywords=("antiphon",))
        if self.info.default_lm == BUILTIN_LM:
            options = DecodeOptions(LmRef(BUILTIN_LM), prompt="This is what Antiphon has heard.")
        config = await self._configs.build(options)
        await asyncio.to_thread(config.decoder.warm_up)
        with suppress(LmError):  # then only the requests that have a prompt fail, with the cause
            await asyncio.to_thread(config.decoder.compile_keywords, prompt="This loads the LM.")
        model, clip = self._recognizer, self._recognizer.probe_clip()
        is_decoded = encode_takes_config(model, is_whole=True)
        encoding = await self._batcher.submit(clip, config=config if is_decoded else None)
        decode = model.window_decoder(0.0).decode
        await asyncio.to_thread(decode, Window(clip, 0, len(clip), None), encoding, config)

    def run(self, job: m.Job, inputs: AsyncIterator[m.Input]) -> AsyncGenerator[m.Event, None]:
        match job:
            case m.TranscribeFile(options):
                return self._transcribe(options, inputs)
            case m.TranscribeLive():
                session = LiveSession(self._recognizer, self._batcher, self._configs, self._vad)
                return session.run(inputs)
            case m.PrepareLm(lm):
                return self._prepare_lm(lm)

    def ranks(self) -> list[RankStatus]:
        status = RankStatus(
            rank=0,
            pid=os.getpid(),
            host=socket.gethostname(),
            device=self._recognizer.device,
            paths=self._recognizer.paths,
            notes=self._recognizer.notes,
            batches=self._batcher.batches,
            batch_items=self._batcher.batch_items,
            threads=self._threads.count,
        )
        return [status]

    def limit_threads(self, threads: int | None) -> None:
        self._threads.limit(threads)

    def keep_lms(self, digests: Collection[str]) -> None:
        self._configs.keep_lms(digests)

    def check(self) -> None:
        self._batcher.check()

    async def close(self) -> None:
        self._configs.close()
        await self._batcher.close()

    async def _prepare_lm(self, ref: LmRef) -> AsyncGenerator[m.Event, None]:
        lm = await self._configs.load_lm(ref)
        yield m.LmInfo(lm.unit, lm.order, lm.num_ngrams)

    async def _transcribe(
        self, options: DecodeOptions, inputs: AsyncIterator[m.Input]
    ) -> AsyncGenerator[m.Event, None]:
        config = await self._configs.build(options)
        with closing(RecognitionStream(self._recognizer, self._batcher, config)) as stream:
            async for piece in inputs:
                if not isinstance(piece, m.Audio):
                    raise InvalidRequest(f"a file's input is audio, not {type(piece).__name__}")
                before = stream.seconds_done
                segments = await stream.feed(read_samples(piece.samples))
                if stream.seconds_done > before:
                    yield m.FinalSegments(stream.formatted(segments), stream.seconds_done)
            segments = await stream.finish()
        yield m.FinalSegments(stream.formatted(segments), stream.seconds_done)
        language = await asyncio.to_thread(stream.language)
        yield m.FileSummary(stream.alternatives, config.unspellable, language=language)
