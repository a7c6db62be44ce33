"""KenLM's probing tables, and the numbering that gives them states like an automaton's.

The unigrams are an array by word. Each further order is a table with linear probing, whose slot
is a 64-bit key (0 if it is empty), a probability and, below the top order, a back-off weight, in
log10. The key hashes an n-gram's words from the last to the first, and no word is stored. A
probability's sign bit is clear if a longer n-gram ends in this one.

A state is the number of its context's slot, and 0 is the empty context. A key cannot be turned
back into words, so the look-up that reaches a slot notes in `contexts` what it stands for. Every
look-up notes the same there, so threads need no lock, and the notes never outgrow their array.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

KEY_CELLS = 2
KEY_FACTOR, WORD_FACTOR = 8978948897894561157, 17894857484156487943
LARGEST_WEIGHT = 100.0  # in log10. A lower weight is raised to minus this, and a higher is damage.
SIGN = 1 << 31
NO_EXTENSION = SIGN  # a back-off weight of minus zero: no n-gram begins with this one

# `first_cell` is that of the first slot's probability. A slot has `stride` cells.
LEVEL = np.dtype([(name, "i8") for name in ("first_cell", "slots", "stride", "first_state")])
# A context's first word, and the state of the rest of it, which is 0 until it has been reached.
CONTEXT = np.dtype([("word", "i4"), ("shorter", "i4")])


class ProbingTables(NamedTuple):
    cells: NDArray[np.uint32]  # the file's tables; keys are not aligned to their size
    levels: NDArray[np.void]  # [order] of LEVEL
    word_ids: NDArray[
        np.int32
    ]  # [labels], the file's number for each; -1 for <s> and a lacking </s>
    contexts: NDArray[np.void]  # [states] of CONTEXT, written by look-ups

    def has_reached(self, states: NDArray[np.integer]) -> bool:
        """Whether the words of all these states are known."""
        is_short = states < self.levels["first_state"][1]
        return bool((is_short | (self.contexts["shorter"][states] != 0)).all())


@dataclass(frozen=True, eq=False)
class ProbingLm:
    """All that makes up a model in a probing file. Its weights are natural logarithms."""

    tables: ProbingTables
    source: str  # the file's name, for messages
    words: tuple[str, ...]
    unigrams: NDArray[np.float32]  # [labels]
    start: int
    num_ngrams: int
    best_backoff: float
