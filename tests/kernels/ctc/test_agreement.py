"""The `cpu` back end against `reference`, on seeded random vocabularies, LMs and keywords."""

from dataclasses import replace

import numpy as np
import pytest

from antiphon_kernels.ctc.backend import SearchOptions
from antiphon_kernels.ctc.cpu import CpuBackend
from antiphon_kernels.ctc.reference import ReferenceBackend
from tests.kernels.ctc.gpu.cases import random_case


def assert_backends_agree(case, search):
    inputs = case.log_probs, case.lengths, case.rows, search
    expected = ReferenceBackend(case.models).decode(*inputs)
    for ours, theirs in zip(CpuBackend(case.models).decode(*inputs), expected, strict=True):
        assert [p.emissions.tolist() for p in ours] == [p.emissions.tolist() for p in theirs]
        assert [p.score for p in ours] == pytest.approx([p.score for p in theirs], abs=2e-3)
        for path, reference in zip(ours, theirs, strict=True):
            assert path.fusion_score == pytest.approx(reference.fusion_score, abs=2e-3)
            assert path.lm_state == reference.lm_state


@pytest.mark.parametrize("unit", [None, "token"])
@pytest.mark.parametrize("seed", range(8))
def test_greedy(seed, unit):
    case = random_case(seed, unit, [25, 0, 1, 40, 7, 18], pieces=[0, 10, 26, 140][seed % 4])
    assert_backends_agree(case, SearchOptions(1, 1, 1))


@pytest.mark.parametrize("unit", [None, "token", "word"])
@pytest.mark.parametrize("seed", range(8))
def test_beam(seed, unit):
    case = random_case(seed, unit, [45, 0, 1, 30], pieces=[0, 0, 10, 40][seed % 4])
    beam_size = int(np.random.default_rng(seed).integers(3, 14))
    assert_backends_agree(case, SearchOptions(beam_size, 3 if seed % 3 == 0 else 1, 2 + seed % 4))


@pytest.mark.parametrize("unit", ["token", "word"])
@pytest.mark.parametrize("seed", range(2))
def test_a_beam_in_the_middle_of_a_sentence_whose_texts_recombine(seed, unit):
    search = SearchOptions(8, 8, 3, lm_start=seed * 5, end_sentence=False, recombine_texts=True)
    assert_backends_agree(random_case(seed, unit, [45, 0, 30]), search)


@pytest.mark.parametrize("seed", range(2))
def test_a_beam_whose_words_have_penalties(seed):
    case = random_case(seed, "word", [45, 30])
    lexicon = case.models.lexicon
    penalties = -np.random.default_rng(seed).random(len(lexicon.unigrams), np.float32)
    models = replace(case.models, lexicon=lexicon._replace(penalties=penalties))
    assert_backends_agree(case._replace(models=models), SearchOptions(8, 3, 3))


def test_a_wide_beam():
    assert_backends_agree(random_case(1, "word", [40], pieces=10), SearchOptions(100, 100, 8))


def test_a_beam_whose_history_is_collected_many_times():
    assert_backends_agree(random_case(3, "word", [900]), SearchOptions(3, 1, 3))
