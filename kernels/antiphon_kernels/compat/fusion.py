"""Fusion models that give a transcript pyctcdecode's score.

Each word earns `alpha` times its LM score, plus `beta`. One that the LM lacks is scored as <unk>.
It pays `unk_score_offset` as well, as does one that is not among the `unigrams`.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.caching import cache_while_alive
from antiphon_kernels.compat.language_model import LanguageModel
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.fusion.lexicon import build_lexicon
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.fusion.spelling import Spelling
from antiphon_kernels.lm.ngrams import LN_10, MARKERS
from antiphon_kernels.vocabulary import Vocabulary


class _LiteralSpelling(Spelling):
    """Whatever stands between two spaces is a word, with its punctuation."""

    def __init__(self, vocab: Vocabulary, keep_case: bool) -> None:
        super().__init__(vocab, keep_case)
        self.joins_affixes = False

    def normalize(self, text: str) -> str:
        return self.fold(text)


_spelling = lru_cache(maxsize=16)(_LiteralSpelling)
_lexicon = cache_while_alive(build_lexicon)


def prepare_literal_fusion(vocab: Vocabulary, model: LanguageModel | None) -> FusionModels:
    """Case is folded only where the LM's is not the labels', and few words would match."""
    if model is None:
        return FusionModels(vocab, _spelling(vocab, True))
    lm = model.ngrams
    spelling = _spelling(vocab, vocab.letter_case == lm.letter_case)
    if not spelling.marks_words:
        raise DecodeError("kenlm_model_path needs labels that mark words: ' ', '|', '▁' or '##'")
    offset = LN_10 * model.unk_score_offset
    lexicon = _lexicon(lm, spelling)
    lexicon = lexicon._replace(
        unknown_word=float(lexicon.unigrams[lm.unknown]) + offset,
        unknown_letter=0.0,
        penalties=_unlisted(model, spelling) * np.float32(offset),
    )
    return FusionModels(vocab, spelling, lm, lexicon)


@cache_while_alive
def _unlisted(model: LanguageModel, spelling: Spelling) -> NDArray[np.bool_]:
    """For each of the LM's words, whether `unigrams` lacks it. Empty if it lacks none."""
    listed = set(map(spelling.fold, model.unigrams))
    words = model.ngrams.words if listed else ()
    unlisted = np.array([spelling.fold(word) not in listed for word in words], bool)
    if listed and unlisted.all():
        raise DecodeError(f"no word of unigrams, such as {min(model.unigrams)!r}, is in the LM")
    return unlisted if unlisted[len(MARKERS) :].any() else unlisted[:0]
