"""Interpolates two back-off models into one."""

import math

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.lm.automaton.from_ngrams import word_automaton
from antiphon_kernels.lm.automaton.lookup import score_rows
from antiphon_kernels.lm.ngrams import NGrams, NGramTable, link_ngrams

_ROUNDING = 1e-5


def interpolate(domain: NGrams, base: NGrams, base_weight: float) -> NGrams:
    """Every n-gram of either model, with the weighted mean of their probabilities for it.

    A word that one model lacks has probability zero there. Back-off weights are then set so that
    each context's probabilities add up to one again.
    """
    ids = {word: index for index, word in enumerate(dict.fromkeys([*base.words, *domain.words]))}
    parts = [_Component(base, ids, base_weight), _Component(domain, ids, 1 - base_weight)]
    tables = []
    for order in range(1, max(len(domain.levels), len(base.levels)) + 1):
        listed = NGramTable.join(
            [part.table(order) for part in parts if order <= len(part.ngrams.levels)]
        ).without_repeats()
        weighted = [part.log_weight + part.score_last(listed.rows) for part in parts]
        tables.append(listed._replace(log_probs=np.logaddexp(*weighted)))
    mixed = link_ngrams(list(ids), tables)
    for order in range(2, len(mixed.levels) + 1):
        _set_backoffs(mixed, order)
    return mixed


class _Component:
    """One of the models, queried with the mixture's word ids."""

    def __init__(self, ngrams: NGrams, ids: dict[str, int], weight: float) -> None:
        self.ngrams = ngrams
        self.log_weight = math.log(weight)
        self._automaton = word_automaton(ngrams)
        self._to_mixture = np.array([ids[word] for word in ngrams.words], np.int32)
        self._from_mixture = np.full(len(ids), -1, np.int32)
        self._from_mixture[self._to_mixture] = np.arange(len(ngrams.words))

    def table(self, order: int) -> NGramTable:
        level = self.ngrams.levels[order - 1]
        return NGramTable(
            self._to_mixture[self.ngrams.rows(order)], level.log_probs, level.backoffs
        )

    def score_last(self, rows: NDArray[np.int32]) -> NDArray[np.float32]:
        return score_rows(self._automaton, self._from_mixture[rows])[:, -1]


def _set_backoffs(ngrams: NGrams, order: int) -> None:
    """For the contexts of one order's n-grams: what these leave, over what they leave below."""
    level, contexts = ngrams.levels[order - 1], ngrams.levels[order - 2]
    shorter = word_automaton(NGrams(ngrams.words, ngrams.levels[: order - 1]))
    left, left_below = (
        1 - np.bincount(level.parents, np.exp(log_probs, dtype=np.float64), len(contexts.words))
        for log_probs in (level.log_probs, score_rows(shorter, ngrams.rows(order)[:, 1:])[:, -1])
    )
    # Where nothing measurable is left, the context keeps the weight that it came with.
    sound = (left > _ROUNDING) & (left_below > _ROUNDING)
    contexts.backoffs[sound] = np.log(left[sound] / left_below[sound])
