"""One recording, of any length, from samples to segments."""

import asyncio
from collections import deque
from collections.abc import Sequence

from antiphon.speech.arrays import NO_SAMPLES, LogProbs, Samples
from antiphon.speech.batcher import Batcher, Heard
from antiphon.speech.plans import Plan
from antiphon.speech.schedule import FINAL_PATIENCE, file_patience
from antiphon.speech.segments import Segmenter, Style
from antiphon.speech.transcript import Transcript
from antiphon.speech.types import Alternative, Segment, Word
from antiphon.speech.windows import Splicer, Window, Windower
from antiphon_kernels import Result
from antiphon_kernels import Word as DecodedWord

_UNDECIDED_SECONDS = 20.0


class Recognition:
    """Fed samples, then finished, and cancelled in any case.

    It keeps a few windows in the batcher, so that the model works while earlier frames are
    decoded. `plan` may be changed, and applies to the audio that has not been decoded yet.
    """

    def __init__(
        self,
        batcher: Batcher,
        style: Style,
        plan: Plan,
        *,
        live_since: float | None = None,
        lead_in: Samples = NO_SAMPLES,
    ) -> None:
        """`live_since` is where a live utterance starts in its stream, in seconds. `lead_in` is
        audio from just before it, which the model hears but which is not transcribed.
        """
        self.plan = plan
        self.seconds_done = 0.0
        self.alternatives: tuple[Alternative, ...] = ()
        self._batcher = batcher
        self._model = model = batcher.model
        self._style = style
        self._is_live = live_since is not None
        self._windower = Windower(model.windowing, model.sample_rate, model.hop)
        self._lead_in_frames = len(lead_in) // model.hop
        self._windower.feed(lead_in[len(lead_in) % model.hop :])
        self._splicer = Splicer(model.vocab)
        self._segmenter = Segmenter(style, live_since or 0.0)
        self._transcript: Transcript | None = None
        self._running: deque[tuple[asyncio.Future[Heard], int | None]] = deque()  # with strides
        self._ahead = max(1, int(model.batch_limits.padded_seconds / model.windowing.size) // 2)
        self._seconds_served = 0.0
        self._samples = 0
        self._wants_alternatives = plan.n_best > 1 and not self._is_live
        self._shown: list[Word] = []  # every word so far, only if alternatives are wanted

    async def feed(self, samples: Samples) -> list[Segment]:
        """Take more audio, and return the segments that can no longer change."""
        self._samples += len(samples)
        segments = []
        for window in self._windower.feed(samples):
            self._submit(window)
            while len(self._running) > self._ahead:
                segments += await self._settle_oldest()
        while self._running and self._running[0][0].done():
            segments += await self._settle_oldest()
        return segments

    async def finish(self) -> list[Segment]:
        self._submit(self._windower.finish())
        segments = []
        while self._running:
            segments += await self._settle_oldest()
        self.seconds_done = self._samples / self._model.sample_rate
        return segments

    def cancel(self) -> None:
        for future, _ in self._running:
            if not future.cancel() and not future.cancelled():
                future.exception()  # no one is left to hear of it

    def _submit(self, window: Window) -> None:
        is_whole = window.stride is None and not self._seconds_served and not self._lead_in_frames
        self._seconds_served += len(window.samples) / self._model.sample_rate
        patience = FINAL_PATIENCE if self._is_live else file_patience(self._seconds_served)
        future = self._batcher.submit(window.samples, patience, self.plan if is_whole else None)
        self._running.append((future, window.stride))

    async def _settle_oldest(self) -> list[Segment]:
        future, stride = self._running.popleft()
        heard = await future
        if isinstance(heard, Result):
            return self._conclude(heard.words, heard)
        self.seconds_done += (stride or 0) * self._model.frame_seconds
        return await asyncio.to_thread(self._decode, heard, stride, self.plan)

    def _decode(self, window: LogProbs, stride: int | None, plan: Plan) -> list[Segment]:
        frames = self._splicer.feed(window, stride)
        if self._transcript is None:
            frames = frames[self._lead_in_frames :]
            self._transcript = Transcript(self._model, plan, _UNDECIDED_SECONDS)
        words = self._transcript.feed(frames, plan)
        if stride is not None:
            return self._noted(self._segmenter.feed(words))
        last_words, result = self._transcript.finish()
        return self._conclude(words + last_words, result)

    def _conclude(self, words: Sequence[DecodedWord], result: Result) -> list[Segment]:
        duration = self._samples / self._model.sample_rate
        segments = self._noted(self._segmenter.feed(words, duration) + self._segmenter.finish())
        if self._wants_alternatives:
            # The search has forgotten the words that all its hypotheses shared.
            shared = self._shown[: len(self._shown) - len(result.words)]
            self.alternatives = tuple(self._whole(shared, end) for end in result.alternatives)
        return segments

    def _noted(self, segments: list[Segment]) -> list[Segment]:
        if self._wants_alternatives:
            self._shown += (word for segment in segments for word in segment.words)
        return segments

    def _whole(self, shared: list[Word], end: Result) -> Alternative:
        words = shared + self._style.show(end.words, after=shared[-1] if shared else None)
        return Alternative(" ".join(word.text for word in words), float(end.score))
