"""Early words for an utterance, by transcribing its newest audio again and again.

A word is stable once two transcripts in a row agree on it and on the word after it. Until then
its punctuation may change, since a model ends any clip as if the sentence ended there.
"""

from collections.abc import Callable

from antiphon.speech.arrays import NO_SAMPLES, Samples
from antiphon.speech.recognizer import DecodeConfig, Encoding, Window, WindowDecoder
from antiphon.speech.sample_buffer import SampleBuffer
from antiphon.speech.types import Word
from antiphon.speech.word_matching import words_after

_STEP_SECONDS = 0.8
_LEFT_SECONDS = 4.0  # of context, before the first word that is not stable
_LONGEST_CLIP_SECONDS = 12.0  # previews that are further behind skip ahead
_RIGHT_SECONDS = 0.6  # a stable word has this much audio after it
_UNDECIDED_SECONDS = 2.0  # with this much, it is stable even if the transcripts disagree
_EDGE_SECONDS = 0.5  # at the start of a clip that skipped ahead, where a word may be cut in two


class RedecodingPreviewer:
    """The later a clip is asked for, the more new audio it holds: that thins previews out."""

    def __init__(
        self, window_decoder: Callable[[float], WindowDecoder], sample_rate: int, offset: float
    ) -> None:
        self._window_decoder, self._rate, self._offset = window_decoder, sample_rate, offset
        self._buffer = SampleBuffer()
        self._window = Window(NO_SAMPLES, 0, 0, None)  # the clip that was last given out
        self._settled = 0  # no word that is still to come starts before this sample
        self._last_stable: Word | None = None
        self._tentative: list[Word] = []

    @property
    def is_due(self) -> bool:
        return self._buffer.end - self._window.end >= self._samples(_STEP_SECONDS)

    def feed(self, samples: Samples) -> None:
        self._buffer.append(samples)
        self._buffer.drop(self._buffer.end - self._samples(_LONGEST_CLIP_SECONDS))

    def next_clip(self) -> tuple[Samples, float | None]:
        resumed = None
        if self._buffer.start > self._settled:
            self._buffer.drop(self._buffer.end - self._samples(_LEFT_SECONDS))
            self._settled = self._buffer.start + self._samples(_EDGE_SECONDS)
            self._last_stable, self._tentative, resumed = None, [], self._seconds(self._settled)
        self._buffer.drop(self._settled - self._samples(_LEFT_SECONDS))
        self._window = Window(self._buffer.read(), self._buffer.start, self._buffer.end, None)
        return self._window.samples, resumed

    def decode(
        self, encoding: Encoding, config: DecodeConfig, with_tentative: bool
    ) -> tuple[list[Word], list[Word]]:
        decoded = self._window_decoder(self._offset).decode(self._window, encoding, config).final
        words = words_after(self._last_stable, decoded, self._seconds(self._settled))
        count = self._stable_count(words)
        stable, self._tentative = words[:count], words[count:]
        self._last_stable = stable[-1] if stable else self._last_stable
        # With no word in waiting, as in a pause, the clip moves on all the same.
        reach = self._seconds(self._window.end) - _UNDECIDED_SECONDS
        until = min(word.start for word in self._tentative) if self._tentative else reach
        until = max([min(until, reach), *(word.end for word in stable)])
        self._settled = max(self._settled, self._samples(until - self._offset))
        return stable, self._tentative if with_tentative else []

    def _stable_count(self, words: list[Word]) -> int:
        now = self._seconds(self._window.end)
        agreed = 0
        for word, before in zip(words[:-1], self._tentative[:-1], strict=False):
            if word.text != before.text or word.end > now - _RIGHT_SECONDS:
                break
            agreed += 1
        return max(agreed, sum(word.end <= now - _UNDECIDED_SECONDS for word in words))

    def _samples(self, seconds: float) -> int:
        return round(seconds * self._rate)

    def _seconds(self, sample: int) -> float:
        return self._offset + sample / self._rate
