"""An n-gram model as a tree of plain arrays: what readers and the estimator make.

Nothing here is sorted or tied to a speech model. `automaton.from_ngrams` compiles it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.jit import helper, kernel

MAX_ORDER = 16
LN_10 = math.log(10)

# The first three words of every model.
MARKERS = ("<unk>", "<s>", "</s>")
UNKNOWN, BEGIN, END = range(3)

NEVER = -99 * LN_10  # how ARPA files say "probability zero"
MISSING_UNKNOWN = -100 * LN_10  # what KenLM gives <unk> in a model that lacks it


class NGramLevel(NamedTuple):
    """The n-grams of one order. Unigram `i` is word `i`, and its parent is 0."""

    parents: NDArray[np.int32]  # [n], the n-gram less its last word, in the level below
    words: NDArray[np.int32]  # [n], the last word
    log_probs: NDArray[np.float32]  # [n], natural; NaN for one that is only listed as a context
    backoffs: NDArray[np.float32]  # [n], natural


class NGrams(NamedTuple):
    words: Sequence[str]  # begins with MARKERS
    levels: list[NGramLevel]

    @property
    def size(self) -> int:
        return sum(int(np.count_nonzero(~np.isnan(level.log_probs))) for level in self.levels)

    def rows(self, order: int, chosen: slice = slice(None)) -> NDArray[np.int32]:
        """Spell out n-grams of one order as word ids, [n, order]."""
        level = self.levels[order - 1]
        parents, columns = level.parents[chosen], [level.words[chosen]]
        for level in reversed(self.levels[: order - 1]):
            columns.append(level.words[parents])
            parents = level.parents[parents]
        return np.stack(columns[::-1], axis=1)


class NGramTable(NamedTuple):
    """The n-grams of one order, spelled out as a file lists them."""

    rows: NDArray[np.int32]  # [n, order]
    log_probs: NDArray[np.float32]  # [n]
    backoffs: NDArray[np.float32]  # [n]

    @staticmethod
    def join(tables: "Sequence[NGramTable]") -> "NGramTable":
        return NGramTable(*(np.concatenate(column) for column in zip(*tables, strict=True)))

    def without_repeats(self) -> "NGramTable":
        """Of n-grams that are listed more than once, the first."""
        first = _first_matches(self.rows, self.rows) == np.arange(len(self.rows))
        return NGramTable(self.rows[first], self.log_probs[first], self.backoffs[first])


def link_ngrams(words: Sequence[str], tables: list[NGramTable]) -> NGrams:
    """Find each n-gram's parent, adding those that pruning removed. Empties `tables`.

    Where an n-gram is listed twice, the first counts.
    """
    levels = []
    while len(tables) > 1:
        table = tables.pop()
        if len(tables) == 1:
            parents = table.rows[:, 0].copy()
        else:
            parents, tables[-1] = _find_or_add_parents(table.rows, tables[-1])
        levels.append(
            NGramLevel(parents, table.rows[:, -1].copy(), table.log_probs, table.backoffs)
        )
    levels.append(_unigrams(len(words), tables.pop()))
    return NGrams(words, levels[::-1])


def _unigrams(count: int, table: NGramTable) -> NGramLevel:
    log_probs = np.full(count, np.nan, np.float32)
    backoffs = np.zeros(count, np.float32)
    listed, first = np.unique(table.rows[:, 0], return_index=True)
    log_probs[listed] = table.log_probs[first]
    backoffs[listed] = table.backoffs[first]
    return NGramLevel(
        np.zeros(count, np.int32), np.arange(count, dtype=np.int32), log_probs, backoffs
    )


def _find_or_add_parents(
    rows: NDArray[np.int32], below: NGramTable
) -> tuple[NDArray[np.int32], NGramTable]:
    parents = _first_matches(rows, below.rows)
    orphans = np.flatnonzero(parents < 0)
    if len(orphans):
        added, which = np.unique(rows[orphans, :-1], axis=0, return_inverse=True)
        parents[orphans] = len(below.rows) + which.ravel()
        below = NGramTable(
            np.concatenate([below.rows, added]),
            np.concatenate([below.log_probs, np.full(len(added), np.nan, np.float32)]),
            np.concatenate([below.backoffs, np.zeros(len(added), np.float32)]),
        )
    return parents, below


def _first_matches(wanted: NDArray[np.int32], among: NDArray[np.int32]) -> NDArray[np.int32]:
    """For each row of `wanted`, the first row of `among` that it begins with, or -1."""
    slots = np.full(1 << (2 * len(among)).bit_length(), -1, np.int32)
    found = np.empty(len(wanted), np.int32)
    _find_rows(wanted, among, slots, np.empty(len(among), np.int32), found)
    return found


@helper
def _hash_rows(rows: NDArray[np.int32], width: int, mask: int, hashes: NDArray[np.int32]) -> None:
    for index in range(len(rows)):
        mixed = np.uint64(0)
        for column in range(width):
            mixed = (mixed + np.uint64(rows[index, column] + 1)) * np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(32)
        hashes[index] = mixed & np.uint64(mask)


@kernel
def _find_rows(
    wanted: NDArray[np.int32],
    among: NDArray[np.int32],
    slots: NDArray[np.int32],
    hashes: NDArray[np.int32],
    found: NDArray[np.int32],
) -> None:
    # Hashing has loops of its own, so that the cache misses of the short loops after it overlap.
    width, mask = among.shape[1], len(slots) - 1
    _hash_rows(among, width, mask, hashes)
    for index in range(len(among)):
        slot = hashes[index]
        while slots[slot] >= 0 and not _same(among, slots[slot], among, index):
            slot = (slot + 1) & mask
        if slots[slot] < 0:
            slots[slot] = index
    _hash_rows(wanted, width, mask, found)
    for index in range(len(wanted)):
        slot = found[index]
        while slots[slot] >= 0 and not _same(among, slots[slot], wanted, index):
            slot = (slot + 1) & mask
        found[index] = slots[slot]


@helper
def _same(short: NDArray[np.int32], row: int, long: NDArray[np.int32], other_row: int) -> bool:
    difference = 0
    for column in range(short.shape[1]):
        difference |= short[row, column] ^ long[other_row, column]
    return difference == 0
