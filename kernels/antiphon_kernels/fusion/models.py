"""Pairs a vocabulary with an LM, and keeps what is built for the pair while the LM lives."""

from dataclasses import dataclass
from functools import lru_cache

from antiphon_kernels.caching import cache_while_alive
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.fusion.lexicon import Lexicon, build_lexicon
from antiphon_kernels.fusion.spelling import Spelling
from antiphon_kernels.lm import NGramLM
from antiphon_kernels.vocabulary import Vocabulary

_spelling = lru_cache(maxsize=16)(Spelling)


@dataclass(frozen=True, eq=False)
class FusionModels:
    """What stays the same from one batch to the next."""

    vocab: Vocabulary
    spelling: Spelling
    lm: NGramLM | None = None
    lexicon: Lexicon | None = None  # present exactly when `lm` is a word LM


def prepare_fusion(vocab: Vocabulary, lm: NGramLM | None) -> FusionModels:
    """Quick, except for the first call with a word LM, which spells all its words."""
    if lm is None or lm.unit == "token":
        if lm and lm.vocab != vocab:
            raise DecodeError(f"this token LM was made for another vocabulary than {vocab}")
        return FusionModels(vocab, _spelling(vocab, False), lm)
    return FusionModels(vocab, _word_spelling(vocab, lm), lm, _lexicon(lm, vocab))


def _word_spelling(vocab: Vocabulary, lm: NGramLM) -> Spelling:
    spelling = _spelling(vocab, vocab.letter_case == lm.letter_case == "mixed")
    if not spelling.marks_words:
        raise DecodeError("a word LM needs a vocabulary that marks words, with '|', '▁' or a space")
    return spelling


@cache_while_alive
def _lexicon(lm: NGramLM, vocab: Vocabulary) -> Lexicon:
    return build_lexicon(lm, _word_spelling(vocab, lm))
