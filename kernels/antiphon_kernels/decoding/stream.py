"""Decoding an utterance that arrives in pieces, or never ends."""

from abc import ABC, abstractmethod
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.decoding.inputs import Floats
from antiphon_kernels.decoding.paths import EMISSION, DecodedPath
from antiphon_kernels.decoding.result import Result, Word, final_words
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.fusion.keywords import Keywords
from antiphon_kernels.vocabulary import Vocabulary


class StreamSearch(Protocol):
    """The search of one row, fed in pieces."""

    def copy(self) -> Self: ...

    def feed(self, frames: NDArray[np.float32], /) -> None: ...

    def paths(self) -> list[DecodedPath]:
        """The best paths with different words, were the input to end here."""
        ...

    def settled(self) -> NDArray[np.void]:
        """The emissions that all hypotheses share. The last one's end and score may be unknown."""
        ...

    def forget(self, count: int) -> None:
        """Drop the first `count` settled tokens from every path."""
        ...


Search = TypeVar("Search", bound=StreamSearch)


class Stream(ABC, Generic[Search]):
    """Hands over the words that a search has settled, and keeps them unless told to `forget`."""

    def __init__(
        self, search: Search, vocab: Vocabulary, keywords: Keywords | None, forget: bool
    ) -> None:
        self._search, self._vocab, self._keywords, self._forget = search, vocab, keywords, forget
        self._stable: list[NDArray[np.void]] = []  # the tokens of the words handed over
        self._frames = 0
        self._finished = False

    def finish(self) -> Result:
        """End the input, and return the result."""
        self._finished = True
        return self._peek(None)

    def _feed(self, piece: Floats) -> tuple[Word, ...]:
        self._check_open()
        frames = self._check(piece)
        self._search.feed(frames)
        self._frames += len(frames)
        return self._hand_over()

    def _hand_over(self) -> tuple[Word, ...]:
        settled = self._timed(self._search.settled())
        words, count = final_words(settled, self._vocab, self._keywords)
        if count:
            self._search.forget(count)
            if not self._forget:
                self._stable.append(settled[:count].copy())
        return words

    def _peek(self, piece: "Floats | None") -> Result:
        search, frames = self._search, self._frames
        if piece is not None:
            tentative = self._check(piece)
            search, frames = search.copy(), frames + len(tentative)
            search.feed(tentative)
        paths = [
            DecodedPath(np.concatenate([*self._stable, self._timed(rest)], dtype=EMISSION), score)
            for rest, score, *_ in search.paths()
        ]
        return Result(paths, frames, self._vocab, self._keywords)

    def _check_open(self) -> None:
        if self._finished:
            raise DecodeError("this stream is finished, and takes no more frames")

    def _timed(self, emissions: NDArray[np.void]) -> NDArray[np.void]:
        """The search's emissions, with the times that their words are to have."""
        return emissions

    @abstractmethod
    def _check(self, piece: Floats) -> NDArray[np.float32]: ...
