"""Greedy search, beam search and sampling for a batch of clips, with keywords and an LM fused in.

    score = the model's log-probability + the fusion's gains + _TOKEN_REWARD * tokens

Only the model's likeliest tokens are scored, so no keyword is written where it makes no sense.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from antiphon.speech.whisper.backends.base import NONE, Candidates, Indices, Session, Suppression
from antiphon.speech.whisper.fusion import CappedScorer, Scores, States
from antiphon_kernels.interruption import pause_point

_TOKEN_REWARD = 0.3  # about what a token costs, or a search would prefer to stop early
_BEAM_THRESHOLD = 6.0  # with nothing fused, a hypothesis this far behind the best is dropped
_END_SLACK = 1.0  # the search ends when none that goes on is this near to those that have ended
_AFTER_END_THRESHOLD = 4.0  # where the model would end, a token must be this near to go on

# A loop is a run of tokens, of up to the first length, that repeats to fill the second, or 4 turns.
_LONGEST_PERIOD, _SHORTEST_LOOP, _FEWEST_TURNS = 48, 40, 4
_PERIODS = np.arange(1, _LONGEST_PERIOD + 1)
_LOOPED_MATCHES = np.maximum(_SHORTEST_LOOP, _FEWEST_TURNS * _PERIODS) - _PERIODS


class SearchRow(NamedTuple):
    prefix: Sequence[int]
    max_tokens: int
    temperature: float = 0.0  # above 0, each slot of the beam samples by itself
    rng: np.random.Generator | None = None  # for that


@dataclass(frozen=True)
class TokenPath:
    tokens: list[int]  # without the one that ends them
    log_probs: list[float]  # the model's, of each token and then of the end
    nodes: list[int]  # in the session's tree: those that each of these followed
    score: float  # with the fusion's gains
    is_cut: bool  # it looped, or ran out of tokens

    @property
    def rank(self) -> tuple[bool, float]:
        return not self.is_cut, self.score + _TOKEN_REWARD * len(self.tokens)

    @property
    def avg_logprob(self) -> float:
        """A keyword is unlikely to the model by its nature, so its boost counts."""
        return min(max(sum(self.log_probs), self.score), 0.0) / len(self.log_probs)


class BeamSearch:
    """Arrays are [clips, beam], with a score of -inf in a slot that holds no hypothesis."""

    def __init__(
        self,
        session: Session,
        rows: Sequence[SearchRow],
        scorer: CappedScorer | None,
        end: int,
        beam_size: int,
        n_best: int = 1,
    ) -> None:
        self._session, self._rows, self._scorer, self._end = session, rows, scorer, end
        self._n_best, shape = n_best, (len(rows), beam_size)
        self._clips = np.arange(len(rows))[:, None]
        self._samples = np.array([row.temperature > 0 for row in rows])
        self._is_fused = scorer.is_fused if scorer else np.zeros(len(rows), np.bool_)
        self._scores = np.full(shape, -np.inf, np.float32)
        self._scores[:, 0] = self._scores[self._samples] = 0
        self._states = scorer.start[:, None].repeat(beam_size, axis=1) if scorer else None
        self._nodes = np.zeros(shape, np.int64)
        self._recent = np.full((*shape, _LONGEST_PERIOD), NONE)  # the newest first
        self._matches = np.zeros_like(self._recent)  # in a row, with the token one period back
        self._log_probs = np.zeros(session.tree.tokens.shape, np.float32)  # of each node's token
        self._ended: list[list[TokenPath]] = [[] for _ in rows]
        self._length = 0

    def run(self) -> list[list[TokenPath]]:
        """Each clip's paths, best first. There is at least one."""
        tree, candidates = self._session.tree, self._read_prefixes()
        while True:
            tokens, parents, log_probs = self._advance(candidates)
            if (tokens == NONE).all():
                return [sorted(paths, key=lambda path: path.rank)[::-1] for paths in self._ended]
            pause_point()
            added = tree.add(tokens, parents)
            self._nodes[:], self._log_probs[:, added] = range(added.start, added.stop), log_probs
            candidates = self._session.run(added, tokens.shape[1], Suppression.LATER_TOKEN)

    def _read_prefixes(self) -> Candidates:
        """They are aligned at their ends."""
        tree, longest = self._session.tree, max(len(row.prefix) for row in self._rows)
        tokens, parents = np.full((2, len(self._rows), longest), NONE)
        for clip, row in enumerate(self._rows):
            first = longest - len(row.prefix)
            tokens[clip, first:] = row.prefix
            parents[clip, first + 1 :] = tree.size + np.arange(first, longest - 1)
        added = tree.add(tokens, parents)
        self._nodes[:] = added.stop - 1
        found = self._session.run(added, 1, Suppression.FIRST_TOKEN)
        slots = self._nodes.shape[1]
        return Candidates(found.tokens.repeat(slots, axis=1), found.log_probs.repeat(slots, axis=1))

    def _advance(self, candidates: Candidates) -> tuple[Indices, Indices, Scores]:
        """The tokens of the next beam, the nodes that they follow, and their log-probabilities."""
        clips, (tokens, log_probs) = self._clips, candidates  # [clips, beam, candidates]
        if not np.isfinite(log_probs[:, :, 0][self._scores > -np.inf]).all():
            raise FloatingPointError("its output holds NaN")
        gains, states = self._gains(candidates)
        totals = self._scores[:, :, None] + self._drawn(log_probs + gains)
        ends = tokens == self._end
        flat = np.where(ends, -np.inf, totals).reshape(len(clips), -1)
        best = np.argsort(-flat, axis=1, kind="stable")[:, : tokens.shape[1]]
        scores = flat[clips, best]
        # As in other decoders, an ending counts only if it would have had a place in the beam.
        floors = np.where(self._samples, -np.inf, scores[:, -1])[:, None, None]
        for clip, slot, place in zip(*np.nonzero(ends & (totals > floors)), strict=True):
            self._finish(clip, slot, totals[clip, slot, place], log_probs[clip, slot, place])
        slots, places = np.divmod(best, tokens.shape[2])
        chosen = clips, slots, places
        matches = (self._matches[clips, slots] + 1) * (
            self._recent[clips, slots] == tokens[chosen][:, :, None]
        )
        self._cut_runaways(scores, slots, matches)
        self._length += 1
        self._prune(scores)
        self._recent = np.dstack([tokens[chosen], self._recent[clips, slots, :-1]])
        self._scores, self._matches = scores, matches
        self._states = None if states is None else states[chosen]
        kept = np.where(scores > -np.inf, tokens[chosen], NONE)
        return kept, self._nodes[clips, slots], log_probs[chosen]

    def _gains(self, candidates: Candidates) -> tuple[Scores, States | None]:
        log_probs, ends = candidates.log_probs, candidates.tokens == self._end
        if self._scorer is None or self._states is None:
            return np.zeros_like(log_probs), None
        gains, states = self._scorer.score(self._states, self._scores > -np.inf, candidates)
        # Past the end of the speech, the boost alone would pay for a keyword that no one said.
        would_end = ends[:, :, :1] & self._is_fused[:, None, None]
        gains[would_end & (log_probs < log_probs[:, :, :1] - _AFTER_END_THRESHOLD)] = -np.inf
        return gains, states

    def _drawn(self, scores: Scores) -> Scores:
        """For a clip that samples, all but one candidate of each slot become -inf."""
        for clip in np.flatnonzero(self._samples).tolist():
            row = self._rows[clip]
            noise = row.temperature * (row.rng or np.random.default_rng()).gumbel(
                size=scores[clip].shape
            )
            drawn = (scores[clip] + noise).argmax(axis=1)
            scores[clip, np.arange(scores.shape[2]) != drawn[:, None]] = -np.inf
        return scores

    def _cut_runaways(self, scores: Scores, slots: Indices, matches: Indices) -> None:
        """A loop keeps its first turn."""
        loops = matches >= _LOOPED_MATCHES  # [clips, beam, periods]
        is_full = np.array([[self._length >= row.max_tokens] for row in self._rows])
        runaways = (loops.any(axis=2) | is_full) & (scores > -np.inf)
        for clip, slot in zip(*np.nonzero(runaways), strict=True):
            repeated = matches[clip, slot, loops[clip, slot]].max(initial=1) - 1
            self._finish(clip, slots[clip, slot], scores[clip, slot], 0.0, cut=int(repeated))
        scores[runaways] = -np.inf

    def _prune(self, scores: Scores) -> None:
        for clip, paths in enumerate(self._ended):
            ranks = sorted(path.rank[1] for path in paths if not path.is_cut)
            if self._n_best == 1 and not (self._is_fused[clip] or self._samples[clip]):
                scores[clip, scores[clip] < scores[clip].max() - _BEAM_THRESHOLD] = -np.inf
            if len(ranks) >= self._n_best:
                needed = ranks[-self._n_best] - _TOKEN_REWARD * self._length - _END_SLACK
                if scores[clip].max() < needed or len(scores[clip]) == 1:
                    scores[clip] = -np.inf

    def _finish(
        self, clip: int, slot: int, score: float, end_log_prob: float, cut: int | None = None
    ) -> None:
        """`cut` is how many of its last tokens to drop, if it did not end by itself."""
        tree = self._session.tree
        nodes = tree.path(clip, int(self._nodes[clip, slot]))[-self._length - 1 :]
        nodes = nodes[: len(nodes) - (cut or 0)]
        log_probs = [*self._log_probs[clip, nodes[1:]].tolist(), float(end_log_prob)]
        tokens = tree.tokens[clip, nodes[1:]].tolist()
        self._ended[clip].append(TokenPath(tokens, log_probs, nodes, float(score), cut is not None))
