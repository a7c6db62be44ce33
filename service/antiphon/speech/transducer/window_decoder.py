"""Decodes the windows of one recording with one search, in memory that does not grow."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import antiphon_kernels
from antiphon.speech.recognizer import DecodeConfig, DecodedWords, Hypothesis, Window
from antiphon.speech.speech_detection import BRIEF_SECONDS
from antiphon.speech.types import Word
from antiphon_kernels import Result

_UNDECIDED_SECONDS = 20.0

# For a noise the model guesses a short word, most often "Yeah.". So in a window whose runs of
# speech are all brief, a word needs some confidence.
_LEAST_CONFIDENCE, _LEAST_CONFIDENCE_OF_YEAH = 0.35, 0.7


class _Stretch(NamedTuple):
    """Frames that follow one another in the recording as they do in the search."""

    first_frame: int  # in the search
    start: int  # in samples
    end: int
    is_brief: bool


class TransducerWindowDecoder:
    """If it is given another config, a new search takes over at the next pause."""

    def __init__(self, sample_rate: int, hop: int, offset: float) -> None:
        self._rate, self._hop, self._offset = sample_rate, hop, offset
        self._config: DecodeConfig | None = None
        self._stretches: list[_Stretch] = []
        self._frames = 0  # fed to the present search
        self._seam: int | None = None  # where the last window stopped, if it was not at a pause

    def decode(
        self, window: Window, encoding: NDArray[np.float32] | Result | None, config: DecodeConfig
    ) -> DecodedWords:
        if isinstance(encoding, Result):
            end = window.start + len(window.samples)
            self._stretches = [_Stretch(0, window.start, end, self._is_brief(window))]
            return self._words_of(encoding)
        words = []
        if config is not self._config and self._seam is None:
            words += self._finish().final
            self._begin(config)
        if encoding is not None:
            words += self._feed(window, encoding)
        else:
            self._seam = None
        if window.next_start is not None:
            return DecodedWords(words)
        last_words, endings = self._finish()
        return DecodedWords(words + last_words, endings)

    def _begin(self, config: DecodeConfig) -> None:
        self._config, self._stretches, self._frames = config, [], 0
        self._stream = config.decoder.stream(
            keywords=config.keywords,
            n_best=config.options.n_best,
            forget=True,
            max_undecided=round(_UNDECIDED_SECONDS * self._rate / self._hop),
        )

    def _feed(self, window: Window, encoding: NDArray[np.float32]) -> list[Word]:
        def frame_at(sample: float) -> int:
            return min(max(round((sample - window.start) / self._hop), 0), len(encoding))

        first, last = 0, len(encoding)
        if self._seam is not None:
            first = frame_at(self._seam)
        elif self._frames:
            self._stream.break_utterance()
        self._seam = None
        if window.next_start is not None and window.next_start < window.end:
            last = frame_at((window.next_start + window.end) / 2)
            self._seam = window.start + last * self._hop
        start, end = (min(window.start + at * self._hop, window.end) for at in (first, last))
        self._stretches.append(_Stretch(self._frames, start, end, self._is_brief(window)))
        self._frames += last - first
        settled = self._stream.feed(encoding[first:last])
        words = self._in_seconds(settled)
        if settled:
            del self._stretches[: self._stretch_index(settled[-1].start)]
        return words

    def _finish(self) -> DecodedWords:
        return DecodedWords([]) if self._config is None else self._words_of(self._stream.finish())

    def _words_of(self, result: Result) -> DecodedWords:
        endings = [Hypothesis(self._in_seconds(r.words), r.score) for r in result.alternatives]
        return DecodedWords(list(endings[0].words), endings)

    def _in_seconds(self, words: Iterable[antiphon_kernels.Word]) -> list[Word]:
        def seconds(frame: int, within: int) -> float:
            first_frame, start, end, _ = self._stretches[self._stretch_index(within)]
            sample = min(start + (frame - first_frame) * self._hop, end)
            return round(self._offset + sample / self._rate, 3)

        return [
            Word(
                word.text,
                seconds(word.start, within=word.start),
                seconds(word.end, within=max(word.end - 1, word.start)),
                word.confidence,
                word.tokens,
                word.is_keyword,
            )
            for word in words
            if not (self._stretches[self._stretch_index(word.start)].is_brief and _is_guess(word))
        ]

    def _is_brief(self, window: Window) -> bool:
        runs = [end - start for start, end in window.speech]
        return bool(runs) and max(runs) < BRIEF_SECONDS * self._rate

    def _stretch_index(self, frame: int) -> int:
        return max(bisect_right(self._stretches, frame, key=lambda each: each.first_frame) - 1, 0)


def _is_guess(word: antiphon_kernels.Word) -> bool:
    is_yeah = word.text.lower().startswith("yeah")
    least = _LEAST_CONFIDENCE_OF_YEAH if is_yeah else _LEAST_CONFIDENCE
    return word.confidence < least and not word.is_keyword
