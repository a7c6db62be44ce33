"""Choosing a path. With no GPU only the CPU's can work, so the fall-backs really happen."""

import gc
import weakref
from unittest import mock

import pytest
import torch

from antiphon_kernels import TransducerDecoder
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.gpu.decoder_paths import FIRST_PATH_VARIABLE
from antiphon_kernels.transducer import cpu
from antiphon_kernels.transducer.gpu import backend
from antiphon_kernels.transducer.gpu.backend import PATHS, GpuBackend, choose_path
from antiphon_kernels.transducer.reference import ReferenceBackend
from tests.kernels.transducer.cases import TDT, random_case
from tests.kernels.transducer.gpu.checks import BEAM, assert_same_paths

CPU = torch.device("cpu")

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="relies on there being no GPU")


def test_each_path_that_fails_is_logged_and_noted_and_the_cpu_decodes(caplog):
    models, network, *batch = random_case(0, "token", TDT, [9])
    path, notes = choose_path(models, network, CPU)
    assert path == "cpu"
    assert [note.split()[1] for note in notes] == ["triton+while", "triton+graph"]
    assert [record.message for record in caplog.records] == list(notes)
    found = GpuBackend(models, network).decode(*batch, BEAM)
    assert_same_paths(found, ReferenceBackend(models, network).decode(*batch, BEAM), 5e-3)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda paths: [path._replace(score=path.score + 0.1) for path in paths], "its score is"),
        (lambda paths: [p._replace(emissions=p.emissions[1:]) for p in paths], "its tokens are"),
        (lambda paths: paths[:1], "it has 1 paths, and the reference 2"),
    ],
)
def test_a_path_that_disagrees_with_the_reference_is_passed_over(monkeypatch, spoil, reason):
    class Spoiled(ReferenceBackend):
        def decode(self, *batch):
            return [spoil(paths) for paths in super().decode(*batch)]

    def open_path(path, *models):
        return (Spoiled if path == PATHS[0] else ReferenceBackend)(*models)

    monkeypatch.setattr(backend, "open_path", open_path)
    path, [note] = choose_path(*random_case(0, "token", TDT, [1])[:2], CPU)
    assert path == PATHS[1]
    assert reason in note


def test_a_choice_is_made_once_and_keeps_neither_the_lm_nor_the_network_alive(caplog):
    models, network = random_case(0, "token", TDT, [1])[:2]
    assert choose_path(models, network, CPU) is choose_path(models, network, CPU)
    lm, weights = weakref.ref(models.lm), weakref.ref(network)
    del models
    gc.collect()
    assert lm() is None
    del network
    gc.collect()
    assert weights() is None


@pytest.mark.parametrize(("first", "tried"), [("triton", 1), ("steps", 0), ("cpu", 0)])
def test_the_first_path_can_be_chosen_by_any_decoders_name_for_one(monkeypatch, first, tried):
    monkeypatch.setenv(FIRST_PATH_VARIABLE, first)
    assert len(choose_path(*random_case(0, None, TDT, [1])[:2], CPU).notes) == tried


def test_asking_for_triton_without_a_gpu_says_what_to_do():
    pytest.importorskip("triton")
    models, network, frames, lengths, _ = random_case(0, None, TDT, [3])
    with pytest.raises(DecodeError, match="needs a CUDA device; try backend='cpu'"):
        TransducerDecoder(models.vocab, network, backend="triton").decode(frames, lengths)


def test_the_cpu_that_stands_in_for_a_gpu_keeps_to_the_decoders_threads(monkeypatch):
    class OnGpu(torch.Tensor):
        is_cuda = True

    monkeypatch.setenv(FIRST_PATH_VARIABLE, "cpu")
    monkeypatch.setattr(cpu, "cores", lambda: 4)
    monkeypatch.setattr(cpu, "_MIN_FRAMES_PER_THREAD", 1)
    models, network, frames, lengths, _ = random_case(0, None, TDT, [9, 9])
    decoder = TransducerDecoder(models.vocab, network, threads=1)
    with mock.patch.object(cpu, "share_rows", wraps=cpu.share_rows) as share_rows:
        decoder.decode(torch.as_tensor(frames).as_subclass(OnGpu), lengths)
    assert share_rows.call_args.args[-1] == 1
