"""Estimates an interpolated modified Kneser-Ney model (Chen and Goodman), as KenLM's lmplz does.

    P(w | h) = (count(hw) - discount) / total(h) + leftover(h) * P(w | h less its first word)

Below the top order, an n-gram's count is the number of distinct words seen before it. A pruned
n-gram leaves its whole count to `leftover`, which is the back-off weight of `h`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.jit import kernel
from antiphon_kernels.lm.estimation.counting import Ints, NGramCounts, count_ngrams
from antiphon_kernels.lm.ngrams import BEGIN, MARKERS, NGramLevel, NGrams

_FALLBACK_DISCOUNTS = (0.0, 0.5, 1.0, 1.5)


class _PrunedOrder(NamedTuple):
    """What is left of one order after pruning."""

    numbers: Ints  # [n-grams counted], each one's place among those kept
    level: NGramLevel
    probabilities: NDArray[np.float64]  # [n-grams kept]


def estimate(
    corpus: Ints, words: Sequence[str], thresholds: Sequence[int], on_order: Callable[[int], None]
) -> NGrams:
    """An n-gram is pruned unless it occurs more often than its order's threshold.

    There is one threshold for each order, and they do not fall.
    """
    levels: list[NGramLevel] = []
    below = None
    for order, counts in enumerate(count_ngrams(corpus, len(words), len(thresholds)), 1):
        keep = counts.occurrences > thresholds[order - 1]
        if order == 1:
            keep[: len(MARKERS)] = True
            words = [word for word, kept in zip(words, keep.tolist(), strict=True) if kept]
        elif not keep.any():
            break
        below = _estimate_order(counts, keep, below)
        levels.append(below.level)
        on_order(order)
    return NGrams(words, levels)


def _estimate_order(
    counts: NGramCounts, keep: NDArray[np.bool_], below: _PrunedOrder | None
) -> _PrunedOrder:
    """Also sets the back-off weights of the order below."""
    # Nothing is counted to the left of <s>, nor of the top order: there the plain counts stand.
    adjusted = np.where(counts.left_words > 0, counts.left_words, counts.occurrences)
    if below is None:
        adjusted[BEGIN] = 0
    probabilities = np.empty(np.count_nonzero(keep))
    leftovers = np.empty(len(probabilities))
    _discount(counts.parents, adjusted, keep, _discounts(adjusted), probabilities, leftovers)

    if below is None:
        probabilities += leftovers / (len(probabilities) - 1)  # evenly, but never to <s>
        parents = np.zeros(len(probabilities), np.int32)
        last_words = np.arange(len(probabilities), dtype=np.int32)
    else:
        parents = below.numbers[counts.parents[keep]]
        suffixes = below.numbers[counts.suffixes[keep]]
        last_words = below.level.words[suffixes]
        probabilities += leftovers * below.probabilities[suffixes]
        below.level.backoffs[parents] = np.log(leftovers)

    log_probs = np.log(probabilities).astype(np.float32)
    level = NGramLevel(parents, last_words, log_probs, np.zeros_like(log_probs))
    return _PrunedOrder(np.cumsum(keep, dtype=np.int32) - 1, level, probabilities)


def _discounts(adjusted: Ints) -> NDArray[np.float64]:
    """What to take off counts of 0, 1, 2 and more. A small text gets the usual values."""
    seen = [np.count_nonzero(adjusted == count) for count in range(5)]
    if all(seen[1:]):
        scale = seen[1] / (seen[1] + 2 * seen[2])
        found = [k - (k + 1) * scale * seen[k + 1] / seen[k] for k in (1, 2, 3)]
        if min(found) > 0:
            return np.array([0.0, *found])
    return np.array(_FALLBACK_DISCOUNTS)


@kernel
def _discount(
    parents: Ints,
    adjusted: Ints,
    keep: NDArray[np.bool_],
    discounts: NDArray[np.float64],
    shares: NDArray[np.float64],  # [kept], written: the first term of the formula
    leftovers: NDArray[np.float64],  # [kept], written: that of each one's parent
) -> None:
    index = kept = 0
    while index < len(parents):
        parent, first_kept = parents[index], kept
        total = leftover = 0.0
        while index < len(parents) and parents[index] == parent:
            count = adjusted[index]
            total += count
            if keep[index]:
                shares[kept] = count - discounts[min(count, 3)]
                leftover += discounts[min(count, 3)]
                kept += 1
            else:
                leftover += count
            index += 1
        for sibling in range(first_kept, kept):
            shares[sibling] /= total
            leftovers[sibling] = leftover / total
