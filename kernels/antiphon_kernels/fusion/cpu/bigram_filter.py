"""Which pairs of tokens occur in a token LM, so that the others need no search.

Every back-off chain ends in a context of one token, and then in the empty one. If a label has no
arc in any state whose chain passes through that context, its score is known at once: all the
back-off weights plus its unigram. With a thousand word pieces, that is most runners-up.
"""

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.caching import cache_while_alive
from antiphon_kernels.jit import helper, kernel, read_only
from antiphon_kernels.lm import NGramLM
from antiphon_kernels.lm.automaton.layout import Automaton

# With fewer labels nearly all follow one another; with more, the table outgrows the caches.
_USEFUL_SIZES = range(128, 4100)
_SPARE_STATES = 4  # the shortest contexts come first: the empty one, <s>, and one for each label

NO_FILTER = read_only(np.zeros((0, 0), np.uint8))


@cache_while_alive
def build_bigram_filter(lm: NGramLM) -> NDArray[np.uint8]:
    """[states, labels / 8] of bits, for the first states. Has no rows where it would not pay."""
    labels = len(lm.words)
    if labels not in _USEFUL_SIZES:
        return NO_FILTER
    bigrams = np.zeros((labels + _SPARE_STATES, labels // 8 + 1), np.uint8)
    _mark_bigrams(lm.automaton, bigrams)
    return read_only(bigrams)


@helper
def shortest_context(lm: Automaton, state: int) -> tuple[int, np.float32]:
    """The last state of a back-off chain before state 0, and the weights of the whole chain."""
    last, passed = state, np.float32(0.0)
    while state != 0:
        last, passed = state, passed + lm.states[state].backoff_weight
        state = lm.states[state].backoff
    return last, passed


@helper
def may_follow(bigrams: NDArray[np.uint8], context: int, label: int) -> bool:
    return context >= len(bigrams) or bigrams[context, label >> 3] >> (label & 7) & 1 != 0


@kernel
def _mark_bigrams(lm: Automaton, bigrams: NDArray[np.uint8]) -> None:
    for state in range(1, len(lm.states)):
        context, _ = shortest_context(lm, state)
        if context < len(bigrams):
            first = lm.states[state].first_arc
            for arc in range(first, first + lm.states[state].arc_count):
                label = lm.arcs[arc].label
                bigrams[context, label >> 3] |= 1 << (label & 7)
