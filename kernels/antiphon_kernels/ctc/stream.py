"""Decoding an utterance that arrives in pieces, or never ends."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.ctc.backend import EMISSION, Path, Scores, as_float32, check_frames
from antiphon_kernels.ctc.cpu.beam import BeamSearch
from antiphon_kernels.ctc.cpu.greedy import GreedySearch
from antiphon_kernels.ctc.inputs import check_scores
from antiphon_kernels.ctc.result import Result, Word, make_words
from antiphon_kernels.ctc.words import respell, split_words
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.fusion.keywords import Keywords
from antiphon_kernels.vocabulary import Vocabulary


class Stream:
    """From `CtcDecoder.stream`. How the frames are cut into pieces changes nothing.

    One stream serves one thread at a time.
    """

    def __init__(
        self,
        search: GreedySearch | BeamSearch,
        vocab: Vocabulary,
        keywords: Keywords | None,
        forget: bool,
    ) -> None:
        self._search, self._vocab, self._keywords, self._forget = search, vocab, keywords, forget
        self._stable: list[NDArray[np.void]] = []  # the tokens of the words handed over
        self._frames = 0
        self._finished = False
        search.feed(np.empty((0, len(vocab)), np.float32))

    def feed(self, log_probs: Scores) -> tuple[Word, ...]:
        """Decode [frames, vocab] more, and return the words that thereby became final.

        A piece that is refused leaves the stream as it was.
        """
        if self._finished:
            raise DecodeError("this stream is finished, and takes no more frames")
        frames = self._check(log_probs)
        self._search.feed(frames)
        self._frames += len(frames)
        return self._hand_over()

    def peek(self, log_probs: "Scores | None" = None) -> Result:
        """The result if the input ended here, or after these frames, which are not consumed."""
        search, frames = self._search, self._frames
        if log_probs is not None:
            tentative = self._check(log_probs)
            search, frames = search.copy(), frames + len(tentative)
            search.feed(tentative)
        paths = search.paths()
        if self._stable:
            paths = [
                Path(np.concatenate([*self._stable, emissions], dtype=EMISSION), score)
                for emissions, score in paths
            ]
        return Result(paths, frames, self._vocab, self._keywords)

    def finish(self) -> Result:
        """End the input, and return the result."""
        self._finished = True
        return self.peek()

    def _check(self, log_probs: Scores) -> NDArray[np.float32]:
        frames = as_float32(check_scores(log_probs, ("frames",), self._vocab))
        check_frames(frames, 0, self._frames)
        return frames

    def _hand_over(self) -> tuple[Word, ...]:
        settled = self._search.settled()
        tokens = settled["token"].tolist()
        # The last word is open until a later token brings a boundary. The last token stays in any
        # case, because it may still grow longer.
        spellings = self._vocab.spellings
        boundaries = [index for index, token in enumerate(tokens) if " " in spellings[token]]
        if not any(boundaries):  # one at the very start closes nothing
            return ()
        words = split_words(tokens, self._vocab)
        closed = [word for word in words if word.last < boundaries[-1]]
        final = respell(closed, self._keywords, more_follow=True)
        shared = {word.first for before, word in pairwise(words) if word.first == before.last}
        while final and final[-1].last in shared:  # one token spells parts of two words
            final.pop()
        if not final:
            return ()
        count = final[-1].last + 1
        self._search.forget(count)
        if not self._forget:
            self._stable.append(settled[:count].copy())
        return make_words(final, settled[:count])
