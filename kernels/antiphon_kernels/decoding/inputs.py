"""Checks a decoder's log-probabilities, lengths and limits, without importing torch."""

from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.errors import DecodeError
from antiphon_kernels.vocabulary import Vocabulary

if TYPE_CHECKING:
    import torch

Floats: TypeAlias = "NDArray[np.floating] | torch.Tensor"
LogProbs: TypeAlias = Floats
Lengths: TypeAlias = NDArray[np.int64]  # [batch], in frames

_MAX_THRESHOLD = 1e30  # finite, so that what is impossible is still pruned
_MAX_COUNT = 1 << 16


def check_floats(name: str, values: Any, axes: tuple[str, ...], width: int, why: str) -> Floats:
    """A float array or tensor with these axes and then one of `width`, for the reason `why`."""
    is_tensor = hasattr(values, "is_floating_point")
    try:
        floats = values if is_tensor else np.asarray(values)
    except ValueError as error:
        raise DecodeError(f"{name} has rows of different sizes: pad them to one") from error
    if not (values.is_floating_point() if is_tensor else floats.dtype.kind == "f"):
        raise DecodeError(f"{name} must hold floating-point numbers, not {floats.dtype}")
    if floats.ndim != len(axes) + 1 or floats.shape[-1] != width:
        raise DecodeError(
            f"{name} must be [{', '.join(axes)}, {width}] {why}, not {list(floats.shape)}"
        )
    return floats


def check_log_probs(log_probs: Any, axes: tuple[str, ...], vocab: Vocabulary) -> LogProbs:
    why = "for this vocabulary, blank included"
    return check_floats("log_probs", log_probs, axes, len(vocab), why)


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


def as_float32(scores: Floats) -> NDArray[np.float32]:
    """Scores as a contiguous array on the host, copied only if need be."""
    if not isinstance(scores, np.ndarray):
        scores = scores.detach().cpu().float().numpy()
    return np.ascontiguousarray(scores, np.float32)


def as_tensor(scores: Floats) -> "torch.Tensor":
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
