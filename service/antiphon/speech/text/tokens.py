"""A timed word, with the punctuation around it set apart."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from antiphon.speech.types import Word
from antiphon_kernels.text.punctuation import SENTENCE_MARKS

_PARTS = re.compile(r"([^\w$€£¥]*)(.*[\w%])?(.*)", re.DOTALL)
_SENTENCE_MARKS = frozenset(SENTENCE_MARKS)


@dataclass(frozen=True)
class Token:
    word: Word
    lead: str
    core: str
    trail: str

    @classmethod
    def of(cls, word: Word) -> Self:
        parts = _PARTS.fullmatch(word.text)
        assert parts
        return cls(word, *parts.groups(""))

    @property
    def key(self) -> str:
        """What rules match. A keyword has none, so that it stays as it was given."""
        return "" if self.word.is_keyword else self.core.lower().replace("’", "'")

    @property
    def ends_sentence(self) -> bool:
        return not _SENTENCE_MARKS.isdisjoint(self.trail) and ".." not in self.trail

    def to_word(self) -> Word:
        text = self.lead + self.core + self.trail
        return self.word if text == self.word.text else replace(self.word, text=text)


def merged(tokens: Sequence[Token], core: str) -> Token:
    """One token in place of several. It spans their time, and is as sure as the least sure."""
    words = [token.word for token in tokens]
    word = replace(
        words[0],
        end=max(word.end for word in words),
        confidence=min(word.confidence for word in words),
        tokens=tuple(number for word in words for number in word.tokens),
    )
    return Token(word, tokens[0].lead, core, tokens[-1].trail)


def phrase_at(tokens: Sequence[Token], start: int, most: int) -> list[str]:
    """The keys from `start` up to the next punctuation."""
    keys = [tokens[start].key]
    for index in range(start + 1, min(len(tokens), start + most)):
        if tokens[index - 1].trail or tokens[index].lead:
            break
        keys.append(tokens[index].key)
    return keys


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())
