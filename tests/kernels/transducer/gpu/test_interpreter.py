"""The Triton kernels in Triton's interpreter. It is slow, so the inputs are tiny."""

import pytest

from antiphon_kernels.decoding.paths import describe_difference
from antiphon_kernels.transducer.backend import SearchOptions
from antiphon_kernels.transducer.reference import ReferenceBackend
from antiphon_kernels.transducer.reference import search as reference_search
from tests.kernels.transducer.cases import RNNT, TDT, random_case
from tests.kernels.transducer.gpu import checks
from tests.kernels.transducer.gpu.checks import BEAM, GREEDY

pytest.importorskip("triton")

slow = pytest.mark.slow
families = pytest.mark.parametrize("durations", [TDT, RNNT], ids=["tdt", "rnnt"])
searches = pytest.mark.parametrize(
    "search", [GREEDY, pytest.param(BEAM, marks=slow)], ids=["greedy", "beam"]
)


@pytest.mark.parametrize(("seed", "unit", "durations"), [(0, "token", TDT), (1, None, RNNT)])
def test_greedy_agrees_with_the_other_back_ends(interpreted, seed, unit, durations):
    interpreted(checks.back_ends_agree, "triton", GREEDY, seed, unit, durations, [8, 0, 3], 10)


@pytest.mark.parametrize(
    ("seed", "unit", "durations", "lengths"),
    [(0, "token", TDT, [10]), (16, "word", TDT, [10]), (22, None, RNNT, [4])],
)
def test_the_beam_agrees_with_the_other_back_ends(interpreted, seed, unit, durations, lengths):
    interpreted(checks.back_ends_agree, "triton", BEAM, seed, unit, durations, lengths, 10)


def test_a_token_lm_passes_over_capitals_and_punctuation(interpreted):
    interpreted(checks.back_ends_agree, "triton", GREEDY, 1, "token", TDT, [10], 4, True)


@pytest.mark.parametrize(("seed", "unit"), [(26, "token"), pytest.param(29, "word", marks=slow)])
def test_the_beam_agrees_on_written_text(interpreted, seed, unit):
    interpreted(checks.back_ends_agree, "triton", BEAM, seed, unit, TDT, [10], 4, True)


def test_small_blocks_change_nothing(interpreted):
    interpreted(checks.small_blocks_change_nothing, BEAM, 3, "word", TDT, [3, 1], 16)


def test_the_decoder_gives_the_references_words(interpreted):
    interpreted(checks.the_decoder_gives_the_references_words, [2, 6])


@searches
def test_buffers_carry_nothing_over(interpreted, search):
    interpreted(checks.buffers_carry_nothing_over, "triton", search, [3, 4, 2, 2])


def test_ties_fall_as_in_the_reference(interpreted):
    interpreted(checks.ties_fall_as_in_the_reference, "triton")


@searches
def test_unusable_frames_are_named(interpreted, search):
    interpreted(checks.unusable_frames_are_named, "triton", search)


@searches
def test_a_search_ends_though_the_joint_overflows(interpreted, search):
    interpreted(checks.a_search_ends_though_the_joint_overflows, "triton", search)


@slow
def test_the_start_up_check_passes(interpreted):
    interpreted(checks.the_first_path_passes_its_check, "word", TDT)


@slow
@families
@pytest.mark.parametrize("unit", [None, "token"])
@pytest.mark.parametrize("seed", range(3))
def test_many_greedy_searches_agree(interpreted, seed, unit, durations):
    case = seed, unit, durations, [14, 1, 9], [0, 26, 300][seed]
    interpreted(checks.back_ends_agree, "triton", GREEDY, *case)
    interpreted(checks.small_blocks_change_nothing, GREEDY, seed, unit, durations, [9], 10)


@slow
@families
@pytest.mark.parametrize("unit", [None, "token", "word"])
@pytest.mark.parametrize(
    ("seed", "search"),
    [
        (0, SearchOptions(3, 1, 2, 1, 1.0, 1.5)),
        (1, SearchOptions(8, 1, 4, 2, 2.0, 2.0)),
        (2, SearchOptions(11, 5, 5, 3, 4.0, 0.5)),
    ],
)
def test_many_beam_searches_agree(interpreted, seed, search, unit, durations):
    case = seed, unit, durations, [16, 5] if durations else [7, 2], [0, 10, 40][seed]
    interpreted(checks.back_ends_agree, "triton", search, *case)


@slow
@pytest.mark.parametrize(("seed", "constant"), [(4, "TAIL_TOKENS"), (14, "STALL_TOKENS")])
def test_the_beam_recombines_and_drops_what_has_stalled(interpreted, monkeypatch, seed, constant):
    search, arguments = SearchOptions(4, 1, 2, 2, 2.0, 1.5), (seed, None, TDT, [16])
    interpreted(checks.back_ends_agree, "triton", search, *arguments)

    models, network, *batch = random_case(*arguments)
    [[with_rule]] = ReferenceBackend(models, network).decode(*batch, search)
    monkeypatch.setattr(reference_search, constant, 1000)
    [[without]] = ReferenceBackend(models, network).decode(*batch, search)
    assert describe_difference(with_rule, without), "the case shows nothing"


@slow
@pytest.mark.parametrize(("seed", "n_best"), [(1, 1), (3, 3)])
def test_a_beam_with_few_candidates_agrees(interpreted, seed, n_best):
    search = SearchOptions(4, n_best, 2, 2, 2.0, 1.5)
    interpreted(checks.back_ends_agree, "triton", search, seed, None, TDT, [16])
