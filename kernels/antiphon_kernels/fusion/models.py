"""Pairs a vocabulary with an LM, and keeps what is built for the pair while the LM lives."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.caching import cache_while_alive
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.fusion.keyword_automaton import KeywordBoosts
from antiphon_kernels.fusion.lexicon import Lexicon, build_lexicon
from antiphon_kernels.fusion.spelling import Spelling
from antiphon_kernels.fusion.token_labels import folded_labels
from antiphon_kernels.lm import NGramLM
from antiphon_kernels.vocabulary import Vocabulary

_spelling = lru_cache(maxsize=16)(Spelling)
_DEFAULT_BOOSTS = KeywordBoosts()
_BYTES_PER_WORD = 150  # as a string, and in an index


@dataclass(frozen=True, eq=False)
class FusionModels:
    """What stays the same from one batch to the next."""

    vocab: Vocabulary
    spelling: Spelling
    lm: NGramLM | None = None
    lexicon: Lexicon | None = None  # present exactly when `lm` is a word LM
    boosts: KeywordBoosts = _DEFAULT_BOOSTS
    fold_case: bool = False

    @property
    def lm_labels(self) -> NDArray[np.int32] | None:
        """What a token LM scores in place of each token, unless it scores the tokens themselves."""
        if self.fold_case and self.lm is not None and self.lexicon is None:
            return folded_labels(self.lm)
        return None

    @property
    def nbytes(self) -> int:
        """About what the LM, its words and its lexicon take. A mapped file counts in full."""
        if self.lm is None:
            return 0
        lexicon = sum(array.nbytes for array in self.lexicon[:2]) if self.lexicon else 0
        return self.lm.nbytes + lexicon + _BYTES_PER_WORD * len(self.lm.words)


def prepare_fusion(
    vocab: Vocabulary,
    lm: NGramLM | None,
    boosts: KeywordBoosts = _DEFAULT_BOOSTS,
    fold_case: bool = False,
) -> FusionModels:
    """Quick, except for the first call with a word LM, which spells all its words.

    Without `fold_case`, a token LM scores tokens as they are, and a word LM tells cases apart if
    both it and the vocabulary have both.
    """
    if lm is None or lm.unit == "token":
        if lm and lm.vocab != vocab:
            raise DecodeError(f"this token LM was made for another vocabulary than {vocab}")
        return FusionModels(vocab, _spelling(vocab, False), lm, None, boosts, fold_case)
    keep_case = not fold_case and vocab.letter_case == lm.letter_case == "mixed"
    spelling = _spelling(vocab, keep_case)
    if not spelling.marks_words:
        raise DecodeError("a word LM needs a vocabulary that marks words, with '|', '▁' or a space")
    return FusionModels(vocab, spelling, lm, _lexicon(lm, vocab, keep_case), boosts, fold_case)


@cache_while_alive
def _lexicon(lm: NGramLM, vocab: Vocabulary, keep_case: bool) -> Lexicon:
    return build_lexicon(lm, _spelling(vocab, keep_case))
