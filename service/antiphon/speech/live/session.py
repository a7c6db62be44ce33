"""One live stream: its input goes through endpointing into items, which are recognised in turn."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Iterable

from antiphon.errors import AntiphonError
from antiphon.link import messages
from antiphon.link.messages import Input, LiveEvent
from antiphon.speech.arrays import NO_SAMPLES, Samples, read_samples
from antiphon.speech.batcher import Batcher
from antiphon.speech.live.endpointing import Endpointer, Mark, Opening, Step
from antiphon.speech.live.item import Item
from antiphon.speech.live.outbox import Outbox
from antiphon.speech.live.vad import Vad
from antiphon.speech.plans import Plan, Planner
from antiphon.speech.segments import Style
from antiphon.speech.types import TurnDetection

# Past either of these, the input is left unread, so that its sender has to wait.
_MOST_UNREAD_SECONDS = 60.0
_MOST_ITEMS = 16


class Session:
    def __init__(
        self, batcher: Batcher, planner: Planner, style: Style, vad: Vad, plan: Plan
    ) -> None:
        """`plan` and the default turn detection hold until the stream is configured."""
        self._batcher = batcher
        self._planner = planner
        self._style = style
        self._vad = vad
        self._plan = plan
        self._partials = False
        self._rate = batcher.model.sample_rate
        self._voice = vad.stream(self._rate)
        self._endpointer = Endpointer(self._rate, TurnDetection())
        self._outbox = Outbox()
        self._open: Item | None = None
        self._item_count = 0
        self._unfinished: deque[Item] = deque()
        self._to_recognise: asyncio.Queue[Item | None] = asyncio.Queue()
        self._progress = asyncio.Event()

    async def run(self, inputs: AsyncIterator[Input]) -> AsyncGenerator[LiveEvent, None]:
        """Serve until the input ends, which commits an utterance that is still open."""
        reading = asyncio.create_task(self._read(inputs))
        recognising = asyncio.create_task(self._recognise())
        both = asyncio.gather(reading, recognising)
        both.add_done_callback(lambda _: self._outbox.put(None))
        try:
            while (event := await self._outbox.get()) is not None:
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
                    await self._hear(read_samples(piece.samples))
                case messages.Configure():
                    await self._configure(piece)
                case messages.Commit():
                    self._commit()
                case messages.Clear():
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
        await self._outbox.room()
        while (
            len(self._unfinished) > _MOST_ITEMS
            or sum(item.unread for item in self._unfinished) > _MOST_UNREAD_SECONDS * self._rate
        ):
            self._progress.clear()
            await self._progress.wait()

    async def _hear(self, samples: Samples) -> None:
        for start in range(0, len(samples), self._rate):
            await self._room()
            piece, probabilities = samples[start : start + self._rate], NO_SAMPLES
            if self._endpointer.detection is not None:
                probabilities = await asyncio.to_thread(self._voice.feed, piece)
            self._follow(self._endpointer.feed(piece, probabilities.tolist()))

    async def _configure(self, wanted: messages.Configure) -> None:
        try:
            self._plan = await self._planner.plan(wanted.options)
        except AntiphonError as error:
            self._outbox.put(messages.Declined(error.message, error.code or "invalid_value"))
            return
        self._partials = wanted.partials
        if self._open is not None:
            self._open.follow(self._plan, self._partials)
        if self._endpointer.detection is None:
            self._voice = self._vad.stream(self._rate)
        self._endpointer.configure(wanted.turn_detection)
        self._outbox.put(messages.Configured(self._plan.unspellable))

    def _commit(self) -> None:
        if steps := self._endpointer.commit():
            self._follow(steps)
        else:
            message = "there is nothing to commit: no audio has come since the last commit"
            self._outbox.put(messages.Declined(message, "input_audio_buffer_commit_empty"))

    def _clear(self) -> None:
        self._endpointer.clear()
        if self._open is not None:
            self._open.drop()
            self._open = None
        self._outbox.put(messages.Cleared())

    def _follow(self, steps: Iterable[Step]) -> None:
        for step in steps:
            if isinstance(step, Opening):
                self._begin_item(step)
                continue
            assert self._open is not None
            if isinstance(step, Mark):
                self._outbox.put(messages.Turn(self._open.number, step.step, step.seconds))
                if step.step == "committed":
                    self._open.commit()
                    self._open = None
            elif len(step):
                self._open.append(step)

    def _begin_item(self, opening: Opening) -> None:
        item = Item(self._item_count, opening, self._batcher, self._style, self._plan, self._outbox)
        item.partials = self._partials
        self._open = item
        self._item_count += 1
        self._unfinished.append(item)
        self._to_recognise.put_nowait(item)
