"""Adapters that vLLM or LMDeploy would load wrongly, and in silence, are refused first."""

import json

import pytest
import torch
from safetensors.torch import save_file

from antiphon.chat.engines.external.model_info import ExternalModelInfo
from antiphon.chat.engines.lmdeploy.adapters import write_plain_adapter
from antiphon.chat.engines.vllm.settings import engine_arguments
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError

UP = "model.layers.0.mlp.up_proj"


@pytest.fixture
def read(tiny_llama, tmp_path):
    def read(module=UP, shape=(256, 128), rank=4, **config):
        weights = {
            f"base_model.model.{module}.lora_A.weight": torch.ones(rank, shape[1]),
            f"base_model.model.{module}.lora_B.weight": torch.ones(shape[0], rank),
        }
        save_file(weights, tmp_path / "adapter_model.safetensors")
        (tmp_path / "adapter_config.json").write_text(json.dumps({"r": rank, **config}))
        spec = ChatSpec(model=tiny_llama, engine="vllm", adapter=str(tmp_path))
        return spec, ExternalModelInfo.read(spec)

    return read


@pytest.mark.parametrize(
    ("adapter", "message"),
    [
        ({"module": "model.layers.2.mlp.up_proj"}, r"match no module .*layers\.2\.mlp\.up_proj"),
        ({"module": f"language_model.{UP}"}, r"match no module .*language_model\.model"),
        ({"shape": (256, 64)}, r"another model: .*up_proj has shape \[256, 64\]"),
        ({"use_dora": True}, "uses use_dora, which the vllm engine cannot serve"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused_with_the_cause(read, adapter, message):
    with pytest.raises(StartupError, match=message):
        read(**adapter)


@pytest.mark.parametrize(("rank", "room"), [(2, 8), (64, 64), (100, 128)])
def test_vllm_makes_room_for_the_largest_rank(read, rank, room):
    assert engine_arguments(*read(rank=rank), ["cuda:0"])["max_lora_rank"] == room


def test_lmdeploy_refuses_an_adapter_on_the_output_layer(read, tmp_path):
    _, model = read(module="lm_head", shape=(320, 128))
    with pytest.raises(StartupError, match="trains lm_head"):
        write_plain_adapter(model.adapters[None], model.modules, tmp_path / "plain")
