"""Choosing a path. On a CPU only the last two can work, so the fall-backs really happen."""

import gc
import subprocess
import sys
import weakref
from unittest import mock

import pytest
import torch

from antiphon_kernels import CtcDecoder
from antiphon_kernels.ctc import cpu
from antiphon_kernels.ctc.backend import SearchOptions
from antiphon_kernels.ctc.gpu import backend, check_device
from antiphon_kernels.ctc.gpu.backend import PATHS, GpuBackend, choose_path
from antiphon_kernels.ctc.gpu.stepwise import StepwiseBackend
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.gpu.decoder_paths import FIRST_PATH_VARIABLE
from antiphon_kernels.gpu.graphs import graphs_on
from tests.kernels.ctc.gpu import checks
from tests.kernels.ctc.gpu.cases import random_case

CPU = torch.device("cpu")

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="relies on there being no GPU")


@pytest.mark.parametrize(
    ("first", "failed", "chosen"), [("", PATHS[:2], "cpu"), ("steps+while", PATHS[2:4], "steps")]
)
def test_each_path_that_fails_is_noted_and_stepwise_ones_are_tried_only_by_name(
    monkeypatch, caplog, first, failed, chosen
):
    monkeypatch.setenv(FIRST_PATH_VARIABLE, first)
    path, notes = choose_path(random_case(0, "token", [1]).models, CPU)
    assert path == chosen
    assert [note.split()[1] for note in notes] == list(failed)
    assert [record.message for record in caplog.records] == list(notes)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda path: path._replace(score=path.score + 0.1), "its score is"),
        (lambda path: path._replace(emissions=path.emissions[1:]), "its tokens are"),
    ],
)
def test_a_path_that_disagrees_with_the_reference_is_passed_over(monkeypatch, spoil, reason):
    decode = StepwiseBackend.decode
    monkeypatch.setenv(FIRST_PATH_VARIABLE, "steps")
    monkeypatch.setattr(
        StepwiseBackend, "decode", lambda *args: [[spoil(path)] for [path] in decode(*args)]
    )
    models = random_case(0, "token", [1]).models
    path, [note] = choose_path(models, CPU)
    assert path == "cpu"
    assert reason in note
    assert GpuBackend(models).backend_for(CPU, checks.GREEDY).name == "cpu"


def test_an_lm_is_checked_once_and_is_not_kept_alive_by_that(monkeypatch):
    models = random_case(0, "token", [1]).models
    choice = choose_path(models, CPU)
    monkeypatch.setattr(backend, "check_backend", None)
    assert choose_path(models, CPU) is choice
    lm = weakref.ref(models.lm)
    del models
    graphs_on(CPU).cache.clear()
    gc.collect()
    assert lm() is None


def test_a_search_that_the_path_cannot_do_goes_to_the_cpu(monkeypatch, caplog):
    monkeypatch.setenv(FIRST_PATH_VARIABLE, "steps")
    gpu = GpuBackend(random_case(0, "token", [1]).models)
    assert gpu.backend_for(CPU, checks.GREEDY).name == "steps"
    assert gpu.backend_for(CPU, SearchOptions(8, 1, 4)).name == "cpu"
    assert "beam search on a GPU needs the Triton kernels" in caplog.text


@pytest.mark.parametrize("keywords", [False, True])
def test_static_buffers_carry_nothing_over_from_a_longer_batch(keywords):
    models, log_probs, lengths, rows = random_case(0, "token", [30, 20, 9, 25], keywords=keywords)
    steps, cpu = StepwiseBackend(models, "steps"), backend.CpuBackend(models)
    for batch in ((log_probs, lengths, rows), (log_probs[1:], lengths[1:] // 2, rows[:3])):
        checks.assert_same_paths(*(each.decode(*batch, checks.GREEDY) for each in (steps, cpu)))


def test_the_first_path_can_be_chosen_and_a_wrong_name_is_refused(monkeypatch):
    monkeypatch.setenv(FIRST_PATH_VARIABLE, " CPU ")
    assert check_device("cpu") == ("cpu", ())
    monkeypatch.setenv(FIRST_PATH_VARIABLE, "fast")
    with pytest.raises(DecodeError, match=r"ANTIPHON_GPU_DECODER must be one of triton\+while, "):
        check_device("cpu")


def test_asking_for_triton_without_a_gpu_says_what_to_do():
    pytest.importorskip("triton")
    models, log_probs, lengths, _ = random_case(0, None, [3])
    with pytest.raises(DecodeError, match="needs a CUDA device; try backend='cpu'"):
        CtcDecoder(models.vocab, backend="triton").decode(log_probs, lengths)


def test_without_triton_the_cpu_decodes():
    script = (
        "import sys; sys.modules['triton'] = None;"
        "from antiphon_kernels.ctc.gpu import check_device; print(check_device('cpu').path)"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout == "cpu\n"
    assert "triton+graph was passed over: ModuleNotFoundError" in run.stderr


def test_the_cpu_that_stands_in_for_a_gpu_keeps_to_the_decoders_threads(monkeypatch):
    class OnGpu(torch.Tensor):
        is_cuda = True

    monkeypatch.setenv(FIRST_PATH_VARIABLE, "cpu")
    monkeypatch.setattr(cpu, "cores", lambda: 4)
    monkeypatch.setattr(cpu, "_MIN_WORK_PER_THREAD", 1)
    models, log_probs, lengths, _ = random_case(0, None, [9, 9])
    decoder = CtcDecoder(models.vocab, threads=1)
    with mock.patch.object(cpu, "share_rows", wraps=cpu.share_rows) as share_rows:
        decoder.decode(torch.as_tensor(log_probs).as_subclass(OnGpu), lengths)
    assert share_rows.call_args.args[-1] == 1
