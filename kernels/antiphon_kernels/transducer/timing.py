"""Turns the frames at which a transducer writes its tokens into the times of their words."""

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.decoding.paths import EMISSION
from antiphon_kernels.fusion.spelling import is_punctuation
from antiphon_kernels.vocabulary import Vocabulary


def fit_to_words(emissions: NDArray[np.void], vocab: Vocabulary) -> NDArray[np.void]:
    """Adjust emissions that start at a word's beginning, so that their words' times are true.

    Closing punctuation is often written only when the next sentence starts. It is not spoken, so
    it takes no time and no part in its word's confidence. And a word gives up its last frame to
    a word that starts there, unless that frame is all that it has.
    """
    rows = [list(emission) for emission in emissions.tolist()]
    first = 0  # of the tokens of the present word
    for index, (token, start, _, _) in enumerate(rows):
        spelling = vocab.spellings[token]
        if spelling.startswith(" "):
            if index and rows[first][1] < start:
                for earlier in rows[first:index]:
                    earlier[1:3] = min(earlier[1], start), min(earlier[2], start)
            first = index
        elif index and spelling and all(map(_is_silent, spelling)):
            before, _, end, _ = rows[index - 1]
            if vocab.spellings[before].strip():
                rows[index][1:] = end, end, 0.0
    return np.array(list(map(tuple, rows)), EMISSION)


def _is_silent(character: str) -> bool:
    return is_punctuation(character) and character not in "%&@#"
