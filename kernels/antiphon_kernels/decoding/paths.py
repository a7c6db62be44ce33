"""A decoded sequence of tokens, with their frames: what every search returns."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# One decoded token: its frames, `end` being one past the last, and its best log-probability there.
EMISSION = np.dtype([("token", "<i4"), ("start", "<i4"), ("end", "<i4"), ("log_prob", "<f4")])


class DecodedPath(NamedTuple):
    """One decoded sequence."""

    emissions: NDArray[np.void]  # [tokens] of EMISSION
    score: float
    # Only the CTC beams of `cpu` and `reference` tell these.
    fusion_score: float = 0.0  # the part of `score` that is not acoustic
    lm_state: int = 0  # after the last word


def describe_difference(found: DecodedPath, expected: DecodedPath) -> str | None:
    """How a path differs from the reference's by more than rounding, if it does."""
    for field in ("token", "start", "end"):
        ours, theirs = found.emissions[field].tolist(), expected.emissions[field].tolist()
        if ours != theirs:
            return f"its {field}s are {ours}, and the reference's {theirs}"
    if not np.isclose(found.score, expected.score, rtol=1e-4, atol=1e-3):
        return f"its score is {found.score:.4f}, and the reference's {expected.score:.4f}"
    return None
