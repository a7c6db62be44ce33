"""What candidate tokens add, for a batched search that is written in Python."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from antiphon_kernels.errors import DecodeError
from antiphon_kernels.fusion.cpu import scoring
from antiphon_kernels.fusion.cpu.scoring import FusionTables
from antiphon_kernels.fusion.cpu.tables import CpuFusion
from antiphon_kernels.fusion.options import FusionOptions, start_state
from antiphon_kernels.jit import kernel

FUSION_STATE = np.dtype(scoring.STATE_FIELDS)
_END, _ANY_TOKEN = -1, -2  # in place of a token


class CpuScorer:
    """Scores the prefixes of a batch, whose rows each have their own weights and keywords.

    `rows`, `states` and `tokens` broadcast together: [n, 1], [n, 1] and [n, k] score k tokens after
    each of n prefixes. A state must have come from this scorer, for the same row.
    """

    def __init__(self, fusion: CpuFusion, options: Sequence[FusionOptions]) -> None:
        lists = list(dict.fromkeys(row.keywords for row in options))
        self._vocab_size = len(fusion.models.vocab)
        self._tables = [fusion.tables(keywords) for keywords in lists]
        self._weights = np.zeros(len(options), [*scoring.WEIGHT_FIELDS, ("keyword_list", "i4")])
        self._weights["keyword_list"] = [lists.index(row.keywords) for row in options]
        fusion.write_weights(self._weights, options)
        self._start = [start_state(fusion.models, row.keywords) for row in options]

    def start(self) -> NDArray[np.void]:
        """[batch] of FUSION_STATE."""
        return np.array(self._start, FUSION_STATE)

    def score_candidates(
        self, rows: ArrayLike, states: NDArray[np.void], tokens: ArrayLike
    ) -> tuple[NDArray[np.float32], NDArray[np.void]]:
        """Each token's gain, and the state after it."""
        tokens = np.asarray(tokens)
        if tokens.size and not 0 <= tokens.min() <= tokens.max() < self._vocab_size:
            raise DecodeError(f"tokens must be from 0 to {self._vocab_size - 1}")
        return self._score(rows, states, tokens)

    def score_end(self, rows: ArrayLike, states: NDArray[np.void]) -> NDArray[np.float32]:
        """The gain from ending the utterance in each state."""
        return self._score(rows, states, _END)[0]

    def max_gain(self, rows: ArrayLike, states: NDArray[np.void]) -> NDArray[np.float32]:
        """A bound on what any token gains in each state, to prune by."""
        return self._score(rows, states, _ANY_TOKEN)[0]

    def _score(
        self, rows: ArrayLike, states: NDArray[np.void], tokens: ArrayLike
    ) -> tuple[NDArray[np.float32], NDArray[np.void]]:
        inputs = self._weights[np.asarray(rows, np.intp)], states, np.asarray(tokens, np.int64)
        weights, states, tokens = (each.copy() for each in np.broadcast_arrays(*inputs))
        gains = np.empty(states.shape, np.float32)
        flat = weights.ravel(), states.ravel(), tokens.ravel(), gains.ravel()
        for keyword_list, tables in enumerate(self._tables):
            _score_pairs(tables, keyword_list, *flat)
        return gains, states


@kernel
def _score_pairs(
    fusion: FusionTables,
    keyword_list: int,  # only the pairs that have this one are scored
    rows: NDArray[np.void],  # [pairs]
    states: NDArray[np.void],  # [pairs], advanced in place
    tokens: NDArray[np.int64],  # [pairs]
    gains: NDArray[np.float32],  # [pairs], written
) -> None:
    for pair in range(len(tokens)):
        if rows[pair].keyword_list != keyword_list:
            continue
        weights, state = scoring.load_weights(rows[pair]), scoring.load_state(states[pair])
        if tokens[pair] == _END:
            gains[pair] = scoring.score_end(fusion, weights, state, True)
        elif tokens[pair] == _ANY_TOKEN:
            gains[pair] = scoring.max_gain(fusion, weights, state)
        else:
            gains[pair], state = scoring.score_token(fusion, weights, state, tokens[pair])
            scoring.store_state(states[pair], state)
