"""Cards that torch counts and cannot run on. They are made up, since tests have no GPU."""

from types import SimpleNamespace

import pytest
import torch

from antiphon.chat.engines.hf.startup import _choose_device
from antiphon.cli import doctor
from antiphon.cli.doctor import _report_forecast, _report_machine
from antiphon.errors import StartupError
from antiphon.kinds import KINDS
from antiphon.parallel import Mapping
from antiphon.speech.families import _checked_device
from antiphon.speech.types import SpeechSpec
from antiphon_kernels.gpu.decoder_paths import FIRST_PATH_VARIABLE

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


@pytest.mark.parametrize(
    ("model_type", "family"),
    [("wav2vec2", "CTC"), ("parakeet_tdt", "Parakeet transducer"), ("whisper", "Whisper")],
)
def test_doctor_says_where_each_family_will_run_and_why(
    machine, monkeypatch, tmp_path, capsys, model_type, family
):
    def report(**keys):
        _report_forecast("speech", SpeechSpec(str(tmp_path), **keys))
        return " ".join(capsys.readouterr().out.split())

    (tmp_path / "config.json").write_text(f'{{"model_type": "{model_type}"}}')
    monkeypatch.setenv(FIRST_PATH_VARIABLE, "cpu")  # no kernel runs on a made-up card
    monkeypatch.setattr(doctor, "free_gpu_memory", lambda: {"cuda:1": 8 * 10**9})
    (tmp_path / "model.safetensors").write_bytes(bytes(8))
    machine(70)
    assert f"on cpu: there is no usable GPU family {family}" in report()
    machine(70, 89)
    assert "on cuda:1: the first usable GPUs" in (text := report())
    assert "acoustic torch-fp16+graph decoder cpu" in text
    assert "about 1.50 GB on cuda:1" in report(devices=("cuda:1",))
    assert "acoustic torch-fp32" in report(runtime="torch")
    for device, cause in (("cuda:0", "capability is 7.0"), ("cuda:2", "no device cuda:2")):
        with pytest.raises(StartupError, match=cause):
            report(devices=(device,))
    _report_machine()
    assert f"{family}: cpu" in capsys.readouterr().out


@pytest.mark.parametrize("kind", ["voice", "speakers"])
def test_doctor_says_which_kinds_stay_on_the_cpu(machine, tmp_path, capsys, kind):
    machine(89)
    (tmp_path / "model.bin").write_bytes(bytes(8))
    _report_forecast(kind, KINDS[kind].spec(str(tmp_path)))
    assert "cpu: " in (text := capsys.readouterr().out) and "has no GPU path" in text
