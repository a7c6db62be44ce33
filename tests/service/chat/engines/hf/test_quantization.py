import pytest
import torch

from antiphon.chat import ChatModel
from antiphon.chat.engines.hf.backends.cpu.backend import CpuBackend
from antiphon.chat.engines.hf.backends.quantization import GROUP_SIZE, quantize
from antiphon.chat.engines.hf.forecast import forecast
from antiphon.cli.flags.chat_model import chat_settings
from antiphon.errors import StartupError
from tests.service.chat.engines.hf.driving import serving, spec_for
from tests.service.chat.engines.hf.models import assert_matches, make_adapter, make_model, prompt


def round_weights(model):
    """Routers and adapters keep theirs."""
    for name, weight in model.named_parameters():
        if weight.ndim > 1 and not any(part in name for part in ("lora_", "gate.weight")):
            weight.data = quantize(weight.data).dequantize()
    return model


def test_an_outlier_coarsens_only_its_own_group_and_zeros_stay_zero():
    weights = torch.randn(3, 2 * GROUP_SIZE + 5, generator=torch.Generator().manual_seed(0))
    weights[0, 0], weights[1] = 1000, 0
    error = (quantize(weights).dequantize() - weights).abs()
    assert error[0, :GROUP_SIZE].max() > 1
    assert error[:, GROUP_SIZE:].max() < 4 / 254
    assert not error[1].any()


@pytest.mark.parametrize("rows", [1, 2, 3, 7, 19])
def test_a_tall_matrix_with_a_ragged_last_group_multiplies_as_its_rounded_weights_do(rows):
    torch.manual_seed(rows)
    weights, x = torch.randn(1, 2100, 2 * GROUP_SIZE + 5).bfloat16(), torch.randn(rows, 133)
    matrices, rounded = CpuBackend().int8_matrices(weights), quantize(weights[0]).dequantize()
    torch.testing.assert_close(matrices(x), x @ rounded.T, rtol=0, atol=1e-4)
    assert torch.equal(matrices(x[-1:]), matrices(x)[-1:])
    assert torch.equal(matrices.rows(torch.tensor([0, 1025, 2099])), rounded[[0, 1025, 2099]])


@pytest.mark.parametrize("family", ["llama", "qwen2_moe"])
def test_a_model_answers_as_transformers_does_with_the_same_rounding(tmp_path, family):
    model = make_model(tmp_path, family)
    with serving(tmp_path, quantization="int8") as served:
        (rank,) = served.engine.ranks()
        answer = served.ask(prompt(30))
    assert (rank.paths, rank.notes) == ({"model": "numba"}, ())
    assert rank.weight_bytes < 2 * model.num_parameters()
    assert_matches(answer, round_weights(model), prompt(30))


def test_an_adapter_keeps_its_precision_over_rounded_weights(llama, tmp_path):
    model = round_weights(make_adapter(llama.folder, tmp_path))
    with serving(llama.folder, quantization="int8", adapters={"own": str(tmp_path)}) as served:
        assert_matches(served.ask(prompt(30), adapter="own"), model, prompt(30))


def test_the_forecast_refuses_what_a_load_would(llama, tmp_path):
    spec = spec_for(llama.folder, quantization="int8")
    assert forecast(spec, "cpu").paths == {"model": "numba"}
    with pytest.raises(StartupError, match="quantization is for a CPU, not cuda:0"):
        forecast(spec, "cuda:0")
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    with pytest.raises(StartupError, match="quantization cannot be honoured"):
        forecast(spec_for(tmp_path, quantization="int8"), "cpu")


def test_the_flag_and_the_library_name_the_choices():
    assert chat_settings({"quantization": "INT8"}) == {"quantization": "int8"}
    with pytest.raises(StartupError, match="--quantization takes one of int8, not 'awq'"):
        chat_settings({"quantization": "awq"})
    with pytest.raises(StartupError, match=r"no quantization 'awq'\. Choose from int8"):
        ChatModel("any", quantization="awq")
