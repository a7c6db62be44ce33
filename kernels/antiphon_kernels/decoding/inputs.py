"""Checks a decoder's log-probabilities, lengths and limits, without importing torch."""

from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.errors import DecodeError
from antiphon_kernels.vocabulary import Vocabulary

if TYPE_CHECKING:
    import torch

LogProbs: TypeAlias = "NDArray[np.floating] | torch.Tensor"
Lengths: TypeAlias = NDArray[np.int64]  # [batch], in frames

_MAX_THRESHOLD = 1e30  # finite, so that what is impossible is still pruned
_MAX_COUNT = 1 << 16


def check_log_probs(log_probs: Any, axes: tuple[str, ...], vocab: Vocabulary) -> LogProbs:
    """A float array or tensor with these axes and then the vocabulary's."""
    is_tensor = hasattr(log_probs, "is_floating_point")
    try:
        scores = log_probs if is_tensor else np.asarray(log_probs)
    except ValueError as error:
        raise DecodeError("log_probs has rows of different sizes: pad them to one") from error
    if not (log_probs.is_floating_point() if is_tensor else scores.dtype.kind == "f"):
        raise DecodeError(f"log_probs must hold floating-point numbers, not {scores.dtype}")
    if scores.ndim != len(axes) + 1 or scores.shape[-1] != len(vocab):
        raise DecodeError(
            f"log_probs must be [{', '.join(axes)}, {len(vocab)}] for this vocabulary, "
            f"blank included, not {list(scores.shape)}"
        )
    return scores


def check_lengths(lengths: Any, batch: int, frames: int) -> NDArray[np.int64]:
    """Each row's number of frames; all of them if `lengths` is None."""
    if lengths is None:
        return np.full(batch, frames, np.int64)
    values = np.asarray(lengths.tolist() if hasattr(lengths, "tolist") else lengths)
    if values.shape != (batch,) or (batch and values.dtype.kind not in "iu"):
        raise DecodeError(f"lengths must be {batch} whole numbers, one for each row")
    wrong = (values < 0) | (values > frames)
    if wrong.any():
        row = int(wrong.argmax())
        raise DecodeError(f"row {row} has length {values[row]}, but there are {frames} frames")
    return values.astype(np.int64)


def check_count(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or not 1 <= int(value) <= _MAX_COUNT:
        raise DecodeError(f"{name} must be a whole number from 1 to {_MAX_COUNT}, not {value!r}")
    return int(value)


def unusable_frame(row: int, frame: int) -> DecodeError:
    """The error for a frame, within its row's length, whose best score is not finite."""
    return DecodeError(f"log_probs has NaN, +inf or nothing but -inf in row {row}, frame {frame}")


def check_frames(frames: NDArray[np.float32], row: int, first_frame: int = 0) -> None:
    """Raise that error for the first such frame of [frames, vocab]."""
    usable = np.isfinite(frames.max(axis=1))
    if not usable.all():
        raise unusable_frame(row, first_frame + int(usable.argmin()))


def as_float32(scores: LogProbs) -> NDArray[np.float32]:
    """Scores as a contiguous array on the host, copied only if need be."""
    if not isinstance(scores, np.ndarray):
        scores = scores.detach().cpu().float().numpy()
    return np.ascontiguousarray(scores, np.float32)


def as_tensor(scores: LogProbs) -> "torch.Tensor":
    """Scores as a tensor of half or single precision, where they are."""
    import torch

    if not isinstance(scores, torch.Tensor):
        return torch.from_numpy(as_float32(scores).copy())
    halves = torch.float16, torch.bfloat16
    return scores.detach() if scores.dtype in halves else scores.detach().float()


def check_threshold(name: str, value: Any) -> float | None:
    if value is None:
        return None
    if not isinstance(value, Real) or not float(value) > 0:
        raise DecodeError(f"{name} must be a number above 0, not {value!r}")
    return min(float(value), _MAX_THRESHOLD)
