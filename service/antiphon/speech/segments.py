"""Make decoded words readable: times in seconds, sentence case, and segments cut at pauses."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise

from antiphon.speech.types import Segment, Word
from antiphon_kernels import Word as DecodedWord

PAUSE_SECONDS = 0.6  # ends a segment, and counts as the end of a sentence
LONGEST_SEGMENT_SECONDS = 15.0

_PRONOUN = re.compile(r"i(['’](m|d|ll|ve))?[.,;:!?]*")
_SENTENCE_ENDS = (".", "!", "?")
_LEAST_CONFIDENCE = 1e-6


@dataclass(frozen=True)
class Style:
    """How one model's words are shown."""

    frame_seconds: float
    recase: bool  # the model writes in one letter case
    english: bool

    def _spell(self, text: str, *, starts_sentence: bool) -> str:
        if not self.recase:
            return text
        text = text.lower()
        if not (starts_sentence or (self.english and _PRONOUN.fullmatch(text))):
            return text
        return re.sub(r"[^\W\d_]", lambda letter: letter[0].title(), text, count=1)

    def show(
        self, words: Iterable[DecodedWord], after: Word | None = None, offset: float = 0.0
    ) -> list[Word]:
        """Show words that follow `after`, and whose frames count from `offset` seconds."""
        shown = []
        for word in words:
            start = round(offset + word.start * self.frame_seconds, 3)
            end = round(offset + word.end * self.frame_seconds, 3)
            text = word.text
            if not word.is_keyword:
                text = self._spell(text, starts_sentence=_is_break(after, start))
            after = Word(text, start, end, float(word.confidence))
            shown.append(after)
        return shown


def _is_break(previous: Word | None, start: float) -> bool:
    return (
        previous is None
        or round(start - previous.end, 3) >= PAUSE_SECONDS
        or previous.text.endswith(_SENTENCE_ENDS)
    )


class Segmenter:
    """Fed words, then finished. Holds no more than one segment's words."""

    def __init__(self, style: Style, offset: float = 0.0) -> None:
        self._style = style
        self._offset = offset
        self._open: list[tuple[Word, tuple[int, ...]]] = []  # each word with its tokens

    def feed(self, words: Iterable[DecodedWord], duration: float = math.inf) -> list[Segment]:
        """`duration` is the audio's, once it is known: its last frame may reach past its end."""
        segments = []
        for decoded in words:
            previous = self._open[-1][0] if self._open else None
            [word] = self._style.show([decoded], previous, self._offset)
            word = replace(word, end=min(word.end, self._offset + duration))
            if _is_break(previous, word.start):
                segments += self.finish()
            self._open.append((word, decoded.tokens))
            while self._open[1:] and word.end - self._open[0][0].start > LONGEST_SEGMENT_SECONDS:
                segments.append(self._close(self._widest_gap()))
        return segments

    def finish(self) -> list[Segment]:
        return [self._close(len(self._open))] if self._open else []

    def _widest_gap(self) -> int:
        """How many words come before the best place to cut speech that has no real pause."""
        gaps = [after.start - before.end for (before, _), (after, _) in pairwise(self._open)]
        return 1 + max(range(len(gaps) // 3, len(gaps)), key=gaps.__getitem__)

    def _close(self, count: int) -> Segment:
        closed, self._open = self._open[:count], self._open[count:]
        log_confidences = [math.log(max(word.confidence, _LEAST_CONFIDENCE)) for word, _ in closed]
        return Segment(
            words=tuple(word for word, _ in closed),
            tokens=tuple(int(token) for _, tokens in closed for token in tokens),
            avg_logprob=sum(log_confidences) / count,
        )
