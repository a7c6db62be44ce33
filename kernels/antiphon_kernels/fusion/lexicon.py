"""The spelling trie that lets a word LM score a model's letters or word pieces."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.errors import DecodeError
from antiphon_kernels.fusion.spelling import Spelling
from antiphon_kernels.fusion.trie import NO_NODE, build_trie
from antiphon_kernels.lm import NGramLM
from antiphon_kernels.lm.ngrams import MARKERS

NO_WORD = -1
NO_PENALTIES = np.empty(0, np.float32)

# `ahead` is the best unigram score among the words that begin so, and 0 at the root. `word` is
# the LM's label for the word that ends here.
LEXICON_CELL = np.dtype([("base", "<i4"), ("parent", "<i4"), ("ahead", "<f4"), ("word", "<i4")])

# An unknown word costs what any word would if all were equally likely, and this share of that
# again for each letter. So a small LM, which lacks many words, is lenient. The LM's own <unk> is
# not used: toolkits give it anything from -4 to -230.
_LETTER_SHARE = 0.16


class Lexicon(NamedTuple):
    """A word that is not in it scores `unknown_word + unknown_letter * its length`, backed off."""

    cells: NDArray[np.void]  # of LEXICON_CELL; see `trie`
    unigrams: NDArray[np.float32]  # [labels]
    unknown_word: float
    unknown_letter: float
    # [labels] or empty: added to each word's score, and never positive. A GPU does not read it.
    penalties: NDArray[np.float32] = NO_PENALTIES


def build_lexicon(lm: NGramLM, spelling: Spelling) -> Lexicon:
    """Spell the LM's words. Of those that differ only in case, the likeliest stands for all."""
    # Look-aheads are subtracted from one another, so they must be finite.
    unigrams = lm.unigrams.clip(min=-1e3)
    labels: dict[str, int] = {}
    for label, word in enumerate(
        spelling.unsplit(spelling.fold(each)).strip() for each in lm.words
    ):
        spellable = word and word not in MARKERS and spelling.letters.issuperset(word)
        if spellable and (word not in labels or unigrams[label] >= unigrams[labels[word]]):
            labels[word] = label
    if not labels:
        raise DecodeError(
            f"the model cannot spell any word of this LM, such as {lm.words[-1]!r}: "
            f"its letters are {''.join(sorted(spelling.letters))[:80]!r}"
        )
    words = sorted(labels)
    trie = build_trie(*spelling.encode(words), spelling.symbol_count)

    cells = np.empty(len(trie.base), LEXICON_CELL)
    cells["base"], cells["parent"], cells["word"] = trie.base, trie.parent, NO_WORD
    cells["word"][trie.ends] = [labels[word] for word in words]
    scores = np.where(cells["word"] == NO_WORD, np.float32(-np.inf), unigrams[cells["word"]])
    cells["ahead"] = np.where(trie.parent == NO_NODE, 0, trie.best_below(scores))
    unknown_word = -math.log(len(words) + 1)
    return Lexicon(cells, unigrams, unknown_word, unknown_word * _LETTER_SHARE)
