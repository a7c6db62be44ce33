"""The settings that a back end is given. `reference/` defines what it does with them."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.decoding.backend import Backend
from antiphon_kernels.decoding.stream import StreamSearch
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.fusion.options import FusionOptions

# A prefix is known by `hash * HASH_FACTOR + token + 1`, from 0, in wrapping 64-bit integers.
# Its last tokens are known by `(tail << TAIL_SHIFT) + (token + 1) * HASH_FACTOR`, likewise.
TAIL_SHIFT = 16
TAIL_TOKENS = 64 // TAIL_SHIFT
# A hypothesis has stalled once a plausible one has written this many tokens since its last.
STALL_TOKENS = 6
# A token that begins a word has only this share of the thresholds for tokens.
WORD_START_SHARE = 0.3


class SearchOptions(NamedTuple):
    """The settings that the rows of a batch share."""

    beam_size: int  # 1 is greedy
    n_best: int
    max_tokens: int  # how many tokens may extend a hypothesis in one step
    max_durations: int  # how many durations each of them, and the blank, is tried with
    duration_threshold: float  # how far below the best duration another may be
    short_step_cost: float  # what a token other than the best label pays to last just one frame


@dataclass(frozen=True, eq=False)
class RowOptions(FusionOptions):
    """The settings of one utterance."""

    token_threshold: float  # how far below the best label a token may be, before fusion
    insertion_threshold: float  # the same, where the best label is the blank
    beam_threshold: float  # how far below the best settled score another may be
    boost_threshold: float  # or, amid a keyword, how far below the best score


TransducerBackend = Backend[SearchOptions, RowOptions]  # takes the encoder's output


class TransducerSearch(StreamSearch, Protocol):
    def break_utterance(self) -> None: ...


def unusable_frame(row: int, frame: int) -> DecodeError:
    """The error for a frame, within its row's length, that is not all finite."""
    return DecodeError(f"encoder_output has NaN or infinity in row {row}, frame {frame}")


def check_frames(frames: NDArray[np.float32], row: int, first_frame: int = 0) -> None:
    """Raise that error for the first such frame of [frames, width]."""
    usable = np.isfinite(frames).all(axis=1)
    if not usable.all():
        raise unusable_frame(row, first_frame + int(usable.argmin()))
