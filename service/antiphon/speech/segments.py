"""Makes decoded words readable: sentence case, and segments that are cut at pauses."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

from antiphon.speech.recognizer import ModelDescription
from antiphon.speech.types import Segment, Word

PAUSE_SECONDS = 0.6  # ends a segment, and counts as the end of a sentence
LONGEST_SEGMENT_SECONDS = 15.0

_PRONOUN = re.compile(r"i(['’](m|d|ll|ve))?[.,;:!?]*")
_SENTENCE_ENDS = (".", "!", "?")


@dataclass(frozen=True)
class SentenceCaser:
    recase: bool  # the model writes in one letter case
    english: bool

    @classmethod
    def for_model(cls, model: ModelDescription) -> Self:
        # An ASCII alphabet is the best sign of English from a model that names no language.
        is_ascii = not model.languages and all(map(str.isascii, model.vocab.alphabet))
        return cls(model.vocab.letter_case != "mixed", is_ascii or model.languages == ("en",))

    def apply(self, words: Iterable[Word], after: Word | None = None) -> list[Word]:
        """Words that follow `after`, in sentence case. Keywords stay as they are."""
        cased = []
        for word in words:
            if self.recase and not word.is_keyword:
                word = replace(word, text=self._spell(word.text, _is_break(after, word.start)))
            cased.append(after := word)
        return cased

    def _spell(self, text: str, starts_sentence: bool) -> str:
        text = text.lower()
        if not (starts_sentence or (self.english and _PRONOUN.fullmatch(text))):
            return text
        return re.sub(r"[^\W\d_]", lambda letter: letter[0].title(), text, count=1)


def _is_break(previous: Word | None, start: float) -> bool:
    return (
        previous is None
        or round(start - previous.end, 3) >= PAUSE_SECONDS
        or previous.text.endswith(_SENTENCE_ENDS)
    )


class Segmenter:
    """Fed words, then finished. Holds no more than one segment's words."""

    def __init__(self, caser: SentenceCaser) -> None:
        self._caser = caser
        self._open: list[Word] = []

    def feed(self, words: Iterable[Word]) -> list[Segment]:
        segments = []
        for decoded in words:
            previous = self._open[-1] if self._open else None
            [word] = self._caser.apply([decoded], previous)
            if _is_break(previous, word.start):
                segments += self.finish()
            self._open.append(word)
            while self._open[1:] and word.end - self._open[0].start > LONGEST_SEGMENT_SECONDS:
                segments.append(self._close(self._widest_gap()))
        return segments

    def finish(self) -> list[Segment]:
        return [self._close(len(self._open))] if self._open else []

    def _widest_gap(self) -> int:
        """How many words come before the best place to cut speech that has no real pause."""
        gaps = [after.start - before.end for before, after in pairwise(self._open)]
        return 1 + max(range(len(gaps) // 3, len(gaps)), key=gaps.__getitem__)

    def _close(self, count: int) -> Segment:
        closed, self._open = self._open[:count], self._open[count:]
        return Segment(tuple(closed))
