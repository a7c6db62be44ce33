"""One utterance: previews while it is spoken, and beside them the same pass as a file gets."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Literal

from antiphon.errors import AntiphonError
from antiphon.link.messages import ItemCompleted, ItemFailed, LiveText
from antiphon.speech.arrays import LogProbs, Samples
from antiphon.speech.batcher import Batcher
from antiphon.speech.live.endpointing import Opening
from antiphon.speech.live.outbox import Outbox
from antiphon.speech.live.previews import Captions, PreviewWindows
from antiphon.speech.plans import Plan
from antiphon.speech.recognition import Recognition
from antiphon.speech.schedule import PREVIEW_PATIENCE
from antiphon.speech.segments import Style
from antiphon.speech.transcript import Transcript
from antiphon.speech.types import Segment, Word
from antiphon_kernels import Result
from antiphon_kernels import Word as DecodedWord

logger = logging.getLogger(__name__)

_UNDECIDED_SECONDS = 1.5  # how long a delta may wait for the beam to agree


class Item:
    """Appended to, then committed or dropped. `recognise` may start at any time, and runs once."""

    def __init__(
        self,
        number: int,
        opening: Opening,
        batcher: Batcher,
        style: Style,
        plan: Plan,
        outbox: Outbox,
    ) -> None:
        self.number = number
        self.partials = False
        self.unread = 0  # samples that `recognise` has not taken yet
        self._start = opening.seconds
        self._batcher = batcher
        self._model = model = batcher.model
        self._style = style
        self._outbox = outbox
        self._state: Literal["open", "committed", "dropped"] = "open"
        self._pieces: deque[Samples] = deque()
        self._changed = asyncio.Event()
        self._final = Recognition(
            batcher, style, plan, live_since=opening.seconds, lead_in=opening.lead_in
        )
        self._windows = PreviewWindows(model.vocab, model.sample_rate, model.hop)
        self._preview_due = asyncio.Event()
        self._captions = Captions()

    def follow(self, plan: Plan, partials: bool) -> None:
        self._final.plan, self.partials = plan, partials

    def append(self, samples: Samples) -> None:
        self._pieces.append(samples)
        self.unread += len(samples)
        self._changed.set()

    def commit(self) -> None:
        self._state = "committed"
        self._changed.set()

    def drop(self) -> None:
        """Nothing more is sent for this item."""
        self._state = "dropped"
        self._changed.set()

    async def recognise(self, on_read: Callable[[], None]) -> None:
        """Send the item's text, and last of all, once it is committed, its outcome."""
        outcome: ItemCompleted | ItemFailed
        try:
            segments = await self._final_segments(self._audio(on_read))
            outcome = ItemCompleted(self.number, tuple(segments), self._final.seconds_done)
        except AntiphonError as error:
            outcome = ItemFailed(self.number, error.message)
            async for _ in self._audio(on_read):
                pass
        if self._state == "committed":
            self._outbox.put(outcome)

    async def _audio(self, on_read: Callable[[], None]) -> AsyncIterator[Samples]:
        while self._state != "dropped" and (self._pieces or self._state == "open"):
            if not self._pieces:
                self._changed.clear()
                await self._changed.wait()
                continue
            samples = self._pieces.popleft()
            self.unread -= len(samples)
            on_read()
            yield samples

    async def _final_segments(self, audio: AsyncIterator[Samples]) -> list[Segment]:
        segments: list[Segment] = []
        previews = asyncio.create_task(self._preview_while_open())
        try:
            async for samples in audio:
                self._windows.feed(samples)
                if self._windows.is_due:
                    self._preview_due.set()
                settled = await self._final.feed(samples)
                self._send("delta", self._captions.add_final(_words(settled)))
                segments += settled
            previews.cancel()
            if self._state == "dropped":
                return []
            settled = await self._final.finish()
            self._send("delta", self._captions.conclude(_words(settled)))
            return segments + settled
        finally:
            previews.cancel()
            self._final.cancel()

    async def _preview_while_open(self) -> None:
        try:
            await self._preview()
        except Exception:
            logger.exception("a preview failed; the utterance gets only its final text")

    async def _preview(self) -> None:
        transcript: Transcript | None = None
        offset, last_partial = self._start, ""
        last_word: Word | None = None
        while await self._preview_due.wait() and self._state == "open":
            await self._outbox.room()
            self._preview_due.clear()
            samples, resumed = self._windows.next_window()
            if resumed is not None:
                transcript, offset = None, self._start + resumed
                self._captions.skip_to(offset)
            log_probs = await self._batcher.submit(samples, PREVIEW_PATIENCE)
            assert not isinstance(log_probs, Result)

            plan = self._final.plan
            transcript = transcript or Transcript(self._model, plan, _UNDECIDED_SECONDS)
            settled, tentative = self._windows.settle(log_probs)
            stable, unstable = await asyncio.to_thread(
                _decode, transcript, plan, settled, tentative if self.partials else None
            )
            words = self._style.show(stable, last_word, offset)
            last_word = words[-1] if words else last_word
            self._send("delta", self._captions.add_stable(words))
            partial = self._captions.partial(self._style.show(unstable, last_word, offset))
            if self.partials and partial != last_partial:
                self._send("partial", last_partial := partial)

    def _send(self, kind: Literal["delta", "partial"], text: str) -> None:
        if self._state != "dropped" and (text or kind == "partial"):
            self._outbox.put(LiveText(self.number, kind, text))


def _decode(
    transcript: Transcript, plan: Plan, settled: LogProbs, tentative: LogProbs | None
) -> tuple[list[DecodedWord], list[DecodedWord]]:
    stable = transcript.feed(settled, plan)
    return stable, [] if tentative is None else transcript.peek(tentative)


def _words(segments: Sequence[Segment]) -> Iterator[Word]:
    return (word for segment in segments for word in segment.words)
