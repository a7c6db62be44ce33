"""Fusion's own interface, with no search around it."""

import numpy as np
import pytest

from antiphon_kernels import DecodeError, Keywords, Vocabulary
from antiphon_kernels.fusion.cpu.scorer import CpuFusion, CpuScorer
from antiphon_kernels.fusion.models import prepare_fusion
from antiphon_kernels.fusion.options import FusionOptions
from antiphon_kernels.fusion.reference.scorer import ReferenceScorer
from tests.kernels.ctc.gpu.cases import random_case
from tests.kernels.ctc.speaking import word_lm

PIECES = ["▁", "▁to", "▁To", "▁Ris", "▁ri", "don", "sdon", ",", *"torisdn"]
VOCAB = Vocabulary(PIECES, blank=len(PIECES))


def total_gain(scorer, row, pieces):
    state, total = scorer.start()[row : row + 1], 0.0
    for piece in pieces:
        gain, state = scorer.score_candidates(row, state, PIECES.index(piece))
        total += gain[0]
    return total + scorer.score_end(row, state)[0]


def test_a_text_scores_the_same_however_it_is_split_into_tokens(tmp_path):
    models = prepare_fusion(VOCAB, word_lm(tmp_path, {"to": -1, "risdon": -2}))
    rows = [FusionOptions(0.5, 0.25, each) for each in (None, Keywords(models, {"Risdon": 1.0}))]
    scorer = CpuScorer(CpuFusion(models), rows)
    splits = [["▁to", "▁ri", "sdon"], ["▁To", ",", "▁Ris", "don"], [*"to▁▁risdon▁"]]
    plain, boosted = ([total_gain(scorer, row, split) for split in splits] for row in (0, 1))

    two_words_and_the_end = (-1 - 2 - 1) + 3 * -0.1  # each after a back-off
    assert plain == pytest.approx([0.5 * np.log(10) * two_words_and_the_end + 2 * 0.25] * 3)
    assert boosted == pytest.approx([plain[0] + 1 + 1.2 * 6] * 3, abs=1e-5)
    unfinished = [total_gain(scorer, row, ["▁to", "▁Ris"]) for row in (0, 1)]
    assert unfinished[0] == pytest.approx(unfinished[1], abs=1e-5)


@pytest.mark.parametrize("unit", [None, "token", "word"])
@pytest.mark.parametrize("seed", range(4))
def test_numba_gives_the_references_gains_and_states_and_never_passes_its_bound(seed, unit):
    models, _, _, options = random_case(seed, unit, [1] * 5, pieces=[0, 30][seed % 2])
    rng, rows = np.random.default_rng(seed), np.arange(len(options))
    tokens = [token for token in range(len(models.vocab)) if token != models.vocab.blank]
    scorer = CpuScorer(CpuFusion(models), options)
    references = [ReferenceScorer(models, row) for row in options]
    states, expected = scorer.start(), [each.start() for each in references]
    for _ in range(25):
        gains, after = scorer.score_candidates(rows[:, None], states[:, None], tokens)
        ends, bounds = scorer.score_end(rows, states), scorer.max_gain(rows, states)
        chosen = rng.integers(len(tokens), size=len(rows))
        for row, (reference, state) in enumerate(zip(references, expected, strict=True)):
            scored = reference.score_candidates((state, token) for token in tokens)
            assert gains[row] == pytest.approx([gain for gain, _ in scored], abs=1e-4)
            assert after[row].tolist() == [each for _, each in scored]
            assert ends[row] == pytest.approx(reference.score_end(state), abs=1e-4)
            assert gains[row].max() <= bounds[row] < np.inf
            expected[row] = scored[chosen[row]][1]
        states = after[rows, chosen]


@pytest.mark.parametrize("token", [-1, len(VOCAB)])
def test_a_token_outside_the_vocabulary_is_refused(token):
    scorer = CpuScorer(CpuFusion(prepare_fusion(VOCAB, None)), [FusionOptions(0, 0, None)])
    with pytest.raises(DecodeError, match="tokens must be from 0 to 15"):
        scorer.score_candidates(0, scorer.start(), token)
