"""Look-ups in an LM in plain Python: in an automaton, or in a KenLM probing file."""

from bisect import bisect_left, bisect_right

import numpy as np

from antiphon_kernels.lm import NGramLM
from antiphon_kernels.lm.automaton.layout import Automaton
from antiphon_kernels.lm.ngrams import END, LN_10, NEVER
from antiphon_kernels.lm.probing.layout import (
    KEY_CELLS,
    KEY_FACTOR,
    LARGEST_WEIGHT,
    NO_EXTENSION,
    WORD_FACTOR,
    ProbingTables,
)


class ReferenceAutomaton:
    def __init__(self, automaton: Automaton) -> None:
        self._automaton = automaton

    def look_up(self, state: int, label: int) -> tuple[float, int]:
        states, arcs = self._automaton.states, self._automaton.arcs
        score = 0.0
        while True:
            first, count, backoff, backoff_weight = states[state].item()
            labels = arcs["label"][first : first + count]
            index = bisect_left(labels, label)
            if index < count and labels[index] == label:
                _, weight, target = arcs[first + index].item()
                return score + weight, target
            score, state = score + backoff_weight, backoff

    def back_off(self, state: int) -> float:
        """The back-off weights from a state down to the empty context."""
        score = 0.0
        while state != 0:
            _, _, state, backoff_weight = self._automaton.states[state].item()
            score += backoff_weight
        return score

    def final(self, state: int) -> float:
        return float(self._automaton.final_weights[state])


class ReferenceProbing:
    """The textbook rule, on whole n-grams. Its states are those of the compiled look-ups."""

    def __init__(self, tables: ProbingTables) -> None:
        self._tables, self._levels = tables, tables.levels.tolist()

    def look_up(self, state: int, label: int) -> tuple[float, int]:
        if (word := int(self._tables.word_ids[label])) < 0:
            return self.back_off(state) + (0.0 if label == END else NEVER), 0
        ngram, passed = (*self._words(state), word), 0.0
        while not (found := self._find(ngram)):
            passed += self._weight(self._find(ngram[:-1]), 1)
            ngram = ngram[1:]
        suffixes = [self._find(ngram[at:]) for at in range(len(ngram))]
        contexts = self._tables.contexts
        for first, longer, shorter in zip(ngram, suffixes, suffixes[1:], strict=False):
            if longer < len(contexts):
                contexts[longer] = first, shorter
        extended = [
            each
            for each in suffixes
            if each < len(contexts) and self._tables.cells[self._cell(each) + 1] != NO_EXTENSION
        ]
        return passed - abs(self._weight(found, 0)), max(extended, default=0)

    def back_off(self, state: int) -> float:
        words = self._words(state)
        return sum(self._weight(self._find(words[at:]), 1) for at in range(len(words)))

    def final(self, state: int) -> float:
        return self.look_up(state, END)[0]

    def _words(self, state: int) -> tuple[int, ...]:
        first, shorter = self._tables.contexts[state].item()
        return (first, *self._words(shorter)) if state else ()

    def _find(self, ngram: tuple[int, ...]) -> int:
        """The number of its slot among all, or 0."""
        key = ngram[-1]
        for word in reversed(ngram[:-1]):
            key = (key * KEY_FACTOR ^ (word + 1) * WORD_FACTOR) % 2**64
        _, slots, _, first_state = self._levels[len(ngram) - 1]
        slot = key % slots
        while len(ngram) > 1:
            cell = self._cell(first_state + slot)
            stored = int.from_bytes(self._tables.cells[cell - KEY_CELLS : cell].data, "little")
            if stored == 0:
                return 0
            if stored == key:
                break
            slot = (slot + 1) % slots
        return int(first_state + slot)

    def _cell(self, number: int) -> int:
        level = bisect_right(self._levels, number, key=lambda each: each[-1]) - 1
        first_cell, _, stride, first_state = self._levels[level]
        return int(first_cell + (number - first_state) * stride)

    def _weight(self, number: int, which: int) -> float:
        stored = self._tables.cells[self._cell(number) + which].view(np.float32)
        return float(stored.clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)) * LN_10


def reference_lm(lm: NGramLM) -> ReferenceAutomaton | ReferenceProbing:
    return ReferenceProbing(lm.probing) if lm.probing else ReferenceAutomaton(lm.automaton)
