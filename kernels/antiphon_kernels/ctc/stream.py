"""Decoding an utterance that arrives in pieces, or never ends."""

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.ctc.cpu.beam import BeamSearch
from antiphon_kernels.ctc.cpu.greedy import GreedySearch
from antiphon_kernels.decoding.inputs import LogProbs, as_float32, check_frames, check_log_probs
from antiphon_kernels.decoding.paths import EMISSION, DecodedPath
from antiphon_kernels.decoding.result import Result, Word, final_words
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.fusion.keywords import Keywords
from antiphon_kernels.vocabulary import Vocabulary


class CtcStream:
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

    def feed(self, log_probs: LogProbs) -> tuple[Word, ...]:
        """Decode [frames, vocab] more, and return the words that thereby became final.

        A piece that is refused leaves the stream as it was.
        """
        if self._finished:
            raise DecodeError("this stream is finished, and takes no more frames")
        frames = self._check(log_probs)
        self._search.feed(frames)
        self._frames += len(frames)
        settled = self._search.settled()
        words, count = final_words(settled, self._vocab, self._keywords)
        if count:
            self._search.forget(count)
            if not self._forget:
                self._stable.append(settled[:count].copy())
        return words

    def peek(self, log_probs: "LogProbs | None" = None) -> Result:
        """The result if the input ended here, or after these frames, which are not consumed."""
        search, frames = self._search, self._frames
        if log_probs is not None:
            tentative = self._check(log_probs)
            search, frames = search.copy(), frames + len(tentative)
            search.feed(tentative)
        paths = search.paths()
        if self._stable:
            paths = [
                DecodedPath(np.concatenate([*self._stable, emissions], dtype=EMISSION), score)
                for emissions, score in paths
            ]
        return Result(paths, frames, self._vocab, self._keywords)

    def finish(self) -> Result:
        """End the input, and return the result."""
        self._finished = True
        return self.peek()

    def _check(self, log_probs: LogProbs) -> NDArray[np.float32]:
        frames = as_float32(check_log_probs(log_probs, ("frames",), self._vocab))
        check_frames(frames, 0, self._frames)
        return frames
