"""Early words for an utterance, from a CTC model.

The model is not causal, so each preview runs the newest audio with some before it. Frames are
settled up to a gap between words that has enough audio after it, and the rest stay tentative.
"""

from antiphon.speech.arrays import LogProbs, Samples
from antiphon.speech.ctc.window_decoder import StreamingSearch
from antiphon.speech.ctc.windows import FrameGrid, last_word_gap
from antiphon.speech.recognizer import DecodeConfig
from antiphon.speech.sample_buffer import SampleBuffer
from antiphon.speech.types import Word

_LEFT_SECONDS = 3.0
_STEP_SECONDS = 0.8
_RIGHT_SECONDS = 0.6
_LONGEST_WORD_SECONDS = 2.0
_LONGEST_CLIP_SECONDS = 12.0  # previews that are further behind skip ahead
_UNDECIDED_SECONDS = 1.5  # how long a delta may wait for the beam to agree


class CtcPreviewer:
    """The later a clip is asked for, the more new audio it holds: that thins previews out."""

    def __init__(self, grid: FrameGrid, offset: float) -> None:
        self._grid, self._offset = grid, offset
        self._search = StreamingSearch(grid, offset, _UNDECIDED_SECONDS)
        self._buffer = SampleBuffer()  # always starts on a frame
        self._settled = 0  # frames
        self._clip_start = self._clip_end = 0  # of the clip that was last given out, in samples

    @property
    def is_due(self) -> bool:
        return self._buffer.end - self._clip_end >= _STEP_SECONDS * self._grid.sample_rate

    def feed(self, samples: Samples) -> None:
        self._buffer.append(samples)
        self._drop_before(self._frames_before_end(_LONGEST_CLIP_SECONDS))

    def next_clip(self) -> tuple[Samples, float | None]:
        self._drop_before(self._settled - self._grid.frames(_LEFT_SECONDS))
        resumed = None
        if self._buffer.start > self._settled * self._grid.hop:
            self._settled = self._frames_before_end(_LEFT_SECONDS)
            self._drop_before(self._settled)
            resumed = self._offset + self._buffer.start / self._grid.sample_rate
            self._search = StreamingSearch(self._grid, resumed, _UNDECIDED_SECONDS)
        self._clip_start, self._clip_end = self._buffer.start, self._buffer.end
        return self._grid.audible(self._buffer.read()), resumed

    def decode(
        self, encoding: LogProbs | None, config: DecodeConfig, with_tentative: bool
    ) -> tuple[list[Word], list[Word]]:
        grid = self._grid
        if encoding is None:
            encoding = grid.silence(self._clip_end - self._clip_start)
        new = encoding[self._settled - self._clip_start // grid.hop :]
        limit = max(len(new) - grid.frames(_RIGHT_SECONDS), 0)
        count = last_word_gap(new[:limit], grid.vocab)
        if limit - count > grid.frames(_LONGEST_WORD_SECONDS):
            count = limit
        self._settled += count
        stable = self._search.feed(new[:count], config)
        return stable, self._search.peek(new[count:]) if with_tentative else []

    def _frames_before_end(self, seconds: float) -> int:
        return self._buffer.end // self._grid.hop - self._grid.frames(seconds)

    def _drop_before(self, frame: int) -> None:
        self._buffer.drop(frame * self._grid.hop)
