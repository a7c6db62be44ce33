"""The Triton kernels in Triton's interpreter. It is slow, so the inputs are tiny."""

import pytest
import torch

from antiphon_kernels.ctc.backend import SearchOptions
from antiphon_kernels.ctc.reference import ReferenceBackend
from antiphon_kernels.ctc.reference import beam as reference_beam
from tests.kernels.ctc.gpu import checks
from tests.kernels.ctc.gpu.cases import random_case
from tests.kernels.ctc.gpu.checks import GREEDY

pytest.importorskip("triton")


def test_greedy_gives_nemos_labels(interpreted, oracle):
    interpreted(checks.greedy_gives_nemos_labels, oracle)


def test_advance_gives_nemos_scores(interpreted, oracle):
    interpreted(checks.advance_gives_nemos_scores, oracle)


@pytest.mark.parametrize(("unit", "pieces"), [("token", 140), ("word", 0)])
def test_advance_agrees_with_the_cpu(interpreted, unit, pieces):
    interpreted(checks.advance_agrees, 0, unit, pieces, 4)


@pytest.mark.parametrize(
    ("seed", "unit", "pieces", "dtype"),
    [
        (0, None, 5, torch.float32),
        (1, "token", 0, torch.float16),
        (2, "token", 40, torch.bfloat16),
        (3, "token", 9, torch.float64),
    ],
)
def test_greedy_agrees_with_the_reference(interpreted, seed, unit, pieces, dtype):
    lengths = [14, 9, 0, 1]
    interpreted(
        checks.path_agrees, "triton", GREEDY, seed, unit, lengths, pieces=pieces, dtype=dtype
    )


@pytest.mark.parametrize(
    ("seed", "unit", "pieces", "search"),
    [
        (0, None, 0, SearchOptions(4, 1, 3)),
        (1, "token", 5, SearchOptions(5, 3, 3)),
        (3, "word", 9, SearchOptions(20, 8, 2)),
    ],
)
def test_the_beam_agrees_with_the_reference(interpreted, seed, unit, pieces, search):
    interpreted(checks.path_agrees, "triton", search, seed, unit, [14, 6, 0, 1], pieces=pieces)


@pytest.mark.parametrize(("seed", "rule"), [(4, "_recombine"), (1, "_penalize_glued_word")])
def test_the_beam_follows_the_rules_that_seldom_decide(interpreted, monkeypatch, seed, rule):
    search, lengths = SearchOptions(4, 1, 3), [26]
    interpreted(checks.path_agrees, "triton", search, seed, "word", lengths)

    models, *batch = random_case(seed, "word", lengths)
    [[with_rule]] = ReferenceBackend(models).decode(*batch, search)
    monkeypatch.setattr(reference_beam, rule, lambda unchanged, *args, **options: unchanged)
    [[without]] = ReferenceBackend(models).decode(*batch, search)
    assert with_rule.score != pytest.approx(without.score, abs=1e-3), "the case shows nothing"


def test_searching_in_pieces_changes_nothing(interpreted):
    interpreted(
        checks.pieces_change_nothing, "triton", SearchOptions(6, 3, 3), 4, "word", [14, 5], 4
    )


def test_ties_fall_as_in_the_reference(interpreted):
    interpreted(checks.ties_fall_as_in_the_reference, "triton")


@pytest.mark.parametrize("search", [GREEDY, SearchOptions(3, 1, 1)])
def test_unusable_frames_are_named(interpreted, search):
    interpreted(checks.unusable_frames_are_named, "triton", search)
