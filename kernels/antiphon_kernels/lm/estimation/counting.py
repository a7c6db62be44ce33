"""Counts the n-grams of a corpus, one order after another, without hashing or comparing.

The corpus's positions are kept grouped by the n-gram that starts there. Bucketing them by the
word before each, as one pass of a radix sort does, groups them by the n-grams one word longer,
and leaves those in lexical order. Only two orders are in memory at a time.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.jit import kernel
from antiphon_kernels.lm.ngrams import BEGIN

Ints = NDArray[np.int32]
_FETCHED = 2048


class NGramCounts(NamedTuple):
    """The distinct n-grams of one order, in lexical order. Each array is [n]."""

    first_words: Ints
    suffixes: Ints  # the n-gram less its first word, in the order below
    parents: Ints  # the n-gram less its last word, in the order below
    occurrences: Ints
    left_words: Ints  # how many distinct words come before it; 0 at the top order


class _RadixBuckets(NamedTuple):
    """One bucket for each word, with room for all its occurrences."""

    starts: NDArray[np.int64]  # [words]
    ends: NDArray[np.int64]  # [words]
    positions: Ints  # [corpus]
    suffixes: Ints  # [corpus]
    prefetched: Ints  # [_FETCHED], the words that are about to be distributed


def count_ngrams(corpus: Ints, word_count: int, order: int) -> Iterator[NGramCounts]:
    """`corpus` is sentences of word ids, each between <s> and </s>."""
    occurrences = np.zeros(word_count, np.int64)
    np.add.at(occurrences, corpus, 1)
    starts = np.cumsum(occurrences) - occurrences
    prefetched = np.empty(_FETCHED, np.int32)
    buckets = _RadixBuckets(
        starts, starts.copy(), np.empty_like(corpus), np.empty_like(corpus), prefetched
    )

    # The empty n-gram starts after every word.
    positions = np.arange(1, len(corpus) + 1, dtype=np.int32)
    counts = _zeros(1)
    counts.occurrences[0] = len(corpus)
    _distribute(corpus, positions, counts, buckets)
    positions[:] = buckets.positions
    counts = _zeros(word_count)
    counts.first_words[:], counts.occurrences[:] = np.arange(word_count), occurrences

    for _ in range(order - 1):
        buckets.ends[:] = starts
        _distribute(corpus, positions, counts, buckets)
        yield counts
        longer = _zeros(int(counts.left_words.sum()))
        if not len(longer.occurrences):
            return  # no sentence is this long
        _collect(buckets, counts, longer, positions)
        counts = longer
    del buckets, positions
    yield counts


def _zeros(size: int) -> NGramCounts:
    return NGramCounts(*(np.zeros(size, np.int32) for _ in NGramCounts._fields))


@kernel
def _distribute(corpus: Ints, positions: Ints, counts: NGramCounts, buckets: _RadixBuckets) -> None:
    """Put each position in the bucket of the word before it, and count those words."""
    end, prefetch_start = 0, -_FETCHED
    for ngram in range(len(counts.occurrences)):
        start, end = end, end + counts.occurrences[ngram]
        if counts.first_words[ngram] == BEGIN:
            continue
        distinct = 0
        for index in range(start, end):
            if index >= prefetch_start + _FETCHED:  # in a loop of their own, cache misses overlap
                prefetch_start = index
                for ahead in range(min(_FETCHED, len(positions) - index)):
                    buckets.prefetched[ahead] = corpus[positions[index + ahead] - 1]
            position, word = positions[index] - 1, buckets.prefetched[index - prefetch_start]
            at = buckets.ends[word]
            distinct += at == buckets.starts[word] or buckets.suffixes[at - 1] != ngram
            buckets.positions[at], buckets.suffixes[at] = position, ngram
            buckets.ends[word] = at + 1
        counts.left_words[ngram] = distinct


@kernel
def _collect(
    buckets: _RadixBuckets, shorter: NGramCounts, longer: NGramCounts, positions: Ints
) -> None:
    """Each run of one suffix in a bucket is an n-gram. Parents come up in order, as in a merge."""
    ngram, parent, filled = -1, 0, 0
    for word in range(len(buckets.starts)):
        suffix = -1
        for at in range(buckets.starts[word], buckets.ends[word]):
            if buckets.suffixes[at] != suffix:
                suffix = buckets.suffixes[at]
                middle = shorter.parents[suffix]
                while shorter.first_words[parent] != word or shorter.suffixes[parent] != middle:
                    parent += 1
                ngram += 1
                longer.first_words[ngram] = word
                longer.suffixes[ngram] = suffix
                longer.parents[ngram] = parent
            longer.occurrences[ngram] += 1
            positions[filled] = buckets.positions[at]
            filled += 1
