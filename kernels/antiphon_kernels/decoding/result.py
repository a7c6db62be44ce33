"""What decoding returns. Times are frame indices; the caller knows how long a frame is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.decoding.paths import DecodedPath
from antiphon_kernels.fusion.keywords import Keywords
from antiphon_kernels.fusion.respelling import WordSpan, respell, respell_text, split_words
from antiphon_kernels.vocabulary import Vocabulary


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    start: int  # its first frame
    end: int  # one past its last frame
    confidence: float  # 0 to 1
    tokens: tuple[int, ...]
    is_keyword: bool = False  # spelled as the caller wrote it, so its case must be kept


def make_words(spans: Sequence[WordSpan], emissions: NDArray[np.void]) -> tuple[Word, ...]:
    """Give words their times. A word's confidence is the probability of its least likely token."""
    tokens, starts, ends, log_probs = (
        emissions[name].tolist() for name in ("token", "start", "end", "log_prob")
    )
    return tuple(
        Word(
            text,
            starts[first],
            ends[last],
            math.exp(min(0.0, *log_probs[first : last + 1])),
            tuple(tokens[first : last + 1]),
            is_keyword,
        )
        for text, first, last, is_keyword in spans
    )


def final_words(
    settled: NDArray[np.void], vocab: Vocabulary, keywords: Keywords | None
) -> tuple[tuple[Word, ...], int]:
    """The words that a stream can hand over, and how many of its settled emissions they take."""
    tokens = settled["token"].tolist()
    # The last word is open until a later token brings a boundary. The last token stays in any
    # case, because it may still grow longer.
    spellings = vocab.spellings
    boundaries = [index for index, token in enumerate(tokens) if " " in spellings[token]]
    if not any(boundaries):  # one at the very start closes nothing
        return (), 0
    words = split_words(tokens, vocab)
    closed = [word for word in words if word.last < boundaries[-1]]
    final = respell(closed, keywords, more_follow=True)
    shared = {word.first for before, word in pairwise(words) if word.first == before.last}
    while final and final[-1].last in shared:  # one token spells parts of two words
        final.pop()
    count = final[-1].last + 1 if final else 0
    return make_words(final, settled[:count]), count


class Result:
    """One utterance's transcript. Text and words are worked out when they are first read."""

    def __init__(
        self,
        paths: Sequence[DecodedPath],
        frames: int,
        vocab: Vocabulary,
        keywords: Keywords | None,
    ) -> None:
        self._paths, self._frames, self._vocab, self._keywords = paths, frames, vocab, keywords

    def __repr__(self) -> str:
        return f"Result(text={self.text!r}, score={self.score:.3f})"

    @property
    def score(self) -> float:
        """The acoustic log-probability plus what the LM, word bonus and keywords add."""
        return self._paths[0].score

    @property
    def tokens(self) -> tuple[int, ...]:
        """Token ids, without blanks and repeats."""
        return tuple(self._paths[0].emissions["token"].tolist())

    @cached_property
    def text(self) -> str:
        """The transcript in the model's letter case, but for keywords."""
        return respell_text(self._vocab.text(self.tokens), self._keywords)

    @cached_property
    def words(self) -> tuple[Word, ...]:
        spans = respell(split_words(self.tokens, self._vocab), self._keywords)
        return make_words(spans, self._paths[0].emissions)

    @cached_property
    def alternatives(self) -> tuple["Result", ...]:
        """Up to `n_best` results with different texts, best first, starting with this one's."""
        distinct: dict[str, Result] = {}
        for path in self._paths:
            result = Result([path], self._frames, self._vocab, self._keywords)
            distinct.setdefault(result.text, result)
        return tuple(distinct.values())

    @property
    def unspellable(self) -> tuple[str, ...]:
        """The keywords that were ignored because the model has no letters for them."""
        return () if self._keywords is None else self._keywords.unspellable

    @cached_property
    def frame_labels(self) -> NDArray[np.int32]:
        """The token or the blank at each frame."""
        labels = np.full(self._frames, self._vocab.blank, np.int32)
        for token, start, end, _ in self._paths[0].emissions.tolist():
            labels[start:end] = token
        return labels
