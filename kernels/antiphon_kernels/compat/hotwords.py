"""Hotwords as a keyword automaton with pyctcdecode's values.

Each word of each phrase earns the weight, whatever its length. A word that is begun is advanced
a share of it: its letters, over the length of the shortest hotword that it may become, with that
one's two boundaries. More than that lets mere beginnings push the right words out of the beam.
"""

import warnings
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.fusion.keyword_automaton import KEYWORD_CELL, KeywordAutomaton
from antiphon_kernels.fusion.keywords import Keywords
from antiphon_kernels.fusion.lexicon import LEXICON_CELL
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.fusion.spelling import BOUNDARY
from antiphon_kernels.fusion.trie import NO_NODE, ROOT, Trie, build_trie
from antiphon_kernels.jit import Record, kernel, read_only

_NO_LEXICON = np.empty(0, LEXICON_CELL)
# The length of the shortest hotword at or below a cell; its node in the lexicon, and the
# look-ahead of the last one that it had.
_PREFIX = np.dtype([("shortest", "i4"), ("node", "i4"), ("ahead", "f4")])


class Hotwords(Keywords):
    """Unlike keywords, they are not read out or respelled, and the LM's score is not repaid."""

    def __init__(self, models: FusionModels, phrases: Iterable[str], weight: float) -> None:
        super().__init__(models, {})
        spelling, lexicon = models.spelling, models.lexicon
        folded = spelling.fold(models.vocab.fold(" ".join(phrases)))
        words = set(folded.split())
        if lacking := set(folded) - spelling.letters - {" "}:
            self.unspellable = tuple(sorted(word for word in words if not lacking.isdisjoint(word)))
        if self.unspellable:
            warnings.warn(
                f"the labels cannot spell these hotwords: {self.unspellable}", stacklevel=5
            )
        texts = sorted([f" {word} " for word in words.difference(self.unspellable)])
        self._size = len(texts)
        if not texts:
            return
        trie = build_trie(*spelling.encode(texts), spelling.symbol_count)
        cells, prefixes = np.zeros(len(trie.base), KEYWORD_CELL), np.empty(len(trie.base), _PREFIX)
        cells["base"], cells["parent"] = trie.base, trie.parent
        known = read_only(lexicon.cells if lexicon and weight > 0 else _NO_LEXICON)
        unknown = lexicon.unknown_word if lexicon else 0.0
        _write_values(trie, weight, known, unknown, prefixes, cells)
        bounds = max(weight, 0.0), float(cells["pending_refund"].max())
        self.automaton = KeywordAutomaton(cells, int(trie.nodes["cell"][1]), 2, bounds)


@kernel
def _write_values(
    trie: Trie,  # of words between boundaries, so its second node is where each word starts
    weight: float,
    lexicon: NDArray[np.void],
    unknown_word: float,
    prefixes: NDArray[np.void],  # [cells], room to work in
    cells: NDArray[np.void],  # [cells], written
) -> None:
    start = trie.nodes[1].cell
    prefixes[start].node, prefixes[start].ahead = ROOT, 0.0
    for index in range(len(prefixes)):
        prefixes[index].shortest = len(trie.nodes)
    for index in range(len(trie.nodes) - 1, 1, -1):
        here: Record = trie.nodes[index]
        shortest = here.depth if here.symbol == BOUNDARY else prefixes[here.cell].shortest
        before: Record = prefixes[trie.parent[here.cell]]
        before.shortest = min(before.shortest, shortest)

    for index in range(2, len(trie.nodes)):
        here = trie.nodes[index]
        cell: Record = cells[here.cell]
        if here.symbol == BOUNDARY:
            cell.earned_boost, cell.fail = weight, start
            continue
        prefix: Record = prefixes[here.cell]
        cell.pending_boost = weight * (here.depth - 1) / prefix.shortest
        if len(lexicon):
            before = prefixes[cell.parent]
            child = lexicon[before.node].base + here.symbol
            if before.node != NO_NODE and lexicon[child].parent == before.node:
                prefix.node, prefix.ahead = child, lexicon[child].ahead
            else:  # a hotword that the LM lacks pays for that only once it ends
                prefix.node, prefix.ahead = NO_NODE, before.ahead
                cell.pending_refund = max(before.ahead - unknown_word, 0.0)
