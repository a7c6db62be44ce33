"""One utterance: previews while it is spoken, and beside them the same pass as a file gets."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Literal

from antiphon.errors import AntiphonError
from antiphon.speech.arrays import NO_SAMPLES, Samples
from antiphon.speech.batcher import Batcher
from antiphon.speech.language_tracker import LanguageTracker
from antiphon.speech.live.captions import CaptionMerger
from antiphon.speech.live.endpointing import UtteranceStart
from antiphon.speech.live.event_queue import LiveEventQueue
from antiphon.speech.messages import ItemCompleted, ItemFailed, LiveText
from antiphon.speech.recognizer import DecodeConfig, Previewer, Recognizer
from antiphon.speech.segments import SentenceCaser
from antiphon.speech.stream import RecognitionStream
from antiphon.speech.text.writer import TextWriter
from antiphon.speech.threads import decoding_threads, vad_threads
from antiphon.speech.types import Segment, Word

logger = logging.getLogger(__name__)


class LiveUtterance:
    """Appended to, then committed or dropped. `recognise` may start at any time, and runs once."""

    def __init__(
        self,
        number: int,
        start: UtteranceStart,
        recognizer: Recognizer,
        batcher: Batcher,
        config: DecodeConfig,
        events: LiveEventQueue,
        languages: LanguageTracker,
    ) -> None:
        self.number = number
        self.partials = False
        self.unread = 0  # samples that `recognise` has not taken yet
        self._recognizer, self._batcher, self._events = recognizer, batcher, events
        self._state: Literal["open", "committed", "dropped"] = "open"
        self._pieces: deque[Samples] = deque()
        self._changed = asyncio.Event()
        self._final = RecognitionStream(
            recognizer,
            batcher,
            config,
            live_since=start.seconds,
            lead_in=start.lead_in,
            languages=languages,
        )
        self._previewer = recognizer.previewer(start.seconds)
        self._preview_due = asyncio.Event()
        self._caser = SentenceCaser.for_model(recognizer.description)
        self._captions = CaptionMerger(TextWriter(self._final.language_of), self._final.is_written)

    def update(self, config: DecodeConfig, partials: bool) -> None:
        self._final.config, self.partials = config, partials
        self._captions.is_written = self._final.is_written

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
            self._events.put(outcome)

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
                if self._previewer:
                    self._previewer.feed(samples)
                    if self._previewer.is_due:
                        self._preview_due.set()
                settled = await self._final.feed(samples)
                self._send("delta", self._captions.add_final(_words(settled)))
                segments += self._final.formatted(settled)
            previews.cancel()
            if self._state == "dropped":
                return []
            settled = await self._final.finish()
            self._send("delta", self._captions.conclude(_words(settled)))
            return [*segments, *self._final.formatted(settled)]
        finally:
            previews.cancel()
            self._final.close()

    async def _preview_while_open(self) -> None:
        try:
            if self._previewer:
                await self._preview(self._previewer)
        except Exception:
            logger.exception("a preview failed; the utterance gets only its final text")

    async def _preview(self, previewer: Previewer) -> None:
        last_partial = ""
        last_word: Word | None = None
        while await self._preview_due.wait() and self._state == "open":
            await self._events.room()
            self._preview_due.clear()
            samples, resumed = previewer.next_clip()
            if resumed is not None:
                self._captions.skip_to(resumed)
            seconds = len(samples) / self._recognizer.description.sample_rate
            if not await vad_threads.run(seconds, self._recognizer.has_speech, samples):
                samples = NO_SAMPLES
            encoding = await self._batcher.submit(samples)
            stable, tentative = await decoding_threads.run(
                seconds, previewer.decode, encoding, self._final.config, self.partials
            )
            words = self._caser.apply(stable, last_word)
            last_word = words[-1] if words else last_word
            self._send("delta", self._captions.add_stable(words))
            partial = self._captions.partial(self._caser.apply(tentative, last_word))
            if self.partials and partial != last_partial:
                self._send("partial", last_partial := partial)

    def _send(self, kind: Literal["delta", "partial"], text: str) -> None:
        if self._state != "dropped" and (text or kind == "partial"):
            self._events.put(LiveText(self.number, kind, text))


def _words(segments: Sequence[Segment]) -> Iterator[Word]:
    return (word for segment in segments for word in segment.words)
