"""The transducer's search on a card: agreement, graphs, waits, and the recogniser around it."""

import gc
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch
import transformers

from antiphon_kernels import Result, TransducerDecoder
from antiphon_kernels.gpu.buckets import GraphCache
from antiphon_kernels.gpu.decoder_paths import FIRST_PATH_VARIABLE, warn_of_cpu
from antiphon_kernels.gpu.graphs import graphs_on
from antiphon_kernels.gpu.loop import STEPS_PER_WAIT
from antiphon_kernels.transducer import defaults
from antiphon_kernels.transducer.backend import SearchOptions
from antiphon_kernels.transducer.gpu.backend import PATHS, check_device, choose_path
from tests.kernels.transducer.cases import RNNT, TDT, random_case, random_network
from tests.kernels.transducer.gpu import checks
from tests.kernels.transducer.gpu.checks import BEAM, GREEDY
from tests.service.speech.tiny import save_transducer
from tests.service.speech.transducer import on_device

pytestmark = pytest.mark.gpu

FASTEST, LENGTHS = PATHS[0], [30, 0, 1, 17, 24]
paths = pytest.mark.parametrize("path", PATHS[:-1])
families = pytest.mark.parametrize("durations", [TDT, RNNT], ids=["tdt", "rnnt"])
searches = pytest.mark.parametrize("search", [GREEDY, BEAM], ids=["greedy", "beam"])


def large_case():
    case, rng = random_case(0, None, TDT, [9, 4], 8192 - 28), np.random.default_rng(0)
    return case._replace(
        network=random_network(rng, case.models.vocab, TDT, width=640),
        frames=rng.normal(0, 1.5, (2, 9, 640)).astype(np.float32),
    )


