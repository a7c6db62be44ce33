"""The likeliest tokens of each row of logits, with their log-probabilities."""

import numba
import numpy as np
from numpy.typing import NDArray

from antiphon.speech.runtimes.int8 import vectors
from antiphon.speech.runtimes.int8.vectors import LANES, Floats, load, splat, store
from antiphon_kernels.jit import kernel, math_kernel


@math_kernel(parallel={"prange": True})
def top_k(logits: Floats, bias: Floats, tokens: NDArray[np.int64], log_probs: Floats) -> None:
    """Fills [rows, k] of each, best first. `bias`, of whole vectors, is first added to `logits`."""
    for row in numba.prange(len(logits)):
        _top_k(logits[row], bias, tokens[row], log_probs[row])


@kernel
def _top_k(logits: Floats, bias: Floats, tokens: NDArray[np.int64], best: Floats) -> None:
    tokens[:], best[:] = 0, -np.inf
    for start in range(0, len(bias), LANES):
        biased = load(logits, start) + load(bias, start)
        store(logits, start, biased)
        if vectors.largest(biased) > best[-1]:
            for token in range(start, start + LANES):
                place = len(best)
                while place and logits[token] > best[place - 1]:
                    place -= 1
                    if place + 1 < len(best):
                        tokens[place + 1], best[place + 1] = tokens[place], best[place]
                if place < len(best):
                    tokens[place], best[place] = token, logits[token]
    sums, peak = splat(0.0), best[0]
    for start in range(0, len(bias), LANES):
        sums = sums + vectors.exp(load(logits, start) - peak)
    normalizer = peak + np.log(vectors.total(sums))
    for place in range(len(best)):
        best[place] -= normalizer
