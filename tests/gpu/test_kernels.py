"""The kernels and the stepwise paths against the oracle, the reference and the CPU back end."""

import pytest
import torch

from antiphon_kernels.ctc.backend import SearchOptions
from tests.kernels.ctc.gpu import checks
from tests.kernels.ctc.gpu.checks import GREEDY

pytestmark = pytest.mark.gpu

LENGTHS = [70, 0, 1, 33, 64, 2, 51]


def test_greedy_gives_nemos_labels(device, oracle):
    checks.greedy_gives_nemos_labels(device, oracle)


def test_advance_gives_nemos_scores(device, oracle):
    checks.advance_gives_nemos_scores(device, oracle)


@pytest.mark.parametrize(("unit", "pieces"), [("token", 0), ("token", 1000), ("word", 0)])
def test_advance_agrees_with_the_cpu(device, unit, pieces):
    for seed in range(6):
        checks.advance_agrees(device, seed, unit, pieces, 200)


@pytest.mark.parametrize("path", ["triton+graph", "triton", "steps+while", "steps+graph", "steps"])
def test_every_greedy_path_agrees_with_the_reference(device, path):
    for seed in range(3):
        for unit in (None, "token"):
            checks.path_agrees(device, path, GREEDY, seed, unit, LENGTHS, pieces=9)
            checks.path_agrees(device, path, GREEDY, seed, unit, LENGTHS, pieces=9, keywords=False)


@pytest.mark.parametrize("pieces", [0, 100, 1020, 5000])
def test_vocabularies_of_any_size_agree_with_the_reference(device, pieces):
    for search in (GREEDY, SearchOptions(8, 2, 4)):
        checks.path_agrees(device, "triton+graph", search, 0, "token", LENGTHS, pieces=pieces)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_sums_are_in_fp32_whatever_the_input(device, dtype):
    for search in (GREEDY, SearchOptions(8, 1, 4)):
        checks.path_agrees(device, "triton+graph", search, 0, "token", [400, 90], dtype=dtype)


@pytest.mark.parametrize("unit", [None, "token", "word"])
@pytest.mark.parametrize(("beam_size", "n_best"), [(2, 1), (16, 1), (11, 5), (32, 3), (64, 1)])
def test_the_beam_agrees_with_the_reference(device, unit, beam_size, n_best):
    search = SearchOptions(beam_size, n_best, 6)
    checks.path_agrees(device, "triton+graph", search, 0, unit, LENGTHS, pieces=9)


@pytest.mark.parametrize("unit", [None, "token", "word"])
def test_the_beam_agrees_with_the_cpu_on_many_rows(device, unit):
    for n_best, pieces in ((1, 0), (2, 9)):  # each vocabulary costs a compilation
        search, lengths = SearchOptions(16, n_best, 4), LENGTHS * 12
        checks.path_agrees(
            device, "triton+graph", search, 0, unit, lengths, against="cpu", pieces=pieces
        )


@pytest.mark.parametrize("piece_frames", [1, 16])
def test_searching_in_pieces_changes_nothing(device, piece_frames):
    search = SearchOptions(12, 3, 4)
    checks.pieces_change_nothing(device, "triton+graph", search, 0, "word", LENGTHS, piece_frames)


def test_long_rows_agree_with_the_cpu(device):
    for search, unit in ((GREEDY, "token"), (SearchOptions(16, 1, 4), "word")):
        checks.path_agrees(device, "triton+graph", search, 0, unit, [5000, 2048, 9], against="cpu")


def test_ties_fall_as_in_the_reference(device):
    checks.ties_fall_as_in_the_reference(device, "triton+graph")


@pytest.mark.parametrize(
    ("path", "search"),
    [("triton+graph", GREEDY), ("triton+graph", SearchOptions(4, 1, 4)), ("steps+while", GREEDY)],
)
def test_unusable_frames_are_named(device, path, search):
    checks.unusable_frames_are_named(device, path, search)
