"""Greedy and beam search for TDT and RNN-T, written to be read. Every back end follows these rules.

A hypothesis is a prefix that stands at a frame. Its *settled* score is its score less the pending
boost of unfinished keywords. Its *margin* in a set is how far it is behind the set's best, by
score or by settled score, whichever is less. So a boost that may yet be taken back never pushes
out the hypothesis that would then be right.

A step, until every hypothesis has passed the last frame:
1. The hypotheses at the earliest frame are *expanded*. The others are their own successors.
2. Labels and durations are normalised apart. The `max_durations` best durations are kept, if within
   `duration_threshold` of the best, and normalised among themselves. RNN-T has the one duration 0.
3. A token is eligible within `token_threshold` of the best label, or `insertion_threshold` if that
   is the blank. One that opens a word, or follows a boundary, has WORD_START_SHARE of that: a model
   soon goes along with a word that it is made to begin, even in silence. A special token, which
   spells nothing, must be the best label. The candidates are `max_tokens` of the eligible: the
   likeliest, then the best of the rest by log-probability plus fusion gain.
4. The blank and each candidate make a successor with each duration. A duration of 0 counts as 1
   for the blank, and for the frame's `max_symbols`th token. The durations were predicted for the
   best label, so if all are over 1, any other token may also last 1 frame, for `short_step_cost`.
5. A successor stays if its settled score is within `beam_threshold` of the best one, or if it has a
   positive pending boost and its score is within `boost_threshold` of the best score.
6. Those with the same prefix and frame merge: scores are summed, and the best gives all else.
7. The `beam_size` with the least margins, among the merged, remain in that order.
8. Of those with the same frame, last TAIL_TOKENS tokens and fusion state, only the first remains.
   For an n-best list they must have the same words too.
9. One is dropped if another's last STALL_TOKENS tokens all start after its own last token, and
   that other's settled score is within `beam_threshold` of the best that step 7 saw. Saying
   nothing is nearly free once a model has lost its place, and would win in the end.

At the end, hypotheses with the same prefix merge, whatever their frames, and the end is scored.
So a step has at most `beam_size * (max_tokens + 1) * (max_durations + 1)` successors, a row takes
at most `frames * max_symbols` steps, and no step reads any frame but one.

Greedy search (`beam_size` 1) has one successor, with the best duration, which costs nothing. If
the best label is the blank it is taken. Otherwise the eligible token that is best by
log-probability plus gain is, and it lasts at most 1 frame unless it is the best label.

Ties go to the lower token id or duration index; then to the order of the beam, and within one
hypothesis to the blank, the candidates in their order, and for each the durations in theirs.
A token is recorded as lasting for its duration, at least a frame, and not past the last frame.
"""

import copy
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Self

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.decoding.paths import EMISSION, DecodedPath
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.fusion.options import FusionState
from antiphon_kernels.fusion.reference.scorer import ReferenceScorer
from antiphon_kernels.transducer.backend import (
    STALL_TOKENS,
    TAIL_TOKENS,
    WORD_START_SHARE,
    RowOptions,
    SearchOptions,
)
from antiphon_kernels.transducer.network import TransducerNetwork
from antiphon_kernels.transducer.reference.network import Prediction, log_softmax

_Emission = tuple[int, int, int, float]  # as in EMISSION


@dataclass(frozen=True)
class Hypothesis:
    score: float  # summed over its alignments, fusion included
    frame: int
    state: FusionState
    prediction: Prediction
    emissions: tuple[_Emission, ...] = ()
    symbols: int = 0  # how many tokens it has written at this frame
    tail: tuple[int, ...] = ()  # its last tokens in this utterance

    @property
    def tokens(self) -> tuple[int, ...]:
        return tuple(emission[0] for emission in self.emissions)

    def start_of(self, back: int) -> int:
        """The frame of its `back`th token from the end, or -1."""
        return self.emissions[-back][1] if len(self.emissions) >= back else -1


