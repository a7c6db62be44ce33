"""Lets a token LM of plain text score a model that writes capitals and punctuation."""

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.caching import cache_while_alive
from antiphon_kernels.fusion.spelling import is_punctuation
from antiphon_kernels.lm import NGramLM

SKIPPED = -1


@cache_while_alive
def folded_labels(lm: NGramLM) -> NDArray[np.int32]:
    """[vocab]: the label that the LM scores for each token.

    A token that the LM lacks stands for its lower case, if it has that. If it has no punctuation,
    punctuation is SKIPPED: it scores 0 and leaves the context as it is.
    """
    assert lm.vocab is not None
    spellings, labels = lm.vocab.spellings, np.arange(len(lm.vocab), dtype=np.int32)
    # The tokens that an LM lacks share <unk> evenly, and lead to the empty context.
    unigrams = lm.automaton.arcs[: len(spellings)]
    lacking = (unigrams["target"] == 0) & np.isfinite(unigrams["weight"])
    lacking &= unigrams["weight"] == unigrams["weight"][lacking].min(initial=0)
    known = {spellings[token]: token for token in np.flatnonzero(~lacking)[::-1].tolist()}
    has_punctuation = any(map(_is_mark, known))
    for token in np.flatnonzero(lacking).tolist():
        if _is_mark(spelling := spellings[token]):
            labels[token] = token if has_punctuation else SKIPPED
        elif spelling != spelling.lower():
            labels[token] = known.get(spelling.lower(), token)
    return labels


def _is_mark(spelling: str) -> bool:
    return bool(spelling) and all(map(is_punctuation, spelling))
