"""Turns logits, log-probabilities or probabilities into the scores that the search reads."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.decoding.inputs import as_float32, check_floats
from antiphon_kernels.decoding.simd import LANES, UNUSABLE, argmax, at_least, pop
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.jit import helper, kernel, read_only

LEAST_LOG_PROB = math.log(1e-15)  # what pyctcdecode gives a label that is any less likely
_SUM_TOLERANCE = 0.02  # of a frame's probabilities, which may have been 16-bit floats
_NEGLIGIBLE = 17.0  # a label this far below the best adds nothing to a float32 sum


def searched_scores(logits: Any, labels: int, token_min_logp: float) -> NDArray[np.float32]:
    """Log-probabilities, [frames, labels], with -inf for each label that its frame rules out."""
    if isinstance(logits, np.ndarray) and logits.dtype.kind in "iu":
        logits = logits.astype(np.float32)
    why = "for these labels, blank included"
    given = read_only(as_float32(check_floats("logits", logits, ("frames",), labels, why)))
    if _are_probabilities(given):
        with np.errstate(divide="ignore"):
            given = read_only(np.log(given))
    rules_out = token_min_logp > LEAST_LOG_PROB
    scores = np.full(given.shape, -math.inf if rules_out else LEAST_LOG_PROB, np.float32)
    frame = _write_likely(given, max(token_min_logp, LEAST_LOG_PROB), scores)
    if frame < len(given):
        raise DecodeError(f"logits has NaN, +inf or nothing but -inf in frame {frame}")
    return scores


@kernel
def _are_probabilities(given: NDArray[np.float32]) -> bool:
    for frame in range(len(given)):
        total = 0.0
        for label in range(given.shape[1]):
            if given[frame, label] < 0:
                return False
            total += given[frame, label]
        if not abs(total - 1) < _SUM_TOLERANCE:
            return False
    return True


@helper
def _log_sum_above_best(logits: NDArray[np.float32], best: int) -> float:
    total, floor = 0.0, np.float32(logits[best] - _NEGLIGIBLE)
    for start in range(0, len(logits), LANES):
        hits = at_least(logits, start, floor)
        while hits:
            label, hits = pop(hits, start)
            total += math.exp(logits[label] - logits[best])
    return math.log(total)


@kernel
def _write_likely(logits: NDArray[np.float32], least: float, scores: NDArray[np.float32]) -> int:
    """Write the log-softmax of each frame's best label, and of those that reach `least`.

    Returns the number of frames, or the first that is unusable.
    """
    best = 0
    for frame in range(len(logits)):
        row = logits[frame]
        best = argmax(row, best)
        if best == UNUSABLE:
            return frame
        log_sum = row[best] + _log_sum_above_best(row, best)
        floor = np.float32(min(log_sum + least, row[best]))
        for start in range(0, len(row), LANES):
            hits = at_least(row, start, floor)
            while hits:
                label, hits = pop(hits, start)
                scores[frame, label] = row[label] - log_sum
    return len(logits)
