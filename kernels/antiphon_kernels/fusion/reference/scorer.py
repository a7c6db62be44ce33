"""What a token adds to a prefix's score, in plain Python. Every back end follows these rules.

The fusion score of a whole transcript is

    lm_weight * (its LM score) + word_bonus * (its words) + (what its keywords earn).

It is paid out token by token. Look-ahead and a keyword's pending boost are advances, settled
when the word or the keyword ends, so they steer the search and leave no trace in a final score.
"""

from collections.abc import Iterable

from antiphon_kernels.fusion.lexicon import NO_WORD
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.fusion.options import FusionOptions, FusionState, start_state
from antiphon_kernels.fusion.reference.lm import reference_lm
from antiphon_kernels.fusion.spelling import BOUNDARY, PADDING
from antiphon_kernels.fusion.token_labels import SKIPPED
from antiphon_kernels.fusion.trie import NO_NODE, ROOT


class ReferenceScorer:
    """Scores the prefixes of one row."""

    def __init__(self, models: FusionModels, row: FusionOptions) -> None:
        self._models, self._row = models, row
        self._keywords = row.keywords.automaton if row.keywords else None
        self._lm = reference_lm(models.lm) if models.lm else None

    def start(self) -> FusionState:
        return start_state(self._models, self._row.keywords)

    def score_candidates(
        self, candidates: Iterable[tuple[FusionState, int]]
    ) -> list[tuple[float, FusionState]]:
        """For each pair of a state and a token, the gain and the next state."""
        return [self._score_token(state, token) for state, token in candidates]

    def _score_token(self, state: FusionState, token: int) -> tuple[float, FusionState]:
        gain, labels = 0.0, self._models.lm_labels
        label = token if labels is None else int(labels[token])
        if self._lm and not self._models.lexicon and label != SKIPPED:
            score, lm_state = self._lm.look_up(state.lm_state, label)
            gain, state = self._row.lm_weight * score, state._replace(lm_state=lm_state)
        for symbol in self._models.spelling.symbols[token].tolist():
            if symbol != PADDING:
                symbol_gain, state = self._spell(state, symbol)
                gain += symbol_gain
        return gain, state

    def close_word(self, state: FusionState) -> tuple[float, FusionState]:
        return self._spell(state, BOUNDARY)

    def score_end(self, state: FusionState, end_sentence: bool = True) -> float:
        """The gain from ending here: the last word closes, and an unfinished keyword refunds."""
        gain, state = self.close_word(state)
        if self._lm and end_sentence:
            gain += self._row.lm_weight * self._lm.final(state.lm_state)
        return gain - self.pending_boost(state)

    def pending_boost(self, state: FusionState) -> float:
        """What unfinished keywords have been advanced so far."""
        return self._keyword_value(state.keyword_state, "pending")

    def starts_word(self, token: int) -> bool:
        return bool(self._models.spelling.symbols[token, 0] == BOUNDARY)

    def glue_penalty(self, state: FusionState) -> float:
        """What a word that ran across a boundary pays, once it is neither known nor a keyword."""
        lexicon, pending = self._models.lexicon, self.pending_boost(state)
        if lexicon is None or state.node != NO_NODE or pending > 0:
            return 0.0
        return self._row.lm_weight * lexicon.unknown_word

    def _spell(self, state: FusionState, symbol: int) -> tuple[float, FusionState]:
        if symbol == BOUNDARY and state.letters == 0:
            return 0.0, state
        lm_score, lm_state, node = self._spell_word(state, symbol)
        keyword_gain, keyword_state = self._spell_keywords(state.keyword_state, symbol)
        bonus = self._row.word_bonus if state.letters == 0 else 0.0
        letters = 0 if symbol == BOUNDARY else state.letters + 1
        gain = self._row.lm_weight * lm_score + bonus + keyword_gain
        return gain, FusionState(lm_state, node, letters, keyword_state)

    def _spell_word(self, state: FusionState, symbol: int) -> tuple[float, int, int]:
        """A word LM's score for one symbol, then its state and the lexicon's node."""
        lexicon = self._models.lexicon
        if lexicon is None or self._lm is None:
            return 0.0, state.lm_state, ROOT
        cells, node = lexicon.cells, state.node

        def look_ahead(node: int, letters: int) -> float:
            if node == NO_NODE:
                return lexicon.unknown_word + lexicon.unknown_letter * letters
            return float(cells[node]["ahead"])

        paid = look_ahead(node, state.letters)
        if symbol != BOUNDARY:
            child = int(cells[node]["base"]) + symbol
            if node == NO_NODE or cells[child]["parent"] != node:
                child = NO_NODE
            return look_ahead(child, state.letters + 1) - paid, state.lm_state, child
        if node == NO_NODE or cells[node]["word"] == NO_WORD:
            score = self._lm.back_off(state.lm_state) + look_ahead(NO_NODE, state.letters)
            return score - paid, 0, ROOT
        score, lm_state = self._lm.look_up(state.lm_state, int(cells[node]["word"]))
        if len(lexicon.penalties):
            score += float(lexicon.penalties[cells[node]["word"]])
        return score - paid, lm_state, ROOT

    def _spell_keywords(self, state: int, symbol: int) -> tuple[float, int]:
        if self._keywords is None:
            return 0.0, state
        cells, node = self._keywords.cells, state
        while node != ROOT and cells[cells[node]["base"] + symbol]["parent"] != node:
            node = int(cells[node]["fail"])
        child = int(cells[node]["base"]) + symbol
        after = child if cells[child]["parent"] == node else ROOT
        gain = self._keyword_value(after, "earned") + self._keyword_value(after, "pending")
        return gain - self._keyword_value(state, "pending"), after

    def _keyword_value(self, state: int, kind: str) -> float:
        if self._keywords is None:
            return 0.0
        cell = self._keywords.cells[state]
        return float(cell[f"{kind}_boost"]) + self._row.lm_weight * float(cell[f"{kind}_refund"])
