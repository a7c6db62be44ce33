"""What decoding returns. Times are frame indices; the caller knows how long a frame is."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.decoding.paths import DecodedPath
from antiphon_kernels.decoding.words import Word, make_words
from antiphon_kernels.fusion.keywords import Keywords
from antiphon_kernels.fusion.respelling import respell, respell_text, split_words
from antiphon_kernels.vocabulary import Vocabulary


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
