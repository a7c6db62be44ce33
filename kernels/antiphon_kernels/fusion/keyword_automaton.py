"""An Aho-Corasick automaton over the symbols of keywords, with what each state is worth.

Each keyword is held between two boundaries, so only whole words match; for a model that writes both
letter cases, a hyphen or an apostrophe will do as well. A complete match *earns*.
A partial one has a *pending* value, which keeps it in the beam and is taken back if it fails.
Both have two parts: a *boost*, from the keyword's weight, and a *refund*, which gives back what a
word LM charges for a rare or unknown word and is therefore multiplied by the LM's weight.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.fusion.affixes import JOINERS, may_follow_elision
from antiphon_kernels.fusion.lexicon import NO_WORD, Lexicon
from antiphon_kernels.fusion.spelling import BOUNDARY, Spelling
from antiphon_kernels.fusion.trie import NO_NODE, ROOT, Trie, build_trie, children
from antiphon_kernels.interruption import pause_point

# `fail` is the node of the longest proper suffix that is in the trie.
KEYWORD_CELL = np.dtype(
    [
        *[("base", "<i4"), ("parent", "<i4"), ("fail", "<i4")],
        *[("pending_boost", "<f4"), ("pending_refund", "<f4")],
        *[("earned_boost", "<f4"), ("earned_refund", "<f4")],
    ]
)

# The refund lifts a keyword's words to this log-probability.
_REFUND_FLOOR = -8.5
# In a longer list than this each keyword is less likely to be said, and chance spells more of
# them. So they share the floor's probability, and their boosts shrink by a power of the length.
_SHORT_LIST = 100
_DILUTION = 0.3


class KeywordBoosts(NamedTuple):
    """What a keyword of weight 1 earns. A long one can bear more, as chance seldom spells it."""

    base: float = 1.0
    per_letter: float = 1.2
    max_letters: int = 16
    pending_per_letter: float = 1.2  # after the first, up to what a keyword of that length earns
    max_pending: float = 6.0  # more may push the right hypothesis out for a mere beginning
    heavy_power: float = 1.0  # a weight over 1 counts as this power of itself

    def effective(self, weight: float) -> float:
        return weight**self.heavy_power if weight > 1 else weight

    def earned(self, letters: int) -> float:
        return self.base + self.per_letter * min(letters, self.max_letters)


class KeywordAutomaton(NamedTuple):
    cells: NDArray[np.void]  # of KEYWORD_CELL; see `trie`
    start: int  # the state after a boundary
    max_fail_depth: int  # the longest chain of `fail` links
    max_values: tuple[float, float]  # bounds on any state's boost and refund, pending plus earned


def no_keywords(symbol_count: int) -> KeywordAutomaton:
    """The automaton that matches nothing."""
    cells = np.zeros(symbol_count, KEYWORD_CELL)
    cells["parent"] = NO_NODE
    return KeywordAutomaton(cells, ROOT, 0, (0.0, 0.0))


def build_automaton(
    weights: Mapping[str, float],
    boosted: int,
    spelling: Spelling,
    lexicon: Lexicon | None,
    boosts: KeywordBoosts,
) -> KeywordAutomaton:
    """`weights` maps texts, folded and with single spaces, to their weights.

    `boosted` counts the keywords of positive weight, each once however many texts stand for it.
    """
    bounded = _between_boundaries(weights, spelling)
    texts = sorted(bounded)
    pause_point()
    trie = build_trie(*spelling.encode(texts), spelling.symbol_count)
    pause_point()
    weight = np.zeros(len(trie.base), np.float32)  # of the keyword that ends at each cell
    weight[trie.ends] = [boosts.effective(bounded[text]) for text in texts]
    # The greatest weight among the keywords that each cell is a proper prefix of.
    best_weight_ahead = np.zeros_like(weight)
    inner = trie.nodes["cell"][1:]
    np.maximum.at(best_weight_ahead, trie.parent[inner], trie.best_below(weight)[inner])

    cells = np.zeros(len(trie.base), KEYWORD_CELL)
    cells["base"], cells["parent"] = trie.base, trie.parent
    cells["fail"], max_fail_depth = _failure_links(trie)
    list_size_factor = max(1.0, boosted / _SHORT_LIST)
    share = np.float32(list_size_factor**-_DILUTION)
    _add_boosts(cells, trie, boosts, np.minimum(weight, weight * share), best_weight_ahead * share)
    if lexicon is not None:
        floor = _REFUND_FLOOR - math.log(list_size_factor)
        _add_lm_refunds(cells, trie, weight, best_weight_ahead, *_lm_deficits(trie, lexicon, floor))
    boost, refund = (
        float(cells[f"pending_{part}"].max() + cells[f"earned_{part}"].max())
        for part in ("boost", "refund")
    )
    return KeywordAutomaton(cells, int(trie.base[ROOT]) + BOUNDARY, max_fail_depth, (boost, refund))


def _between_boundaries(weights: Mapping[str, float], spelling: Spelling) -> dict[str, float]:
    bounded = {f" {phrase} ": weight for phrase, weight in weights.items()}
    if spelling.joins_affixes:
        edges = [" ", *sorted(JOINERS & spelling.letters)]
        for phrase, weight in weights.items():
            pause_point()
            for left in edges if weight > 0 else ():  # to suppress "don" is not to suppress "don't"
                if left != "'" or may_follow_elision(phrase):
                    bounded |= {left + phrase + right: weight for right in edges}
    return bounded


def _failure_links(trie: Trie) -> tuple[NDArray[np.int32], int]:
    fail = np.zeros(len(trie.base), np.int32)
    chain = np.ones(len(trie.base), np.int32)
    chain[ROOT] = 0
    for level in trie.levels()[1:]:
        pause_point()
        cell, symbol = level["cell"], level["symbol"]
        suffix = fail[trie.parent[cell]]
        while len(cell):
            child = children(trie.base, trie.parent, suffix, symbol)
            fail[cell] = np.where(child == NO_NODE, ROOT, child)
            again = (child == NO_NODE) & (suffix != ROOT)
            cell, symbol, suffix = cell[again], symbol[again], fail[suffix[again]]
        chain[level["cell"]] = chain[fail[level["cell"]]] + 1
    return fail, int(chain.max())


def _add_boosts(
    cells: NDArray[np.void],
    trie: Trie,
    boosts: KeywordBoosts,
    weight: NDArray[np.float32],
    best_weight_ahead: NDArray[np.float32],
) -> None:
    earned, pending = cells["earned_boost"], cells["pending_boost"]
    for level in trie.levels()[1:]:
        pause_point()
        cell, spelled = level["cell"], int(level["depth"][0]) - 1
        fail = cells["fail"][cell]
        earned[cell] = weight[cell] * boosts.earned(spelled - 1) + earned[fail]
        advance = min(boosts.pending_per_letter * (spelled - 1), boosts.earned(spelled))
        capped = (best_weight_ahead[cell] * advance).clip(max=boosts.max_pending)
        pending[cell] = np.maximum(capped, pending[fail])
    # Part of a penalty falls due at the last letter, while other spellings are still in the beam.
    penalised = np.flatnonzero(earned < 0)
    pending[trie.parent[penalised]] += earned[penalised].clip(min=-boosts.max_pending)


def _lm_deficits(
    trie: Trie, lexicon: Lexicon, floor: float
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """How far below `floor` the LM puts the word that each cell continues, and that it closes."""
    base, parent, ahead, word = (
        lexicon.cells[name] for name in ("base", "parent", "ahead", "word")
    )
    node = np.full(len(trie.base), ROOT, np.int32)
    letters = np.zeros(len(trie.base), np.int32)
    continued, closed = np.zeros((2, len(trie.base)), np.float32)
    for level in trie.levels()[1:]:
        pause_point()
        cell, ends_word = level["cell"], level["symbol"] == BOUNDARY
        before = trie.parent[cell]
        letters[cell] = np.where(ends_word, 0, letters[before] + 1)
        node[cell] = np.where(
            ends_word, ROOT, children(base, parent, node[before], level["symbol"])
        )
        length = np.maximum(letters[cell], letters[before])
        unknown = lexicon.unknown_word + lexicon.unknown_letter * length
        continued[cell] = floor - np.where(node[cell] == NO_NODE, unknown, ahead[node[cell]])
        label = np.where(node[before] == NO_NODE, NO_WORD, word[node[before]])
        unigram = np.where(label == NO_WORD, unknown, lexicon.unigrams[label])
        closed[cell] = np.where(ends_word, floor - unigram, 0)
    return continued.clip(min=0), closed.clip(min=0)


def _add_lm_refunds(
    cells: NDArray[np.void],
    trie: Trie,
    weight: NDArray[np.float32],
    best_weight_ahead: NDArray[np.float32],
    continued: NDArray[np.float32],
    closed: NDArray[np.float32],
) -> None:
    earned, pending = cells["earned_refund"], cells["pending_refund"]
    owed = np.zeros_like(weight)  # for the match's closed words, less what shorter keywords earned
    for level in trie.levels()[1:]:
        pause_point()
        cell = level["cell"]
        fail, total = cells["fail"][cell], owed[trie.parent[cell]] + closed[cell]
        earned[cell] = np.maximum(total * weight[cell].clip(0, 1), earned[fail])
        owed[cell] = (total - earned[cell]).clip(min=0)
        advance = (owed[cell] + continued[cell]) * best_weight_ahead[cell].clip(0, 1)
        pending[cell] = np.maximum(advance, pending[fail])
