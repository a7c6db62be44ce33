"""A double-array trie: one look-up for each step, whatever the size of the alphabet.

Node 0 is the root. `child = cells[node].base + symbol` is the child of `node` by that symbol if
`cells[child].parent == node`. The array is long enough for that look-up to need no bounds check.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.interruption import pause_point
from antiphon_kernels.jit import helper, kernel

ROOT = 0
NO_NODE = -1

# A node, and the run of sorted texts that pass through it.
_NODE = np.dtype(
    [("cell", "<i4"), ("symbol", "<i4"), ("depth", "<i4"), ("first", "<i4"), ("last", "<i4")]
)
_MAX_PLACEMENT_TRIES = (
    32  # places tried for a node's children before the gaps behind them are given up
)


class Trie(NamedTuple):
    """The shape of a trie, for its users to attach their values to."""

    base: NDArray[np.int32]  # [cells]
    parent: NDArray[np.int32]  # [cells]; NO_NODE for the root and for unused cells
    nodes: NDArray[np.void]  # [nodes] with `cell`, `symbol` and `depth`, shallowest first
    ends: NDArray[np.int32]  # [texts], the cell that each text ends at

    def best_below(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        """For each cell, the greatest of `values` there or at any of its descendants."""
        best = values.copy()
        for level in reversed(self.levels()):
            pause_point()
            np.maximum.at(best, self.parent[level["cell"]], best[level["cell"]])
        return best

    def levels(self) -> list[NDArray[np.void]]:
        """The nodes of each depth from 1."""
        return np.split(self.nodes, np.flatnonzero(np.diff(self.nodes["depth"])) + 1)[1:]


def build_trie(symbols: NDArray[np.int32], offsets: NDArray[np.int64], symbol_count: int) -> Trie:
    """A trie of sorted, distinct texts, laid end to end as `Spelling.encode` returns them."""
    nodes = np.zeros(len(symbols) + 1, _NODE)
    ends = np.zeros(len(offsets) - 1, np.int32)
    capacity = len(symbols) + 4 * symbol_count
    while True:
        base, parent = np.zeros(capacity, np.int32), np.full(capacity, NO_NODE, np.int32)
        count = _place_nodes(symbols, offsets, symbol_count, base, parent, nodes, ends)
        if count:
            size = base.max() + symbol_count
            return Trie(base[:size], parent[:size], nodes[:count], ends)
        capacity *= 2


def children(
    base: NDArray[np.int32],
    parent: NDArray[np.int32],
    nodes: NDArray[np.int32],
    symbols: NDArray[np.int32],
) -> NDArray[np.int32]:
    """Each node's child by its symbol. NO_NODE where there is none, and after NO_NODE."""
    child = base[nodes] + symbols
    return np.where((nodes != NO_NODE) & (parent[child] == nodes), child, NO_NODE)


@helper
def _fits(siblings: NDArray[np.void], base: int, parent: NDArray[np.int32]) -> bool:
    for index in range(len(siblings)):
        if parent[base + siblings[index]["symbol"]] != NO_NODE:
            return False
    return True


@kernel
def _place_nodes(
    symbols: NDArray[np.int32],
    offsets: NDArray[np.int64],
    symbol_count: int,
    base: NDArray[np.int32],
    parent: NDArray[np.int32],
    nodes: NDArray[np.void],
    ends: NDArray[np.int32],
) -> int:
    """Fill the last four arrays breadth first. Returns the number of nodes, or 0 if out of room."""
    nodes[0]["last"] = len(ends)
    count, visited = 1, 0
    first_free = symbol_count  # starting here keeps every base from being negative
    first_sparse = symbol_count  # where several siblings still stand a chance
    while visited < count:
        node, first_child = nodes[visited], count
        visited += 1
        for text in range(node["first"], node["last"]):
            position = offsets[text] + node["depth"]
            if position == offsets[text + 1]:
                ends[text] = node["cell"]
                continue
            if count == first_child or nodes[count - 1]["symbol"] != symbols[position]:
                nodes[count]["symbol"], nodes[count]["first"] = symbols[position], text
                nodes[count]["depth"] = node["depth"] + 1
                count += 1
            nodes[count - 1]["last"] = text + 1
        if count == first_child:
            continue

        siblings = nodes[first_child:count]
        while parent[first_free] != NO_NODE:
            first_free += 1
        place = first_free if len(siblings) == 1 else max(first_free, first_sparse)
        while True:
            if place + 2 * symbol_count >= len(parent):
                return 0
            if _fits(siblings, place - siblings[0]["symbol"], parent):
                break
            place += 1
        first_sparse = max(first_sparse, place - _MAX_PLACEMENT_TRIES)
        base[node["cell"]] = place - siblings[0]["symbol"]
        for index in range(len(siblings)):
            siblings[index]["cell"] = base[node["cell"]] + siblings[index]["symbol"]
            parent[siblings[index]["cell"]] = node["cell"]
    return count
