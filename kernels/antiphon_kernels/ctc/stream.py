"""Decoding CTC log-probabilities that arrive in pieces."""

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.decoding.inputs import LogProbs, as_float32, check_frames, check_log_probs
from antiphon_kernels.decoding.result import Result, Word
from antiphon_kernels.decoding.stream import Stream, StreamSearch


class CtcStream(Stream[StreamSearch]):
    """From `CtcDecoder.stream`. How the frames are cut into pieces changes nothing.

    One stream serves one thread at a time.
    """

    def feed(self, log_probs: LogProbs) -> tuple[Word, ...]:
        """Decode [frames, vocab] more, and return the words that thereby became final.

        A piece that is refused leaves the stream as it was.
        """
        return self._feed(log_probs)

    def peek(self, log_probs: "LogProbs | None" = None) -> Result:
        """The result if the input ended here, or after these frames, which are not consumed."""
        return self._peek(log_probs)

    def _check(self, piece: LogProbs) -> NDArray[np.float32]:
        frames = as_float32(check_log_probs(piece, ("frames",), self._vocab))
        check_frames(frames, 0, self._frames)
        return frames
