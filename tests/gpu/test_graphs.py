"""Captured graphs: reuse, lifetimes, threads, and what happens when a path fails."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from antiphon_kernels import CtcDecoder
from antiphon_kernels.ctc.backend import SearchOptions
from antiphon_kernels.ctc.cpu import CpuBackend
from antiphon_kernels.ctc.gpu import check_device, triton_backend
from antiphon_kernels.ctc.gpu.backend import PATHS, choose_path, open_path
from antiphon_kernels.ctc.gpu.triton_backend import TritonBackend
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.gpu.buckets import GraphCache
from antiphon_kernels.gpu.decoder_paths import FIRST_PATH_VARIABLE
from antiphon_kernels.gpu.graphs import graphs_on
from antiphon_kernels.gpu.program import GraphProgram
from tests.kernels.ctc.gpu.cases import random_case
from tests.kernels.ctc.gpu.checks import GREEDY, assert_same_paths

pytestmark = pytest.mark.gpu

BEAM = SearchOptions(8, 1, 4)


@pytest.fixture
def cache(device, monkeypatch):
    """An empty cache with room for three graphs."""
    monkeypatch.setattr(graphs_on(device), "cache", GraphCache(3, 1 << 30))
    return graphs_on(device).cache


def check(case, device, search, path="triton+graph"):
    models, log_probs, lengths, rows = case
    found = open_path(path, models).decode(log_probs.to(device), lengths, rows, search)
    assert_same_paths(found, CpuBackend(models).decode(log_probs, lengths, rows, search))


@pytest.mark.parametrize("path", PATHS)
def test_every_path_passes_its_start_up_check(device, path, monkeypatch):
    monkeypatch.setenv(FIRST_PATH_VARIABLE, path)
    assert check_device(device) == (path, ())
    assert choose_path(random_case(0, "token", [1]).models, device) == (path, ())


@pytest.mark.parametrize("search", [GREEDY, BEAM])
def test_one_graph_serves_other_weights_keywords_and_lengths(device, cache, search, monkeypatch):
    case = random_case(0, "token", [100, 80, 60, 40])
    check(case, device, search)
    monkeypatch.setattr(triton_backend, "greedy_program", None)
    monkeypatch.setattr(triton_backend, "beam_program", None)
    other = case._replace(log_probs=case.log_probs[1:], lengths=case.lengths[1:] - 9)
    check(other._replace(rows=case.rows[:3][::-1]), device, search)
    assert len(cache) == 1


def test_another_dtype_or_lm_gets_its_own_graph(device, cache):
    case = random_case(0, "token", [30, 20])
    check(case, device, GREEDY)
    check(case._replace(log_probs=case.log_probs.half()), device, GREEDY)
    check(random_case(0, "token", [30, 20]), device, GREEDY)
    assert len(cache) == 3


def test_a_graph_keeps_its_lm_alive_until_it_is_evicted(device, cache):
    case = random_case(0, "word", [30])
    check(case, device, BEAM)
    lm = weakref.ref(case.models.lm)
    del case
    gc.collect()
    assert lm() is not None
    for rows in (1, 2, 4):
        check(random_case(0, None, [5] * rows), device, GREEDY)
    gc.collect()
    assert lm() is None
    assert len(cache) == 3


@pytest.mark.parametrize("path", ["triton+graph", "steps+while", "steps+graph"])
def test_graphs_outlast_an_emptied_allocator(device, path):
    case = random_case(0, "token", [50, 20], keywords=False)
    for _ in range(3):
        check(case, device, GREEDY, path)
        gc.collect()
        torch.cuda.empty_cache()
        litter = [torch.full((1 << size,), -1, device=device) for size in range(22)]
        del litter


def test_capturing_takes_the_working_memory_once(device):
    graphs, size = graphs_on(device), 1 << 30
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved(device)
    with graphs.exclusive():
        graph = graphs.capture(lambda: torch.ones(size, dtype=torch.uint8, device=device))
        graph.replay()
    assert torch.cuda.memory_reserved(device) - before < 1.5 * size


def test_threads_can_capture_and_replay_at_once(device, cache):
    cases = [random_case(0, "token", [20 + 60 * n] * n, keywords=n % 2) for n in range(1, 7)]

    def work(index):
        with torch.cuda.stream(torch.cuda.Stream(device, priority=-1)):
            for search, path in ((GREEDY, "triton+graph"), (BEAM, "triton+graph")) * 2:
                check(cases[index % len(cases)], device, search, path)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(24)))


def test_scores_that_are_still_being_computed_are_waited_for(device):
    models, log_probs, lengths, rows = random_case(0, "token", [50])
    expected = TritonBackend(models).decode(log_probs.to(device), lengths, rows, GREEDY)
    ready = log_probs.to(device)
    late = torch.full_like(ready, torch.nan)
    with torch.cuda.device(device):
        torch.cuda._sleep(200_000_000)
    late.copy_(ready)
    assert_same_paths(TritonBackend(models).decode(late, lengths, rows, GREEDY), expected)


def test_a_broken_capture_leaves_the_device_usable(device, caplog):
    graphs, value = graphs_on(device), torch.ones(1, device=device)
    check(random_case(0, None, [9]), device, BEAM)
    with pytest.raises(RuntimeError), graphs.exclusive():
        graphs.capture(lambda: (value + 1).item())
    torch.cuda.empty_cache()
    assert torch.rand(3, device=device).max() < 1
    check(random_case(1, "word", [30]), device, BEAM)


def test_a_path_that_gives_wrong_results_is_passed_over(device, monkeypatch):
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: None)
    path, notes = choose_path(random_case(0, "token", [1]).models, device)
    assert path == "triton"
    assert "decoder triton+graph was passed over" in notes[0]


def test_without_triton_the_cpu_decodes_unless_steps_are_asked_for(device, monkeypatch, caplog):
    monkeypatch.setattr(GraphProgram, "run", lambda program: 1 / 0)
    models, log_probs, lengths, _ = random_case(0, "token", [30, 9])
    assert choose_path(models, device).path == "cpu"
    monkeypatch.setenv(FIRST_PATH_VARIABLE, "steps+while")
    assert choose_path(models, device).path == "steps+while"
    for beam_size in (1, 8):
        decoder = CtcDecoder(models.vocab, models.lm, beam_size=beam_size)
        found, expected = (decoder.decode(log_probs.to(at), lengths) for at in (device, "cpu"))
        assert [each.tokens for each in found] == [each.tokens for each in expected]
    assert "Decoding on the CPU: beam search on a GPU needs the Triton kernels" in caplog.text


def test_a_beam_over_the_limit_goes_to_the_cpu_and_says_so(device, caplog):
    models, log_probs, lengths, _ = random_case(0, "word", [30])
    decoder = CtcDecoder(models.vocab, models.lm, beam_size=100)
    [found], [expected] = (decoder.decode(log_probs.to(at), lengths) for at in (device, "cpu"))
    assert found.words == expected.words
    assert "a beam of at most 64" in caplog.text
    with pytest.raises(DecodeError, match="a beam of at most 64"):
        CtcDecoder(models.vocab, beam_size=100, backend="triton").decode(log_probs, lengths)


def test_arrays_views_and_tensors_with_gradients_are_decoded(device):
    models, log_probs, lengths, _ = random_case(0, "token", [30, 9])
    decoder = CtcDecoder(models.vocab, models.lm, backend="triton")
    expected = [
        each.words for each in CtcDecoder(models.vocab, models.lm).decode(log_probs, lengths)
    ]
    time_major = log_probs.to(device).transpose(0, 1).contiguous().requires_grad_()
    for scores in (log_probs.numpy(), log_probs, time_major.transpose(0, 1)):
        assert [each.words for each in decoder.decode(scores, lengths)] == expected
    assert decoder.decode(log_probs[:0].to(device)) == []
    assert [each.text for each in decoder.decode(log_probs[:, :0].to(device))] == ["", ""]
