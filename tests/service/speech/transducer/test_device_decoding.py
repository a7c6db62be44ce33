"""Decoding beside the encoder. The CPU's kernels stand in for the device's, which need a GPU."""

from dataclasses import replace

import pytest
import torch

from antiphon.speech.transducer import device_decoding
from antiphon_kernels import Result, TransducerDecoder
from antiphon_kernels.gpu.decoder_paths import PathChoice
from antiphon_kernels.transducer.cpu import CpuBackend
from tests.service.speech.tiny import save_transducer
from tests.service.speech.transducer.on_device import (
    CLIPS,
    assert_same_as_on_the_host,
    configs_that_differ,
    load,
)


class StandIn(CpuBackend):
    def refusal(self, search):
        return "the beam is too wide" if search.beam_size > 8 else None


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_transducer(tmp_path_factory.mktemp("tdt"))


@pytest.fixture
def recognizer(folder, monkeypatch):
    monkeypatch.setattr(device_decoding, "choose_path", lambda *_: PathChoice("triton", ()))
    monkeypatch.setattr(device_decoding, "open_path", lambda path, *models: StandIn(*models))
    return load(folder, "cpu")


@pytest.mark.parametrize("n_best", [1, 3])
def test_batch_mates_that_differ_each_get_what_the_host_would_give(recognizer, n_best):
    assert (recognizer.decodes_on_device, recognizer.paths["decoder"]) == (True, "triton")
    configs = configs_that_differ(recognizer, n_best=n_best)
    results = recognizer.encode(CLIPS, configs)
    assert all(isinstance(result, Result) for result in results)
    assert_same_as_on_the_host(recognizer, results, configs)


def test_batch_mates_may_have_different_networks(recognizer):
    configs = configs_that_differ(recognizer)
    network = configs[1].decoder.network
    other = replace(network, head=network.head._replace(weight=network.head.weight * 1.5))
    configs[1] = replace(configs[1], decoder=TransducerDecoder(recognizer.description.vocab, other))
    assert_same_as_on_the_host(recognizer, recognizer.encode(CLIPS, configs), configs)


def test_a_search_beyond_the_device_is_left_to_the_host_and_noted(recognizer):
    configs = configs_that_differ(recognizer, beam_size=9)
    encodings = recognizer.encode(CLIPS, configs)
    assert not any(isinstance(encoding, Result) for encoding in encodings)
    assert recognizer.notes == ("some requests are decoded on the CPU: the beam is too wide",)
    assert_same_as_on_the_host(recognizer, encodings, configs)


@pytest.mark.skipif(torch.cuda.is_available(), reason="relies on there being no GPU")
def test_when_no_path_works_the_host_decodes_and_the_notes_say_why(folder):
    recognizer = load(folder, "cpu")
    assert (recognizer.decodes_on_device, recognizer.paths["decoder"]) == (False, "cpu")
    assert "decoder triton+while was passed over" in recognizer.notes[0]
