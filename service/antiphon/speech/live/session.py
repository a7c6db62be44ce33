"""One live stream: its input goes through endpointing into items, which are recognised in turn."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Iterable

from antiphon.errors import AntiphonError
from antiphon.speech import messages
from antiphon.speech.arrays import NO_SAMPLES, Samples, read_samples
from antiphon.speech.batcher import Batcher
from antiphon.speech.decode_config import DecodeConfigBuilder
from antiphon.speech.language_tracker import LanguageTracker
from antiphon.speech.live.endpointing import Endpointer, Step, TurnMark, UtteranceStart
from antiphon.speech.live.event_queue import LiveEventQueue
from antiphon.speech.live.utterance import LiveUtterance
from antiphon.speech.messages import Input, LiveEvent
from antiphon.speech.recognizer import Recognizer
from antiphon.speech.speech_detection import Vad
from antiphon.speech.threads import vad_threads
from antiphon.speech.types import DecodeOptions, TurnDetection

# Past either of these, the input is left unread, so that its sender has to wait.
_MOST_UNREAD_SECONDS = 60.0
_MOST_ITEMS = 16


class LiveSession:
    """The default options and turn detection hold until the stream is configured."""

    def __init__(
        self,
        recognizer: Recognizer,
        batcher: Batcher,
        configs: DecodeConfigBuilder,
        vad: Vad,
    ) -> None:
        self._recognizer, self._batcher, self._vad = recognizer, batcher, vad
        self._configs = configs
        self._partials = False
        self._rate = recognizer.description.sample_rate
        self._voice = vad.stream(self._rate)
        self._endpointer = Endpointer(self._rate, TurnDetection())
        self._events = LiveEventQueue()
        self._languages = LanguageTracker()
        self._open: LiveUtterance | None = None
        self._item_count = 0
        self._unfinished: deque[LiveUtterance] = deque()
        self._to_recognise: asyncio.Queue[LiveUtterance | None] = asyncio.Queue()
        self._progress = asyncio.Event()

    async def run(self, inputs: AsyncIterator[Input]) -> AsyncGenerator[LiveEvent, None]:
        """Serve until the input ends, which commits an utterance that is still open."""
        self._config = await self._configs.build(DecodeOptions())
        reading = asyncio.create_task(self._read(inputs))
        recognising = asyncio.create_task(self._recognise())
        both = asyncio.gather(reading, recognising)
        both.add_done_callback(lambda _: self._events.put(None))
        try:
            while (event := await self._events.get()) is not None:
                yield event
            await both
        finally:
            reading.cancel()
            recognising.cancel()
            await asyncio.gather(both, reading, recognising, return_exceptions=True)

    async def _read(self, inputs: AsyncIterator[Input]) -> None:
        async for piece in inputs:
            await self._room()
            match piece:
                case messages.Audio():
                    await self._take_audio(read_samples(piece.samples))
                case messages.ConfigureStream():
                    await self._configure(piece)
                case messages.CommitAudio(event_id):
                    self._commit(event_id)
                case messages.ClearAudio():
                    self._clear()
        if self._endpointer.is_open:
            self._commit()
        self._to_recognise.put_nowait(None)

    async def _recognise(self) -> None:
        while item := await self._to_recognise.get():
            await item.recognise(on_read=self._progress.set)
            self._unfinished.popleft()
            self._progress.set()

    async def _room(self) -> None:
        await self._events.room()
        while (
            len(self._unfinished) > _MOST_ITEMS
            or sum(item.unread for item in self._unfinished) > _MOST_UNREAD_SECONDS * self._rate
        ):
            self._progress.clear()
            await self._progress.wait()

    async def _take_audio(self, samples: Samples) -> None:
        for start in range(0, len(samples), self._rate):
            await self._room()
            piece, probabilities = samples[start : start + self._rate], NO_SAMPLES
            if self._endpointer.detection is not None:
                seconds = len(piece) / self._rate
                probabilities = await vad_threads.run(seconds, self._voice.feed, piece)
            self._apply(self._endpointer.feed(piece, probabilities.tolist()))

    async def _configure(self, wanted: messages.ConfigureStream) -> None:
        try:
            self._config = await self._configs.build(wanted.options)
        except AntiphonError as error:
            self._events.put(messages.InputRejected(error.message, error.code or "invalid_value"))
            return
        self._partials = wanted.partials
        if self._open is not None:
            self._open.update(self._config, self._partials)
        if self._endpointer.detection is None:
            self._voice = self._vad.stream(self._rate)
        self._endpointer.configure(wanted.turn_detection)
        self._events.put(messages.StreamConfigured(self._config.unspellable))

    def _commit(self, event_id: str | None = None) -> None:
        if steps := self._endpointer.commit():
            self._apply(steps)
        else:
            message = "there is nothing to commit: no audio has come since the last commit"
            code = "input_audio_buffer_commit_empty"
            self._events.put(messages.InputRejected(message, code, event_id))

    def _clear(self) -> None:
        self._endpointer.clear()
        if self._open is not None:
            self._open.drop()
            self._open = None
        self._events.put(messages.AudioCleared())

    def _apply(self, steps: Iterable[Step]) -> None:
        for step in steps:
            if isinstance(step, UtteranceStart):
                self._begin_item(step)
                continue
            assert self._open is not None
            if isinstance(step, TurnMark):
                self._events.put(messages.TurnEvent(self._open.number, step.step, step.seconds))
                if step.step == "committed":
                    self._open.commit()
                    self._open = None
            elif len(step):
                self._open.append(step)

    def _begin_item(self, opening: UtteranceStart) -> None:
        item = LiveUtterance(
            self._item_count,
            opening,
            self._recognizer,
            self._batcher,
            self._config,
            self._events,
            self._languages,
        )
        item.partials = self._partials
        self._open = item
        self._item_count += 1
        self._unfinished.append(item)
        self._to_recognise.put_nowait(item)
