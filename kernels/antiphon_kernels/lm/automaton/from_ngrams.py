"""Builds the automaton of a tree of n-grams.

An n-gram gets a state only if it has a continuation or a back-off weight: any other scores just
as its longest suffix does. States are numbered by order, so each backs off to a lower number.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.errors import LmError
from antiphon_kernels.jit import kernel, wide
from antiphon_kernels.lm.automaton.layout import ARC, STATE, Automaton
from antiphon_kernels.lm.automaton.lookup import look_up
from antiphon_kernels.lm.ngrams import (
    BEGIN,
    END,
    MISSING_UNKNOWN,
    NEVER,
    UNKNOWN,
    NGramLevel,
    NGrams,
)
from antiphon_kernels.vocabulary import Vocabulary


class _Placement(NamedTuple):
    """Where the n-grams of one level go. Each array is [n], with -1 for "none"."""

    sources: NDArray[np.int32]  # the state that its arc leaves
    labels: NDArray[np.int32]
    own_states: NDArray[np.int32]


def word_automaton(ngrams: NGrams) -> Automaton:
    """The automaton whose labels are the model's own word ids."""
    count = len(ngrams.words)
    automaton = _construct(ngrams, np.arange(count, dtype=np.int32), count)
    automaton.arcs["weight"][[UNKNOWN, BEGIN, END]] = (
        _unknown_score(ngrams),
        NEVER,
        automaton.final_weights[0],
    )
    return automaton


def token_automaton(ngrams: NGrams, token_ids: NDArray[np.int32], vocab: Vocabulary) -> Automaton:
    """The automaton over a vocabulary's ids. `token_ids` has each word's id, or -1."""
    automaton = _construct(ngrams, token_ids, len(vocab))
    weights = automaton.arcs["weight"][: len(vocab)]
    weights[vocab.blank] = -np.inf
    lacking = np.isnan(weights)
    weights[lacking] = _unknown_score(ngrams) - math.log(max(1, int(lacking.sum())))
    return automaton


def _unknown_score(ngrams: NGrams) -> float:
    score = float(ngrams.levels[0].log_probs[UNKNOWN])
    return MISSING_UNKNOWN if math.isnan(score) else score


def _construct(ngrams: NGrams, labels: NDArray[np.int32], label_count: int) -> Automaton:
    """Leaves NaN as the weight of a label that has no unigram."""
    placements, state_count = _place(ngrams, labels)
    counts = np.zeros(state_count, np.int64)
    for placement in placements[1:]:
        counts += np.bincount(placement.sources[placement.labels >= 0], minlength=state_count)
    counts[0] = label_count
    if counts.sum() >= 2**31:
        raise LmError(f"{counts.sum():,} n-grams are more than an LM can hold; prune it")

    automaton = Automaton(
        states=np.zeros(state_count, STATE),
        arcs=np.zeros(counts.sum(), ARC),
        final_weights=np.full(state_count, np.nan, np.float32),
        start=max(0, int(placements[0].own_states[BEGIN])),
    )
    automaton.states["first_arc"] = np.cumsum(counts) - counts
    _add_unigrams(automaton, ngrams.levels[0], placements[0], label_count)
    for level, placement in zip(ngrams.levels[1:], placements[1:], strict=True):
        _add_level(automaton, level, placement, _by_label(placement.labels, label_count))
    _back_off_final_weights(automaton)
    return _close_gaps(automaton)


def _place(ngrams: NGrams, labels: NDArray[np.int32]) -> tuple[list[_Placement], int]:
    placements: list[_Placement] = []
    state_count = 1
    context_states = np.zeros(1, np.int32)
    for order, level in enumerate(ngrams.levels, 1):
        sources = context_states[level.parents]
        level_labels = np.where(sources >= 0, labels[level.words], np.int32(-1))
        context_states = np.full(len(sources), -1, np.int32)
        if order < len(ngrams.levels):
            reachable = level_labels >= 0
            if order == 1:
                reachable[BEGIN] = True
            needed = level.backoffs != 0
            needed[ngrams.levels[order].parents] = True
            chosen = np.flatnonzero(needed & reachable)
            context_states[chosen] = np.arange(state_count, state_count + len(chosen))
            state_count += len(chosen)
        placements.append(_Placement(sources, level_labels, context_states))
    return placements, state_count


def _add_unigrams(
    automaton: Automaton, level: NGramLevel, place: _Placement, label_count: int
) -> None:
    automaton.states["arc_count"][0] = label_count
    arcs = automaton.arcs[:label_count]
    arcs["label"] = np.arange(label_count)
    arcs["weight"] = np.nan
    kept = place.labels >= 0
    arcs["weight"][place.labels[kept]] = np.nan_to_num(level.log_probs[kept], nan=NEVER)
    arcs["target"][place.labels[kept]] = np.maximum(place.own_states[kept], 0)
    contexts = place.own_states >= 0
    automaton.states["backoff_weight"][place.own_states[contexts]] = level.backoffs[contexts]
    automaton.final_weights[0] = np.nan_to_num(level.log_probs[END])


def _by_label(labels: NDArray[np.int32], label_count: int) -> NDArray[np.int32]:
    """A stable argsort, by counting."""
    counts = np.bincount(labels + 1, minlength=label_count + 1)
    order = np.empty(len(labels), np.int32)
    _distribute(labels, np.cumsum(counts) - counts, order)
    return order


@kernel
def _distribute(
    labels: NDArray[np.int32], places: NDArray[np.int64], order: NDArray[np.int32]
) -> None:
    for index in range(len(labels)):
        order[places[labels[index] + 1]] = index
        places[labels[index] + 1] += 1


@kernel
def _add_level(
    automaton: Automaton, level: NGramLevel, place: _Placement, by_label: NDArray[np.int32]
) -> None:
    """Append each n-gram's arc to its state's run. All lower orders are complete."""
    for index in by_label:
        source, label = place.sources[index], place.labels[index]
        if source < 0:
            continue
        weight = level.log_probs[index]
        if level.words[index] == END and np.isnan(automaton.final_weights[source]):
            automaton.final_weights[source] = weight
        if label < 0:
            continue
        state = automaton.states[source]
        at = state["first_arc"] + state["arc_count"]
        if state["arc_count"] and automaton.arcs[at - 1]["label"] == label:
            continue  # listed twice
        suffix_score, target = look_up(automaton, wide(state["backoff"]), wide(label))
        if np.isnan(weight):
            weight = state["backoff_weight"] + suffix_score
        own = place.own_states[index]
        if own >= 0:
            automaton.states[own]["backoff"] = target
            automaton.states[own]["backoff_weight"] = level.backoffs[index]
            target = own
        arc = automaton.arcs[at]
        arc["label"], arc["weight"], arc["target"] = label, weight, target
        state["arc_count"] += 1


@kernel
def _back_off_final_weights(automaton: Automaton) -> None:
    finals = automaton.final_weights
    for index in range(1, len(finals)):
        if np.isnan(finals[index]):
            state = automaton.states[index]
            finals[index] = state["backoff_weight"] + finals[state["backoff"]]


def _close_gaps(automaton: Automaton) -> Automaton:
    """Drop the room that was kept for n-grams which turned out to be listed twice."""
    counts = automaton.states["arc_count"]
    if counts.sum() == len(automaton.arcs):
        return automaton
    firsts = np.cumsum(counts) - counts
    used = np.repeat(automaton.states["first_arc"] - firsts, counts) + np.arange(counts.sum())
    automaton.states["first_arc"] = firsts
    return automaton._replace(arcs=automaton.arcs[used])
