"""Finds the speech that a model passed over, so that it can be transcribed again by itself.

A transducer at times writes nothing for a whole clip, or skips a sentence after a change of
speaker. The same speech, framed another way, nearly always comes out right. No I/O.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from antiphon.speech.recognizer import Hypothesis, Window
from antiphon.speech.types import Word
from antiphon.speech.word_matching import is_same_word

# One for each attempt: the seconds of silence to put before the speech, and after it.
FRAMINGS = ((0.0, 0.4), (0.4, 0.2))

_LEAST_SECONDS = 1.0  # of speech between two words; less may be a breath or a drawn-out word
_MARGIN_SECONDS = 0.2  # of the recording, on either side of the speech
_KEPT_SECONDS = 90.0  # of windows that wait for their next word


class Gap(NamedTuple):
    """Speech with no words."""

    window: Window  # the speech alone, framed in silence
    start: float  # in seconds, less that silence
    end: float
    before: Word | None
    after: Word | None
    least_words: int  # fewer are a guess at a noise, such as "Yeah."

    def fit(self, words: Sequence[Word]) -> list[Word]:
        """The window's words, within the gap, less a neighbour that reached into it."""
        words = [word for word in words if any(map(str.isalnum, word.text))]
        if words and self.before is not None and is_same_word(words[0], self.before):
            words = words[1:]
        if words and self.after is not None and is_same_word(words[-1], self.after):
            words = words[:-1]
        words = [
            replace(word, start=max(word.start, self.start), end=min(word.end, self.end))
            for word in words
            if word.start < self.end and word.end > self.start
        ]
        return words if len(words) >= self.least_words else []


class GapFinder:
    """Given a recording's windows in order, and then the words that became final with each."""

    def __init__(self, sample_rate: int, offset: float) -> None:
        self._rate, self._offset = sample_rate, offset
        self._windows: deque[Window] = deque()
        self._last: Word | None = None

    def add(self, window: Window) -> None:
        if window.speech and len(window.samples):
            self._windows.append(window)
        while sum(len(kept.samples) for kept in self._windows) > _KEPT_SECONDS * self._rate:
            self._windows.popleft()

    def find(self, words: Sequence[Word], is_last: bool, framing: tuple[float, float]) -> list[Gap]:
        """The gaps before each of `words` and, at the recording's end, after them."""
        neighbours = [self._last, *words, None] if is_last else [self._last, *words]
        return [
            gap
            for before, after in pairwise(neighbours)
            for gap in self._gaps_between(before, after, framing)
        ]

    def advance(self, words: Sequence[Word]) -> None:
        """Look no more at what lies before the last of these."""
        if words:
            self._last = words[-1]
            while self._windows and self._windows[0].end <= self._sample(words[-1].end):
                self._windows.popleft()

    def _gaps_between(
        self, before: Word | None, after: Word | None, framing: tuple[float, float]
    ) -> Iterator[Gap]:
        for window in self._windows:
            end = window.start + len(window.samples)
            end = min(end, window.next_start or end)  # the overlap is the next window's
            low = max(window.start, self._sample(before.end)) if before else window.start
            high = min(end, self._sample(after.start)) if after else end
            has_no_words = (low, high) == (window.start, end)
            least = 0 if has_no_words else _LEAST_SECONDS * self._rate
            spans = [(max(a, low), min(b, high)) for a, b in window.speech if a < high and low < b]
            if sum(b - a for a, b in spans) > least:
                margin = round(_MARGIN_SECONDS * self._rate)
                first, last = max(spans[0][0] - margin, low), min(spans[-1][1] + margin, high)
                framed = self._frame(window, first, last, framing)._replace(speech=spans)
                times = self._seconds(first), self._seconds(last)
                yield Gap(framed, *times, before, after, least_words=1 if has_no_words else 2)

    def _frame(self, window: Window, first: int, last: int, framing: tuple[float, float]) -> Window:
        lead, tail = (round(seconds * self._rate) for seconds in framing)
        samples = np.pad(window.samples[first - window.start : last - window.start], (lead, tail))
        return Window(samples, first - lead, last + tail, None)

    def _sample(self, seconds: float) -> int:
        return round((seconds - self._offset) * self._rate)

    def _seconds(self, sample: int) -> float:
        return round(self._offset + sample / self._rate, 3)


def with_words(hypothesis: Hypothesis, found: Sequence[Word]) -> Hypothesis:
    """Adds the words that were found in gaps, except where the hypothesis has its own."""
    own = hypothesis.words
    new = [
        word for word in found if not any(w.start < word.end and word.start < w.end for w in own)
    ]
    return hypothesis._replace(words=sorted([*own, *new], key=lambda word: word.start))
