"""Names for the arrays that pass through speech recognition."""

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]  # [samples], mono, at the model's rate
Frames = NDArray[np.float32]  # [frames, width]: what a network gives for one clip
LogProbs = Frames  # from a CTC model, whose width is its vocabulary

NO_SAMPLES: Samples = np.zeros(0, np.float32)

# Far above any real recording's scale, and low enough that sums of squares stay finite.
_LOUDEST = 1e6


def read_samples(data: bytes) -> Samples:
    """Float32 bytes as samples that no model can overflow on."""
    samples: Samples = np.frombuffer(data, np.float32, len(data) // 4)
    return np.clip(np.nan_to_num(samples, nan=0, posinf=0, neginf=0), -_LOUDEST, _LOUDEST)


def audible(clip: Samples, min_samples: int) -> Samples:
    """The clip, or nothing if it is too short for a model or only digital silence."""
    return clip if len(clip) >= min_samples and clip.min() < clip.max() else NO_SAMPLES
