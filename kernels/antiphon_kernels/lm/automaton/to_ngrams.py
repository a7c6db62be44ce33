"""Recovers the n-grams of an automaton, so that any model can be written out or mixed."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.lm.automaton.layout import Automaton
from antiphon_kernels.lm.ngrams import BEGIN, END, MARKERS, NEVER, UNKNOWN, NGramLevel, NGrams
from antiphon_kernels.lm.units import token_names
from antiphon_kernels.vocabulary import Vocabulary

Ints = NDArray[np.int32]


def to_ngrams(
    automaton: Automaton, order: int, words: Sequence[str], vocab: Vocabulary | None
) -> NGrams:
    if vocab:
        return _unfold_tokens(automaton, order, vocab)
    ids = np.arange(len(words), dtype=np.int32)
    unigrams = automaton.arcs[: len(words)]
    levels = _unfold(automaton, order, ids, unigrams["weight"].copy(), unigrams["target"].copy())
    return NGrams(words, levels)


def _unfold_tokens(automaton: Automaton, order: int, vocab: Vocabulary) -> NGrams:
    """Tokens are spelled as themselves. Those that ARPA cannot name make up <unk>."""
    ids = {marker: index for index, marker in enumerate(MARKERS)}
    word_ids = np.full(len(vocab), -1, np.int32)
    for token, name in enumerate(token_names(vocab)):
        nameable = name.encode().split() == [name.encode()] and name.lower() not in MARKERS
        if nameable and token != vocab.blank and name not in ids:
            word_ids[token] = ids[name] = len(ids)

    unigrams = automaton.arcs[: len(vocab)]
    named = word_ids >= 0
    log_probs = np.concatenate([np.full(len(MARKERS), NEVER, "f4"), unigrams["weight"][named]])
    log_probs[UNKNOWN] = np.logaddexp.reduce(unigrams["weight"][~named], initial=NEVER)
    log_probs[END] = automaton.final_weights[0]
    targets = np.concatenate([np.zeros(len(MARKERS), np.int32), unigrams["target"][named]])
    targets[BEGIN] = automaton.start
    return NGrams(list(ids), _unfold(automaton, order, word_ids, log_probs, targets))


def _unfold(
    automaton: Automaton, order: int, word_ids: Ints, log_probs: NDArray[np.float32], targets: Ints
) -> list[NGramLevel]:
    """A breadth-first walk from the unigrams. The first arc into a state is that of its n-gram."""
    seen = np.zeros(len(automaton.states), bool)
    seen[0] = True
    parents, words = np.zeros(len(targets), np.int32), np.arange(len(targets), dtype=np.int32)
    levels = []
    while True:
        backoffs = np.zeros(len(words), np.float32)
        levels.append(NGramLevel(parents, words, log_probs, backoffs))
        if len(levels) == order:
            return levels
        arrivals = np.flatnonzero(~seen[targets])
        owners = arrivals[np.sort(np.unique(targets[arrivals], return_index=True)[1])]
        seen[targets[owners]] = True
        states = automaton.states[targets[owners]]
        backoffs[owners] = states["backoff_weight"]

        counts = states["arc_count"]
        offsets = np.repeat(states["first_arc"] - (np.cumsum(counts) - counts), counts)
        arcs = automaton.arcs[offsets + np.arange(len(offsets))]
        named = word_ids[arcs["label"]] >= 0
        arcs, parents = arcs[named], np.repeat(owners, counts)[named]

        # In a token model </s> has no arcs: it is listed where backing off would not give it.
        finals = automaton.final_weights[targets[owners]]
        backed_off = states["backoff_weight"] + automaton.final_weights[states["backoff"]]
        ends = np.flatnonzero(abs(finals - backed_off) > 1e-6)
        ends = ends[:0] if END in word_ids else ends
        parents = np.concatenate([parents, owners[ends]]).astype(np.int32)
        words = np.concatenate([word_ids[arcs["label"]], np.full(len(ends), END, np.int32)])
        log_probs = np.concatenate([arcs["weight"], finals[ends]])
        targets = np.concatenate([arcs["target"], np.zeros(len(ends), np.int32)])
