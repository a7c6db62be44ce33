"""Measures how well a model predicts a text."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from antiphon_kernels.lm.estimation.corpus import Progress, opening, read_corpus
from antiphon_kernels.lm.formats.input_file import MAX_BYTES, File, input_files
from antiphon_kernels.lm.model import NGramLM
from antiphon_kernels.lm.ngrams import BEGIN, END
from antiphon_kernels.lm.units import token_names
from antiphon_kernels.text.normalizer import Normalizer

_UNKNOWN_WORDS_LISTED = 10


@dataclass(frozen=True)
class TextScore:
    """Perplexities are per word or token and count each sentence's end, as KenLM's do."""

    sentences: int
    length: int  # in the model's unit
    unknown: int  # words that a word model lacks
    perplexity: float  # leaves unknown words out
    perplexity_with_unknown: float
    commonest_unknown: tuple[tuple[str, int], ...]


def score_text(
    lm: NGramLM,
    texts: File | Iterable[File],
    *,
    normalize: bool = True,
    progress: Progress = lambda stage, fraction: None,
) -> TextScore:
    """Score text files, spelled first as the model's own words or tokens are."""
    normalizer, sources = None, input_files(texts, None, MAX_BYTES)
    if normalize and lm.vocab:
        normalizer = Normalizer.for_model(
            lm.vocab.alphabet, lm.letter_case, opening(sources[0]), punctuation=True
        )
    elif normalize:
        normalizer = Normalizer.for_words(lm.words, lm.letter_case)
    ids, words, _ = read_corpus(sources, normalizer, lm.vocab, progress)
    ids = ids[ids != BEGIN]

    names = token_names(lm.vocab) if lm.vocab else lm.words
    label_of = {name: label for label, name in reversed(list(enumerate(names)))}
    labels = np.array([label_of.get(word, lm.unknown) for word in words], np.int32)
    labels[END] = -1
    scores = lm.score_sentences(labels[ids])

    is_unknown = ((labels == lm.unknown) & (labels >= 0))[ids]
    counts = np.bincount(ids[is_unknown])
    commonest = np.argsort(-counts, kind="stable")[:_UNKNOWN_WORDS_LISTED]
    sentences = int(np.count_nonzero(ids == END))
    return TextScore(
        sentences=sentences,
        length=len(ids) - sentences,
        unknown=int(counts.sum()),
        perplexity=_perplexity(float(scores[~is_unknown].mean(dtype=np.float64))),
        perplexity_with_unknown=_perplexity(float(scores.mean(dtype=np.float64))),
        commonest_unknown=tuple((words[i], int(counts[i])) for i in commonest if counts[i]),
    )


def _perplexity(mean_log_prob: float) -> float:
    return math.exp(-mean_log_prob) if mean_log_prob > -700 else math.inf
