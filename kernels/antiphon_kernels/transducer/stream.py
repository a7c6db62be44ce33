"""Decoding encoder frames that arrive in pieces."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.decoding.inputs import Floats, as_float32, check_floats
from antiphon_kernels.decoding.result import Result, Word
from antiphon_kernels.decoding.stream import Stream
from antiphon_kernels.fusion.keywords import Keywords
from antiphon_kernels.transducer.backend import TransducerSearch, check_frames
from antiphon_kernels.transducer.timing import fit_to_words
from antiphon_kernels.vocabulary import Vocabulary


def check_encoder_output(encoder_output: Any, axes: tuple[str, ...], width: int) -> Floats:
    why = "for this network, after the encoder's projector"
    return check_floats("encoder_output", encoder_output, axes, width, why)


class TransducerStream(Stream[TransducerSearch]):
    """From `TransducerDecoder.stream`. How the frames are cut into pieces changes nothing.

    Times count all the frames that were fed. One stream serves one thread at a time.
    """

    def __init__(
        self,
        search: TransducerSearch,
        width: int,
        vocab: Vocabulary,
        keywords: Keywords | None,
        forget: bool,
    ) -> None:
        super().__init__(search, vocab, keywords, forget)
        self._width = width

    def feed(self, encoder_output: Floats) -> tuple[Word, ...]:
        """Decode [frames, width] more, and return the words that thereby became final.

        A piece that is refused leaves the stream as it was.
        """
        return self._feed(encoder_output)

    def peek(self, encoder_output: "Floats | None" = None) -> Result:
        """The result if the input ended here, or after these frames, which are not consumed."""
        return self._peek(encoder_output)

    def break_utterance(self) -> None:
        """Say that the next frames were encoded apart from those so far, after a pause.

        The model starts afresh on them: no duration reaches into them, and its prediction network
        is reset. The LM's context, a keyword that has begun, and the n-best list all go on.
        """
        self._check_open()
        self._search.break_utterance()

    def _timed(self, emissions: NDArray[np.void]) -> NDArray[np.void]:
        return fit_to_words(emissions, self._vocab)

    def _check(self, piece: Floats) -> NDArray[np.float32]:
        frames = as_float32(check_encoder_output(piece, ("frames",), self._width))
        check_frames(frames, 0, self._frames)
        return frames
