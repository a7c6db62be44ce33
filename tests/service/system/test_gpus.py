"""Cards that torch counts and cannot run on. They are made up, since tests have no GPU."""

from types import SimpleNamespace

import pytest
import torch

from antiphon.chat.engines.hf.startup import _choose_device
from antiphon.cli.doctor import _report_machine
from antiphon.errors import StartupError
from antiphon.parallel import Mapping
from antiphon.speech.families import _checked_device

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "sm_120", "compute_120"]
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update it"


@pytest.fixture
def machine(monkeypatch):
    def machine(*capabilities, built_for=CUDA_13, failure=None):
        def init():
            if failure:
                raise RuntimeError(failure)

        cards = {
            f"cuda:{index}": SimpleNamespace(name="Card", major=each // 10, minor=each % 10)
            for index, each in enumerate(capabilities)
        }
        monkeypatch.setattr(torch.cuda, "init", init)
        monkeypatch.setattr(torch.cuda, "device_count", cards.__len__)
        monkeypatch.setattr(torch.cuda, "get_device_properties", cards.get)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built_for)

    return machine


@pytest.mark.parametrize(
    ("capabilities", "built_for", "device"),
    [
        ([61], CUDA_13, "cpu"),
        ([70, 89], CUDA_13, "cuda:1"),
        ([130], CUDA_13, "cuda:0"),
        ([61], ["sm_60", "sm_90"], "cuda:0"),
        ([120], ["sm_60", "sm_90"], "cpu"),
        ([94], ["gfx942"], "cuda:0"),
    ],
)
def test_a_model_takes_the_first_card_that_torch_has_kernels_for(
    machine, capabilities, built_for, device
):
    machine(*capabilities, built_for=built_for)
    assert _checked_device("auto") == _choose_device((), Mapping()) == device


@pytest.mark.parametrize(
    ("failure", "cause"), [(OLD_DRIVER, "too old"), (None, "compute capability is 6.1")]
)
def test_an_unusable_card_is_passed_over_or_refused_with_the_cause(
    machine, caplog, capsys, failure, cause
):
    machine(61, failure=failure)
    assert _checked_device("auto") == _choose_device((), Mapping()) == "cpu"
    assert cause in caplog.text
    _report_machine()
    assert cause in capsys.readouterr().out
    with pytest.raises(StartupError, match=cause):
        _checked_device("cuda:0")
    with pytest.raises(StartupError, match=cause):
        _choose_device(("cuda:0",), Mapping())