class ReferenceSearch:
    """One row, fed in pieces."""

    def __init__(
        self,
        models: FusionModels,
        network: TransducerNetwork,
        row: RowOptions,
        search: SearchOptions,
        max_undecided: int,
    ) -> None:
        self._models, self._network, self._row, self._search = models, network, row, search
        self._scorer, self._max_undecided = ReferenceScorer(models, row), max_undecided
        self._fresh = Prediction(network, network.blank, None)
        self._beam = [Hypothesis(0.0, 0, self._scorer.start(), self._fresh)]
        self._frames = self._forgotten = 0

    def feed(self, frames: NDArray[np.float32]) -> None:
        first, self._frames = self._frames, self._frames + len(frames)
        while (now := min(each.frame for each in self._beam)) < self._frames:
            successors: list[Hypothesis] = []
            for each in self._beam:
                successors += (
                    self._expand(each, frames[now - first]) if each.frame == now else [each]
                )
            self._beam = self._prune(successors)
            if self._max_undecided:
                self._settle_before(min(each.frame for each in self._beam) - self._max_undecided)

    def break_utterance(self) -> None:
        """End as the input would, but with no score for it, and go on with a fresh prediction."""
        self._beam = [
            replace(each, frame=self._frames, symbols=0, tail=(), prediction=self._fresh)
            for each in self._ended()
        ]

    def paths(self) -> list[DecodedPath]:
        ended = [(each.score + self._scorer.score_end(each.state), each) for each in self._ended()]
        paths: dict[tuple[str, ...], DecodedPath] = {}
        for score, each in sorted(ended, key=lambda pair: -pair[0]):
            emissions = np.array(list(each.emissions[self._forgotten :]), EMISSION)
            paths.setdefault(self._words(each), DecodedPath(emissions, score))
        return list(paths.values())[: self._search.n_best]

    def settled(self) -> NDArray[np.void]:
        places = zip(*(each.emissions[self._forgotten :] for each in self._beam), strict=False)
        shared = takewhile(lambda place: len(set(place)) == 1, places)
        return np.array([place[0] for place in shared], EMISSION)

    def forget(self, count: int) -> None:
        self._forgotten += count

    def copy(self) -> Self:
        return copy.copy(self)

    def _expand(self, hypothesis: Hypothesis, frame: NDArray[np.float32]) -> Iterator[Hypothesis]:
        """Rules 2 to 4."""
        log_probs, duration_logits = hypothesis.prediction.joint(frame)
        durations, blank = self._best_durations(duration_logits), self._network.blank
        best, greedy = log_probs.index(max(log_probs)), self._search.beam_size == 1
        if best == blank or not greedy:
            for duration, cost in durations:
                score = hypothesis.score + log_probs[blank] + cost
                frame_after = hypothesis.frame + max(duration, 1)
                yield replace(hypothesis, score=score, frame=frame_after, symbols=0)
        if best == blank and greedy:
            return
        for token, gain, state in self._candidates(hypothesis, log_probs, best):
            steps = durations
            if token != best and all(duration > 1 for duration, _ in durations):
                steps = [*([] if greedy else durations), (1, -self._search.short_step_cost)]
            longer = replace(
                hypothesis,
                score=hypothesis.score + log_probs[token] + gain,
                state=state,
                prediction=Prediction(self._network, token, hypothesis.prediction),
                tail=(*hypothesis.tail, token)[-TAIL_TOKENS:],
            )
            for duration, cost in steps:
                yield self._advance(longer, token, log_probs[token], duration, cost)

    def _best_durations(self, logits: list[float]) -> list[tuple[int, float]]:
        if not logits:
            return [(0, 0.0)]
        ranked = sorted(range(len(logits)), key=lambda index: -logits[index])
        floor = logits[ranked[0]] - self._search.duration_threshold
        kept = [index for index in ranked[: self._search.max_durations] if logits[index] >= floor]
        log_probs = log_softmax(np.array([logits[index] for index in kept]))
        return list(zip([self._network.durations[index] for index in kept], log_probs, strict=True))

    def _candidates(
        self, hypothesis: Hypothesis, log_probs: list[float], best: int
    ) -> list[tuple[int, float, FusionState]]:
        blank, row, spelling = self._network.blank, self._row, self._models.spelling
        reach = row.insertion_threshold if best == blank else row.token_threshold
        begins_word = spelling.opens_word | (hypothesis.state.letters == 0)
        floors = log_probs[best] - np.where(begins_word, WORD_START_SHARE * reach, reach)
        eligible = (np.array(log_probs) >= floors) & ~spelling.special
        eligible[best] = best != blank
        tokens = np.flatnonzero(eligible).tolist()
        scored = self._scorer.score_candidates((hypothesis.state, token) for token in tokens)
        candidates = [(token, *each) for token, each in zip(tokens, scored, strict=True)]
        candidates.sort(key=lambda each: -(log_probs[each[0]] + each[1]))
        if tokens and self._search.beam_size > 1:
            likeliest = max(tokens, key=log_probs.__getitem__)
            candidates.sort(key=lambda each: each[0] != likeliest)
        return candidates[: self._search.max_tokens]

    def _advance(
        self, longer: Hypothesis, token: int, log_prob: float, duration: int, cost: float
    ) -> Hypothesis:
        start = longer.frame
        if longer.symbols + 1 >= self._network.max_symbols:
            duration = max(duration, 1)
        return replace(
            longer,
            score=longer.score + cost,
            frame=start + duration,
            symbols=0 if duration else longer.symbols + 1,
            emissions=(*longer.emissions, (token, start, start + max(duration, 1), log_prob)),
        )

    def _prune(self, successors: list[Hypothesis]) -> list[Hypothesis]:
        """Rules 5 to 9."""
        merged = _merge(self._within_beam(successors), lambda each: (each.tokens, each.frame))
        futures: dict[Hashable, Hypothesis] = {}
        for each in sorted(merged, key=self._margins(merged))[: self._search.beam_size]:
            lm_state, node, _, keyword_state = each.state
            words = self._words(each) if self._search.n_best > 1 else ()
            futures.setdefault((each.frame, each.tail, lm_state, node, keyword_state, words), each)
        floor = max(map(self._settled_score, merged)) - self._row.beam_threshold
        plausible = [each for each in futures.values() if self._settled_score(each) >= floor]
        stalled_before = max(each.start_of(STALL_TOKENS) for each in plausible)
        return [each for each in futures.values() if each.start_of(1) >= stalled_before]

    def _within_beam(self, successors: list[Hypothesis]) -> list[Hypothesis]:
        floor = max(map(self._settled_score, successors)) - self._row.beam_threshold
        boosted_floor = max(each.score for each in successors) - self._row.boost_threshold
        return [
            each
            for each in successors
            if self._settled_score(each) >= floor
            or (self._scorer.pending_boost(each.state) > 0 and each.score >= boosted_floor)
        ]

    def _margins(self, hypotheses: list[Hypothesis]) -> Callable[[Hypothesis], float]:
        best = max(each.score for each in hypotheses)
        best_settled = max(map(self._settled_score, hypotheses))
        return lambda each: min(best - each.score, best_settled - self._settled_score(each))

    def _settled_score(self, hypothesis: Hypothesis) -> float:
        return hypothesis.score - self._scorer.pending_boost(hypothesis.state)

    def _settle_before(self, frame: int) -> None:
        """Keep those that agree with the best settled score on the tokens before this frame."""

        def old(hypothesis: Hypothesis) -> list[tuple[int, int]]:
            return [(token, start) for token, start, _, _ in hypothesis.emissions if start < frame]

        decided = old(max(self._beam, key=self._settled_score))
        self._beam = [each for each in self._beam if old(each) == decided]

    def _ended(self) -> list[Hypothesis]:
        ended = []
        for each in _merge(self._beam, lambda each: each.tokens):
            last = [(*old[:2], min(old[2], self._frames), old[3]) for old in each.emissions[-1:]]
            ended.append(replace(each, emissions=(*each.emissions[:-1], *last)))
        return ended

    def _words(self, hypothesis: Hypothesis) -> tuple[str, ...]:
        pieces = self._models.spelling.pieces
        return tuple("".join(pieces[token] for token in hypothesis.tokens).split())


def _merge(hypotheses: list[Hypothesis], key: Callable[[Hypothesis], Hashable]) -> list[Hypothesis]:
    """Sum those with one key, in the place of the first of them. The best gives all else."""
    groups: dict[Hashable, list[Hypothesis]] = {}
    for each in hypotheses:
        groups.setdefault(key(each), []).append(each)
    return [
        replace(
            max(group, key=lambda each: each.score),
            score=float(np.logaddexp.reduce([each.score for each in group])),
        )
        for group in groups.values()
    ]
