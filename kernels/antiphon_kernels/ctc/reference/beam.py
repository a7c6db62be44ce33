"""CTC prefix beam search, written to be read. Every back end follows these rules.

For each frame:
1. The candidates are the `max_tokens` best tokens within `token_threshold` of the best label.
2. Each hypothesis stays (by a blank or a repeat), and is extended by each candidate. An extension
   that is another hypothesis's prefix is added to that one's stay.
3. The `beam_size` best remain, if they are within `beam_threshold` of the best.
4. Of those that will score alike from now on, only the best remains.
5. If the frame's best label starts a word, those left in the middle of one are marked until it
   ends. A marked word that leaves the lexicon pays for a second unknown word, and loses the mark.
   Without that, gluing unknown words together would save their penalties.

Ties go to the lower token id; then to stays before extensions, each in the order of the beam.
"""

import math
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.ctc.backend import TAIL_SHIFT, RowOptions, SearchOptions
from antiphon_kernels.decoding.paths import EMISSION, DecodedPath
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.fusion.options import FusionState
from antiphon_kernels.fusion.reference.scorer import ReferenceScorer

_TAIL_TOKENS = 64 // TAIL_SHIFT

_Emission = tuple[int, int, int, float]  # as in EMISSION


@dataclass(frozen=True)
class Hypothesis:
    """A prefix. Its two scores sum over its alignments, and both include its fusion score."""

    tokens: tuple[int, ...]
    blank_score: float  # alignments that end in a blank
    token_score: float  # alignments that end in its last token
    state: FusionState
    emissions: tuple[_Emission, ...]
    glued: bool = False  # the mark of rule 5
    fusion_score: float = 0.0

    @property
    def score(self) -> float:
        return float(np.logaddexp(self.blank_score, self.token_score))


def beam_search(
    log_probs: NDArray[np.float32],  # [frames, vocab]
    models: FusionModels,
    row: RowOptions,
    search: SearchOptions,
) -> list[DecodedPath]:
    scorer, blank = ReferenceScorer(models, row), models.vocab.blank
    start, keep_texts = scorer.start(), search.n_best > 1 and not search.recombine_texts
    if search.lm_start is not None:
        start = start._replace(lm_state=search.lm_start)
    beam = [Hypothesis((), 0.0, -math.inf, start, ())]
    for frame, scores in enumerate(log_probs.tolist()):
        floor = max(scores) - row.token_threshold
        ranked = sorted(range(len(scores)), key=lambda token: -scores[token])
        tokens = [token for token in ranked if token != blank and scores[token] >= floor]

        successors = {each.tokens: _stay(each, scores, blank, frame) for each in beam}
        candidates = list(product(beam, tokens[: search.max_tokens]))
        scored = scorer.score_candidates((each.state, token) for each, token in candidates)
        for (hypothesis, token), (gain, state) in zip(candidates, scored, strict=True):
            longer = _extend(hypothesis, token, scores[token], frame, gain, state)
            same = successors.get(longer.tokens)
            successors[longer.tokens] = _merge(same, longer) if same else longer

        beam = sorted(successors.values(), key=lambda each: -each.score)[: search.beam_size]
        beam = [each for each in beam if each.score >= beam[0].score - row.beam_threshold]
        beam = _recombine(beam, models, keep_texts)
        beam = [_penalize_glued_word(each, scorer.starts_word(ranked[0]), scorer) for each in beam]

    paths: dict[tuple[str, ...], DecodedPath] = {}
    ended = [(_end(each, scorer, search.end_sentence), each) for each in beam]
    for path, hypothesis in sorted(ended, key=lambda pair: -pair[0].score):
        paths.setdefault(_words(hypothesis, models), path)
    return list(paths.values())[: search.n_best]


def _end(hypothesis: Hypothesis, scorer: ReferenceScorer, end_sentence: bool) -> DecodedPath:
    gain = scorer.score_end(hypothesis.state, end_sentence)
    _, closed = scorer.close_word(hypothesis.state)
    emissions = np.array(list(hypothesis.emissions), EMISSION)
    scores = hypothesis.score + gain, hypothesis.fusion_score + gain
    return DecodedPath(emissions, *scores, closed.lm_state)


def _stay(hypothesis: Hypothesis, scores: list[float], blank: int, frame: int) -> Hypothesis:
    """The same prefix, one frame on. Its last token lasts for as long as it beats the blank."""
    emissions, token_score = hypothesis.emissions, -math.inf
    if emissions:
        token, start, end, log_prob = emissions[-1]
        token_score = hypothesis.token_score + scores[token]
        if end == frame and scores[token] > scores[blank]:
            emissions = (*emissions[:-1], (token, start, frame + 1, max(log_prob, scores[token])))
    blank_score = hypothesis.score + scores[blank]
    return replace(
        hypothesis, blank_score=blank_score, token_score=token_score, emissions=emissions
    )


def _extend(
    hypothesis: Hypothesis, token: int, log_prob: float, frame: int, gain: float, state: FusionState
) -> Hypothesis:
    doubled = hypothesis.tokens[-1:] == (token,)  # which takes a blank between the two
    before = hypothesis.blank_score if doubled else hypothesis.score
    emissions = (*hypothesis.emissions, (token, frame, frame + 1, log_prob))
    tokens = (*hypothesis.tokens, token)
    score, fusion_score = before + log_prob + gain, hypothesis.fusion_score + gain
    return Hypothesis(tokens, -math.inf, score, state, emissions, hypothesis.glued, fusion_score)


def _merge(stay: Hypothesis, extension: Hypothesis) -> Hypothesis:
    """Sum two ways to one prefix. The likelier one gives the times."""
    token_score = float(np.logaddexp(stay.token_score, extension.token_score))
    likelier = extension if extension.score > stay.score else stay
    return replace(stay, token_score=token_score, emissions=likelier.emissions)


def _recombine(beam: list[Hypothesis], models: FusionModels, keep_texts: bool) -> list[Hypothesis]:
    """Drop those that only repeat a better one's future. For an n-best list, texts must stay."""
    survivors: dict[object, Hypothesis] = {}
    for hypothesis in beam:
        lm_state, node, _, keyword_state = hypothesis.state
        words = _words(hypothesis, models) if keep_texts else ()
        future = (hypothesis.tokens[-_TAIL_TOKENS:], lm_state, node, keyword_state, words)
        survivors.setdefault(future, hypothesis)
    return list(survivors.values())


def _penalize_glued_word(
    hypothesis: Hypothesis, at_boundary: bool, scorer: ReferenceScorer
) -> Hypothesis:
    inside = hypothesis.state.letters > 0 and not scorer.starts_word(hypothesis.tokens[-1])
    glued = inside and (hypothesis.glued or at_boundary)
    penalty = scorer.glue_penalty(hypothesis.state) if glued else 0.0
    return replace(
        hypothesis,
        blank_score=hypothesis.blank_score + penalty,
        token_score=hypothesis.token_score + penalty,
        glued=glued and not penalty,
        fusion_score=hypothesis.fusion_score + penalty,
    )


def _words(hypothesis: Hypothesis, models: FusionModels) -> tuple[str, ...]:
    return tuple("".join(models.spelling.pieces[token] for token in hypothesis.tokens).split())
