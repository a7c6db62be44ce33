"""Adapters that join a running engine, and prompts that are scored under them."""

import asyncio

import pytest

from antiphon.errors import StartupError
from tests.service.chat.engines.hf.driving import (
    load_adapter,
    request,
    serving,
    swap_adapters_beside,
)
from tests.service.chat.engines.hf.models import (
    assert_matches,
    assert_scored,
    edit_weights,
    make_adapter,
    make_model,
    prompt,
)
from tests.service.chat.engines.hf.ranks import running, specs_for

IDS = prompt(70)
FAMILIES = {"llama": {"num_hidden_layers": 3}, "qwen2_moe": {}, "gemma": {"head_dim": 8}}
slow = pytest.mark.slow


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize(
    ("family", "tp", "pp", "has_fixed"),
    [
        ("llama", 1, 1, True),
        ("qwen2_moe", 1, 1, False),
        ("gemma", 1, 1, True),  # through generate()
        ("gemma", 1, 1, False),
        pytest.param("llama", 2, 2, True, marks=slow),
        ("llama", 2, 1, False),
        pytest.param("llama", 1, 3, False, marks=slow),
        pytest.param("qwen2_moe", 2, 1, True, marks=slow),
    ],
)
def test_a_slot_gives_peft_s_tokens_and_others_go_on(tmp_path, family, tp, pp, has_fixed):
    base = make_model(tmp_path, family, **FAMILIES[family])
    wide = ["q_proj", "k_proj", "v_proj", "o_proj"]
    wide += ["gate_proj", "up_proj", "down_proj", "lm_head"] if family == "llama" else []
    folders = [tmp_path / name for name in ("wide", "narrow", "fixed")]
    *models, fixed = (
        make_adapter(tmp_path, folders[0], 1, r=8, target_modules=wide),
        make_adapter(tmp_path, folders[1], 2, r=2, target_modules=["v_proj"], use_rslora=True),
        make_adapter(tmp_path, folders[2], 3, target_modules=["q_proj"]),
    )
    settings = {"adapter_dir": str(tmp_path), "max_loras": 1, "max_lora_rank": 8}
    settings["adapters"] = {"fixed": str(folders[2])} if has_fixed else {}
    others = [request(IDS, 40), request(IDS, 40, adapter="fixed" if has_fixed else None)]
    arguments = others, folders[:2], IDS
    if tp * pp == 1:
        with serving(tmp_path, **settings) as served:
            beside, answers = asyncio.run(swap_adapters_beside(served.engine, *arguments))
            assert_matches(served.ask(IDS), base, IDS)
    else:
        with running(specs_for(tmp_path, tp, pp, **settings)) as ranks:
            beside, answers = ranks.call(swap_adapters_beside, *arguments)
            assert ranks.close() == [0] * (tp * pp)
    assert_matches(beside[0], base, IDS)
    assert_matches(beside[1], fixed if has_fixed else base, IDS)
    for answer, model in zip(answers, models, strict=True):
        assert_matches(answer, model, IDS, tolerance=1e-3)
        assert_scored(answer, model, IDS, tolerance=1e-3)


@pytest.mark.parametrize("family", ["llama", "gemma"])
def test_an_adapter_for_another_model_leaves_the_slot_free(tmp_path, family):
    base = make_model(tmp_path, family, **FAMILIES[family])
    changes = {
        "another model": lambda t: {k: t[k][:, :-1] if "lora_A" in k else t[k] for k in t},
        "match no module": lambda t: {k.replace("layers.1", "layers.7"): t[k] for k in t},
    }
    with serving(tmp_path, adapter_dir=str(tmp_path), max_loras=1) as served:
        for cause, change in changes.items():
            make_adapter(tmp_path, tmp_path / "lora")
            edit_weights(tmp_path / "lora" / "adapter_model.safetensors", change)
            with pytest.raises(StartupError, match=cause):
                asyncio.run(load_adapter(served.engine, "a", tmp_path / "lora"))
            assert_matches(served.ask(IDS), base, IDS)
        good = make_adapter(tmp_path, tmp_path / "lora")
        asyncio.run(load_adapter(served.engine, "a", tmp_path / "lora"))
        assert_matches(served.ask(IDS, adapter="a"), good, IDS)
