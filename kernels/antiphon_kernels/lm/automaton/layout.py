"""A back-off n-gram model as an automaton in flat arrays (the layout of NGPU-LM).

State 0 is the empty context. It has one arc for every label, at the index of that label, so
every look-up ends there at the latest. Weights are natural logarithms.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Records, so that one look-up touches few cache lines.
STATE = np.dtype(
    [("first_arc", "<i4"), ("arc_count", "<i4"), ("backoff", "<i4"), ("backoff_weight", "<f4")]
)
ARC = np.dtype([("label", "<i4"), ("weight", "<f4"), ("target", "<i4")])


class Automaton(NamedTuple):
    """The arrays that every decoder reads. They may be read-only views of a mapped file."""

    states: NDArray[np.void]  # [states] of STATE
    arcs: NDArray[np.void]  # [arcs] of ARC; each state's run is sorted by label
    final_weights: NDArray[np.float32]  # [states], the backed-off score of </s>
    start: int  # the state after <s>
