"""What both external engines do beyond the contract suite. Runs under an engine's own Python."""

import json

import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM

from antiphon.errors import InvalidRequest
from tests.service.chat.engines.test_contract import ENGINE, random_prompt, serving
from tests.service.chat.models import CONTEXT, VOCAB, generate, load_reference

pytestmark = pytest.mark.engines


def with_rope(folder, **rope):
    config = AutoConfig.from_pretrained(folder)
    config.rope_parameters |= rope
    model = AutoModelForCausalLM.from_pretrained(folder, config=config).eval()
    model.generation_config.eos_token_id = None
    return model


def save_uneven_lora(folder, model):
    """Write an rsLoRA on three modules, with a rank and an alpha of its own for one of them.

    It is merged into `model` too.
    """
    modules = {  # rank and alpha
        "model.layers.1.self_attn.q_proj": (4, 8),
        "model.layers.1.self_attn.v_proj": (12, 3),
        "model.layers.0.mlp.down_proj": (4, 8),
    }
    random, weights = torch.Generator().manual_seed(0), {}
    for name, (rank, alpha) in modules.items():
        layer = model.get_submodule(name)
        down = torch.randn(rank, layer.in_features, generator=random) * 0.1
        up = torch.randn(layer.out_features, rank, generator=random) * 0.1
        layer.weight.data += alpha / rank**0.5 * up @ down
        weights[f"base_model.model.{name}.lora_A.weight"] = down
        weights[f"base_model.model.{name}.lora_B.weight"] = up
    config = {
        "peft_type": "LORA",
        "r": 4,
        "lora_alpha": 8,
        "use_rslora": True,
        "rank_pattern": {"v_proj": 12},
        "alpha_pattern": {"v_proj": 3},
        "target_modules": r".*(1\.self_attn\.[qv]|0\.mlp\.down)_proj",
    }
    save_file(weights, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps(config))


class TestLinearScalingWithAnAdapter:
    """One engine serves these, since each start takes long."""

    @pytest.fixture(scope="class")
    @staticmethod
    def models(tiny_llama, tmp_path_factory):
        folder = tmp_path_factory.mktemp("lora")
        base, tuned = (with_rope(tiny_llama, rope_type="linear", factor=2.0) for _ in range(2))
        save_uneven_lora(folder, tuned)
        fields = {"rope_scaling_factor": 2.0, "adapters": {"tuned": str(folder)}}
        with serving(model=tiny_llama, **fields) as served:
            yield served, base, tuned

    def test_the_context_doubles_and_answers_as_in_transformers(self, models, tiny_llama):
        served, base, _ = models
        prompt = random_prompt(CONTEXT + 100, seed=1)
        expected = generate(base, prompt, 8)
        assert expected != generate(load_reference(tiny_llama), prompt, 8)
        assert served.engine.capabilities.context_length == 2 * CONTEXT
        assert served.ids(prompt, max_tokens=8) == expected

    def test_rslora_with_patterns_on_some_layers_answers_as_if_merged(self, models):
        served, base, tuned = models
        prompt = random_prompt(30)
        expected = generate(tuned, prompt, 16)
        assert expected != generate(base, prompt, 16)
        assert served.ids(prompt, adapter="tuned", max_tokens=16) == expected

    def test_penalties_hold_while_others_join_and_leave_the_batch(self, models):
        served, base, _ = models
        asked = [
            (random_prompt(9 + 37 * (n % 4), n), 30 - 3 * n, 1.5 - n % 2 / 2) for n in range(9)
        ]
        answers = served.together(
            *(served.ids_async(p, max_tokens=n, repetition_penalty=r) for p, n, r in asked)
        )
        assert answers == [generate(base, p, n, repetition_penalty=r) for p, n, r in asked]

    @pytest.mark.parametrize(
        "settings",
        [
            {"temperature": 1e-5},
            {"temperature": 2.0, "top_p": 1e-9},
            {"temperature": 1.0, "top_k": VOCAB + 1},
            {"temperature": 0.01, "repetition_penalty": 0.01, "frequency_penalty": -2.0},
            {"temperature": 1.0, "logit_bias": dict.fromkeys(range(VOCAB), -100.0), "logprobs": 20},
        ],
    )
    def test_extreme_settings_leave_the_engine_alive(self, models, settings):
        served, _, _ = models
        assert len(served.ids(random_prompt(8), max_tokens=4, **settings)) == 4
        served.engine.check()

    def test_a_temperature_above_2_is_refused_by_name(self, models):
        with pytest.raises(InvalidRequest, match="temperature of at most 2"):
            models[0].ids(random_prompt(8), max_tokens=4, temperature=3.0)


def test_dynamic_ntk_really_changes_the_base_past_the_trained_length(tiny_llama):
    prompt = random_prompt(CONTEXT + 1000)
    if ENGINE == "vllm":  # which takes the base for the whole context at every length
        reference = with_rope(tiny_llama, rope_theta=10_000 * (2 * 2 - 1) ** (64 / 62))
    else:
        reference = with_rope(tiny_llama, rope_type="dynamic", factor=2.0)
    expected = generate(reference, prompt, 8)
    assert expected != generate(load_reference(tiny_llama), prompt, 8)
    with serving(model=tiny_llama, dynamic_ntk=True) as served:
        assert served.engine.capabilities.context_length == 2 * CONTEXT
        assert served.ids(prompt, max_tokens=8) == expected
        assert bool(served.engine.ranks()[0].notes) == (ENGINE == "vllm")
