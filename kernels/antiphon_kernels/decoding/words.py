"""Timed words from decoded tokens. Times are frame indices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.fusion.keywords import Keywords
from antiphon_kernels.fusion.respelling import WordSpan, respell, split_words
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