def count_waits(call):
    """How often torch waits for the device, other than when it is told to in so many words."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(each.message) for each in caught)


@paths
def test_every_path_passes_its_start_up_check(device, path, monkeypatch):
    monkeypatch.setenv(FIRST_PATH_VARIABLE, path)
    assert check_device(device) == (path, ())
    for unit, durations in ((None, TDT), ("token", RNNT), ("word", TDT)):
        assert choose_path(*random_case(0, unit, durations, [1], 10)[:2], device) == (path, ())


@paths
@families
@searches
def test_every_path_agrees_with_the_other_back_ends(device, path, search, durations):
    for seed, unit in enumerate((None, "token", "word")):
        checks.back_ends_agree(device, path, search, seed, unit, durations, LENGTHS, 10)


@pytest.mark.parametrize(("beam_size", "n_best"), [(2, 1), (8, 1), (11, 5), (32, 3), (64, 1)])
def test_beams_of_any_size_agree_with_the_reference(device, beam_size, n_best):
    search = SearchOptions(beam_size, n_best, 4, 2, 2.0, 2.0)
    for seed, unit in enumerate((None, "token", "word")):
        checks.case_agrees(device, FASTEST, random_case(seed, unit, TDT, LENGTHS, 40), search)


@searches
def test_a_network_of_parakeets_size_agrees_under_tf32_and_autocast(device, search, tf32):
    with torch.autocast("cuda"):
        checks.case_agrees(device, FASTEST, large_case(), search)


@searches
def test_long_rows_agree_with_the_reference(device, search):
    checks.case_agrees(device, FASTEST, random_case(3, "token", TDT, [700, 128, 129]), search)


@paths
@searches
def test_one_graph_serves_other_settings_keywords_and_lengths(device, path, search):
    checks.buffers_carry_nothing_over(device, path, search, [40, 50, 20, 9])


def test_ties_fall_as_in_the_reference(device):
    checks.ties_fall_as_in_the_reference(device, FASTEST)


@searches
def test_bad_frames_end_the_search(device, search):
    checks.unusable_frames_are_named(device, FASTEST, search)
    checks.a_search_ends_though_the_joint_overflows(device, FASTEST, search)


def test_the_decoder_gives_the_references_words(device):
    checks.the_decoder_gives_the_references_words(device, LENGTHS)


@pytest.mark.parametrize("path", PATHS[:2])
@searches
def test_a_captured_step_is_replayed_and_not_run_again(device, path, search):
    case = random_case(0, "token", TDT, LENGTHS)
    checks.case_agrees(device, path, case, search)
    with mock.patch.object(torch, "lstm_cell", side_effect=AssertionError):
        checks.case_agrees(device, path, case, search)


@searches
def test_the_host_does_not_wait_at_each_step(device, search):
    case = random_case(0, "token", TDT, [120])
    case = case._replace(frames=torch.tensor(case.frames, device=device))

    def waits(path, length):
        batch = case._replace(lengths=np.array([length]))
        checks.decode(device, path, batch, search)  # captures
        return count_waits(lambda: checks.decode(device, path, batch, search))

    assert 0 < waits("triton+while", 120) == waits("triton+while", 3) <= 2
    with mock.patch.object(torch, "lstm_cell", wraps=torch.lstm_cell) as cell:
        checks.decode(device, "triton", case, search)
    steps = cell.call_count // len(case.network.layers)
    assert waits("triton+graph", 120) <= 2 + steps // STEPS_PER_WAIT < steps / 4


def test_a_graph_outlasts_others_and_an_emptied_allocator(device, monkeypatch):
    """The network is large enough for cuBLAS to use its workspace."""
    monkeypatch.setattr(graphs_on(device), "cache", GraphCache(2, 1 << 30))
    case = large_case()
    expected = checks.case_agrees(device, FASTEST, case, BEAM)
    for seed in range(3):
        checks.case_agrees(device, FASTEST, random_case(seed, "token", TDT, [9]), GREEDY)
        gc.collect()
        torch.cuda.empty_cache()
        with graphs_on(device).exclusive():
            litter = [torch.full((1 << size,), -1, device=device) for size in range(24)]
        checks.assert_same_paths(checks.decode(device, FASTEST, case, BEAM), expected)
        assert all((tensor == -1).all() for tensor in litter)


def test_a_graph_keeps_its_network_alive_until_it_is_evicted(device, monkeypatch):
    monkeypatch.setattr(graphs_on(device), "cache", GraphCache(1, 1 << 30))
    case = random_case(0, None, TDT, [9])
    checks.case_agrees(device, FASTEST, case, GREEDY)
    network = weakref.ref(case.network)
    del case
    gc.collect()
    assert network() is not None
    checks.case_agrees(device, FASTEST, random_case(1, None, TDT, [9]), GREEDY)
    gc.collect()
    assert network() is None


def test_threads_can_capture_and_replay_at_once(device):
    cases = [random_case(n, "token", TDT, [12] * n) for n in range(1, 5)]

    def work(index):
        with torch.cuda.stream(torch.cuda.Stream(device)):
            checks.case_agrees(device, FASTEST, cases[index % 4], (GREEDY, BEAM)[index % 3 % 2])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(16)))


def test_a_path_that_gives_wrong_results_is_passed_over(device, monkeypatch):
    monkeypatch.setattr("antiphon_kernels.gpu.while_node.WhileGraph.replay", lambda graph: None)
    path, [note] = choose_path(*random_case(0, "token", TDT, [1])[:2], device)
    assert path == "triton+graph"
    assert "decoder triton+while was passed over" in note


def test_a_beam_over_the_limit_goes_to_the_cpu_and_says_so(device, caplog):
    warn_of_cpu.cache_clear()
    models, network, frames, lengths, _ = random_case(0, "word", TDT, [12])
    decoder = TransducerDecoder(models.vocab, network, models.lm, beam_size=100)
    [found] = decoder.decode(torch.tensor(frames, device=device), lengths)
    assert found.words == decoder.decode(frames, lengths)[0].words
    assert "a beam of at most 64" in caplog.text


@pytest.mark.parametrize("beam_size", [None, 1, defaults.DEFAULT_BEAM_SIZE])
def test_the_recognizer_decodes_on_the_device(device, tmp_path, beam_size):
    try:
        transformers.ParakeetFeatureExtractor()
    except ImportError as error:  # some versions of it need librosa
        pytest.skip(str(error))
    recognizer = on_device.load(save_transducer(tmp_path), str(device))
    assert (recognizer.paths["decoder"], recognizer.notes) == (FASTEST, ())
    configs = on_device.configs_that_differ(recognizer, beam_size=beam_size)
    results = recognizer.encode(on_device.CLIPS, configs)
    assert all(isinstance(result, Result) for result in results)
    on_device.assert_same_as_on_the_host(recognizer, results, configs)
