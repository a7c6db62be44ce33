"""The settings that a back end is given. `reference/` defines what it does with them."""

from dataclasses import dataclass
from typing import NamedTuple

from antiphon_kernels.decoding.backend import Backend
from antiphon_kernels.fusion.options import FusionOptions

# A prefix is known by `hash * HASH_FACTOR + token + 1`, from 0, in wrapping 64-bit integers.
# Its last eight tokens are known by `(tail << TAIL_SHIFT) + (token + 1) * HASH_FACTOR`, likewise.
TAIL_SHIFT = 8


class SearchOptions(NamedTuple):
    """The settings that the rows of a batch share."""

    beam_size: int  # 1 is greedy
    n_best: int
    max_tokens: int  # how many tokens of a frame may extend a prefix
    # The rest is for the beams of `cpu` and `reference`.
    lm_start: int | None = None  # the LM's first state, if it is not the start of a sentence
    end_sentence: bool = True  # whether the LM scores the end of the sentence
    recombine_texts: bool = False  # drop even the n-best entries that repeat another's future


@dataclass(frozen=True, eq=False)
class RowOptions(FusionOptions):
    """The settings of one utterance."""

    token_threshold: float  # how far below the frame's best label a token may be
    beam_threshold: float  # how far below the best hypothesis another may be


CtcBackend = Backend[SearchOptions, RowOptions]  # takes log-probabilities
