"""Makes decoded words readable: sentence case, and segments that follow sentences or pauses."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

from antiphon.speech.recognizer import ModelDescription
from antiphon.speech.types import Segment, Word
from antiphon_kernels.text.punctuation import ENDS_WITH_SENTENCE_MARK

PAUSE_SECONDS = 0.6  # counts as the end of a sentence, unless the model writes punctuation
LONG_PAUSE_SECONDS = 2.0  # ends a segment even in the middle of a sentence
LONGEST_SEGMENT_SECONDS = 15.0

_PRONOUN = re.compile(r"i(['’](m|d|ll|ve))?[.,;:!?]*")
_CLAUSE_ENDS = (",", ";", ":", "，", "、", "،")
_CLAUSE_SECONDS = 0.5  # a cut at a clause's end is worth a pause this much longer
# Initials, and the titles that stand before a name in the commonest languages.
_ABBREVIATION = re.compile(
    r"(?!I\.)(\w\.)+|(Mrs?|Ms|Mme|Mlle|Dra?|Prof|Sra?|Srta|Sig|Dott|Hr|Fr|St|Mt|Rev|Gen|Sen|vs)\."
)


@dataclass(frozen=True)
class SentenceCaser:
    recase: bool  # the model writes in one letter case
    english: bool
    punctuates: bool = False  # the model ends sentences itself, with capitals and full stops

    @classmethod
    def for_model(cls, model: ModelDescription) -> Self:
        # An ASCII alphabet is the best sign of English from a model that names no language.
        is_ascii = not model.languages and all(map(str.isascii, model.vocab.alphabet))
        is_cased = model.vocab.letter_case == "mixed"
        punctuates = is_cased and "." in model.vocab.alphabet
        return cls(not is_cased, is_ascii or model.languages == ("en",), punctuates)

    def starts_segment(self, previous: Word | None, word: Word) -> bool:
        if previous is None:
            return True
        pause = round(word.start - previous.end, 3)
        has_stop = ENDS_WITH_SENTENCE_MARK.search(previous.text)
        if not self.punctuates:
            return pause >= PAUSE_SECONDS or bool(has_stop)
        goes_on = word.text[0].islower() and not word.is_keyword
        if has_stop and (goes_on or _ABBREVIATION.fullmatch(previous.text)):
            return pause >= PAUSE_SECONDS
        return bool(has_stop) or pause >= LONG_PAUSE_SECONDS

    def apply(self, words: Iterable[Word], after: Word | None = None) -> list[Word]:
        """Words that follow `after`, in sentence case. Keywords stay as they are."""
        cased = []
        for word in words:
            if self.recase and not word.is_keyword:
                word = replace(word, text=self._spell(word.text, self.starts_segment(after, word)))
            cased.append(after := word)
        return cased

    def _spell(self, text: str, starts_sentence: bool) -> str:
        text = text.lower()
        if not (starts_sentence or (self.english and _PRONOUN.fullmatch(text))):
            return text
        return re.sub(r"[^\W\d_]", lambda letter: letter[0].title(), text, count=1)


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
            if self._caser.starts_segment(previous, word):
                segments += self.finish()
            self._open.append(word)
            while self._open[1:] and word.end - self._open[0].start > LONGEST_SEGMENT_SECONDS:
                segments.append(self._close(self._widest_gap()))
        return segments

    def finish(self) -> list[Segment]:
        return [self._close(len(self._open))] if self._open else []

    def _widest_gap(self) -> int:
        """How many words come before the best place to cut a sentence that is too long."""
        gaps = [
            after.start - before.end + _CLAUSE_SECONDS * before.text.endswith(_CLAUSE_ENDS)
            for before, after in pairwise(self._open)
        ]
        return 1 + max(range(len(gaps) // 3, len(gaps)), key=gaps.__getitem__)

    def _close(self, count: int) -> Segment:
        closed, self._open = self._open[:count], self._open[count:]
        return Segment(tuple(closed))
