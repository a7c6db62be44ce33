"""The `cpu` back end against `reference`, on seeded random networks, LMs and keywords."""

import numpy as np
import pytest

from antiphon_kernels.transducer.backend import SearchOptions
from antiphon_kernels.transducer.cpu import CpuBackend
from antiphon_kernels.transducer.reference import ReferenceBackend
from tests.kernels.transducer.cases import RNNT, TDT, random_case

families = pytest.mark.parametrize("durations", [TDT, RNNT], ids=["tdt", "rnnt"])
GREEDY = SearchOptions(1, 1, 1, 1, 0.0, 0.0)


def random_beam(seed):
    beam_size = int(np.random.default_rng(seed).integers(2, 10))
    n_best = min(3, beam_size) if seed % 3 == 0 else 1
    return SearchOptions(beam_size, n_best, 2 + seed % 3, 1 + seed % 3, 1.0 + seed % 4, 1.5)


def assert_same_emissions(ours, theirs):
    assert ours[["token", "start", "end"]].tolist() == theirs[["token", "start", "end"]].tolist()
    np.testing.assert_allclose(ours["log_prob"], theirs["log_prob"], atol=5e-3)


def assert_same_paths(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        assert_same_emissions(one.emissions, other.emissions)
        assert one.score == pytest.approx(other.score, abs=5e-3, rel=1e-4)


def assert_backends_agree(case, search):
    inputs = case.frames, case.lengths, case.rows, search
    expected = ReferenceBackend(case.models, case.network).decode(*inputs)
    found = CpuBackend(case.models, case.network).decode(*inputs)
    assert any(len(paths[0].emissions) for paths in expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert_same_paths(ours, theirs)


@families
@pytest.mark.parametrize("unit", [None, "token"])
@pytest.mark.parametrize("seed", range(6))
def test_greedy(seed, unit, durations):
    pieces = [0, 10, 26, 140][seed % 4]
    assert_backends_agree(random_case(seed, unit, durations, [25, 0, 1, 40, 7], pieces), GREEDY)


@families
@pytest.mark.parametrize("unit", [None, "token", "word"])
@pytest.mark.parametrize("seed", range(6))
def test_beam(seed, unit, durations):
    case = random_case(seed, unit, durations, [24, 0, 1, 16], pieces=[0, 10, 40][seed % 3])
    assert_backends_agree(case, random_beam(seed))


@pytest.mark.parametrize("unit", ["token", "word"])
@pytest.mark.parametrize("seed", range(3))
def test_capitals_and_punctuation(seed, unit):
    case = random_case(seed, unit, TDT, [30, 20], pieces=4, written=True)
    assert_backends_agree(case, random_beam(seed))


def test_a_beam_whose_history_is_collected_many_times():
    assert_backends_agree(random_case(3, "word", TDT, [700]), SearchOptions(3, 1, 2, 2, 3.0, 1.5))


@families
@pytest.mark.parametrize("seed", range(4))
def test_streams_settle_break_and_forget_alike(seed, durations):
    case = random_case(seed, "word", durations, [48], pieces=10)
    opened = case.rows[0], random_beam(seed), 5 * (seed % 2)
    ours, theirs = (
        backend(case.models, case.network).open(*opened)
        for backend in (CpuBackend, ReferenceBackend)
    )
    for number, piece in enumerate(np.split(case.frames[0], [1, 9, 9, 20, 31])):
        for search in (ours, theirs):
            search.feed(piece)
            if number % 2:
                search.break_utterance()
        assert_same_paths(ours.paths(), theirs.paths())
        settled = theirs.settled()[:-1]
        assert_same_emissions(ours.settled()[: len(settled)], settled)
        for search in (ours, theirs):
            search.forget(len(settled))


@pytest.mark.parametrize("search", [GREEDY, random_beam(3)], ids=["greedy", "beam"])
def test_batch_mates_and_threads_change_no_bit(search):
    case = random_case(1, "token", TDT, [40, 3, 25, 0, 33] * 4, pieces=40)
    one_thread = CpuBackend(case.models, case.network, threads=1)
    alone = [
        one_thread.decode(case.frames[[row]], case.lengths[[row]], [options], search)[0]
        for row, options in enumerate(case.rows)
    ]
    for backend in (one_thread, CpuBackend(case.models, case.network, threads=3)):
        together = backend.decode(case.frames, case.lengths, case.rows, search)
        for ours, theirs in zip(together, alone, strict=True):
            assert [(p.emissions.tolist(), p.score) for p in ours] == [
                (p.emissions.tolist(), p.score) for p in theirs
            ]
