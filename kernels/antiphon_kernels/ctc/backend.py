"""What a back end is given, and what it returns. `reference/` defines what lies between."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.errors import DecodeError

if TYPE_CHECKING:
    import torch

    from antiphon_kernels.ctc.lexicon import Lexicon
    from antiphon_kernels.ctc.spelling import Spelling
    from antiphon_kernels.fusion.keywords import Keywords
    from antiphon_kernels.lm import NGramLM
    from antiphon_kernels.vocabulary import Vocabulary

Scores: TypeAlias = "NDArray[np.floating] | torch.Tensor"

# One decoded token: its frames, `end` being one past the last, and its best log-probability there.
EMISSION = np.dtype([("token", "<i4"), ("start", "<i4"), ("end", "<i4"), ("log_prob", "<f4")])

# A prefix is known by `hash * HASH_FACTOR + token + 1`, from 0, in wrapping 64-bit integers.
HASH_FACTOR = 0x5851F42D4C957F2D
# Its last eight tokens are known by `(tail << TAIL_SHIFT) + (token + 1) * HASH_FACTOR`, likewise.
TAIL_SHIFT = 8


@dataclass(frozen=True, eq=False)
class Models:
    """What stays the same from one batch to the next."""

    vocab: "Vocabulary"
    spelling: "Spelling"
    lm: "NGramLM | None"
    lexicon: "Lexicon | None"  # present exactly when `lm` is a word LM


class Search(NamedTuple):
    """The settings that the rows of a batch share."""

    beam_size: int  # 1 is greedy
    n_best: int
    max_tokens: int  # how many tokens of a frame may extend a prefix


class Row(NamedTuple):
    """The settings of one utterance."""

    lm_weight: float  # never negative
    word_bonus: float
    keywords: "Keywords | None"
    token_threshold: float  # how far below the frame's best label a token may be
    beam_threshold: float  # how far below the best hypothesis another may be


class Path(NamedTuple):
    """One decoded sequence."""

    emissions: NDArray[np.void]  # [tokens] of EMISSION
    score: float


class Backend(Protocol):
    """Made from `Models`. May be called from several threads at once."""

    @property
    def name(self) -> str: ...

    def decode(
        self,
        log_probs: Scores,  # [batch, frames, vocab], any float dtype, layout and device
        lengths: NDArray[np.int64],  # [batch], each from 0 to frames
        rows: Sequence[Row],
        search: Search,
    ) -> list[list[Path]]:
        """For each row, up to `n_best` paths, best first. Raises `unusable_frame`'s error."""
        ...


def unusable_frame(row: int, frame: int) -> DecodeError:
    """The error for a frame, within its row's length, whose best score is not finite."""
    return DecodeError(f"log_probs has NaN, +inf or nothing but -inf in row {row}, frame {frame}")


def check_frames(frames: NDArray[np.float32], row: int, first_frame: int = 0) -> None:
    """Raise that error for the first such frame of [frames, vocab]."""
    usable = np.isfinite(frames.max(axis=1))
    if not usable.all():
        raise unusable_frame(row, first_frame + int(usable.argmin()))


def as_float32(scores: Scores) -> NDArray[np.float32]:
    """Scores as a contiguous array on the host, copied only if need be."""
    if not isinstance(scores, np.ndarray):
        scores = scores.detach().cpu().float().numpy()
    return np.ascontiguousarray(scores, np.float32)
