import json
import math
import shutil

import pytest
import torch
from safetensors.torch import load_file

from antiphon.errors import InvalidRequest, StartupError
from tests.service.chat.engines.hf.driving import request, serving
from tests.service.chat.engines.hf.models import (
    FAMILIES,
    assert_matches,
    edit_json,
    edit_weights,
    generate,
    load_model,
    make_model,
    prompt,
)

PROMPTS = [prompt(1), prompt(30), prompt(75)]


def assert_serves_like(model, folder, prompts=PROMPTS, **settings):
    with serving(folder, **settings) as served:
        assert served.path == "numba"
        assert bool(served.decoder.fused_layers) == all(not x.moe for x in served.decoder.layers)
        answers = served.together([request(ids) for ids in prompts])
    for answer, ids in zip(answers, prompts, strict=True):
        assert_matches(answer, model, ids)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_answers_as_transformers_does(tmp_path, family):
    assert_serves_like(make_model(tmp_path, family), tmp_path)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_weights_stay_narrow_and_give_the_float32_answer(tmp_path, dtype):
    model = make_model(tmp_path, dtype=dtype, hidden_size=288, intermediate_size=64)
    assert_serves_like(model, tmp_path)
    with serving(tmp_path, dtype="float32") as served:
        assert served.engine.ranks()[0].weight_bytes < 2.2 * model.num_parameters()


def as_internlm2(tensors):
    """Llama's tensors under InternLM2's names, with q, k and v interleaved by KV head."""
    for key in [key for key in tensors if "q_proj" in key]:
        parts = [tensors.pop(key.replace("q_proj", f"{x}_proj")) for x in "qkv"]
        by_kv_head = torch.cat([part.unflatten(0, (3, -1)) for part in parts], 1)
        tensors[key.replace("q_proj", "wqkv")] = by_kv_head.flatten(0, 1)
    names = {
        "embed_tokens": "tok_embeddings",
        "lm_head": "output",
        "self_attn": "attention",
        "o_proj": "wo",
        "mlp.gate_proj": "feed_forward.w1",
        "mlp.down_proj": "feed_forward.w2",
        "mlp.up_proj": "feed_forward.w3",
        "input_layernorm": "attention_norm",
        "post_attention_layernorm": "ffn_norm",
    }
    for old, new in names.items():
        tensors = {key.replace(old, new): tensor for key, tensor in tensors.items()}
    return tensors


@pytest.mark.parametrize(
    ("family", "bias", "config"),
    [
        ("internlm", True, {"bias": True, "rotary": {"base": 500, "type": "origin"}}),
        ("internlm2", False, {"bias": False, "rope_theta": 500}),
        ("internlm2", True, {"bias": True, "rope_theta": 500}),
        ("internlm3", False, {"bias": False, "qkv_bias": False, "rope_theta": 500}),
    ],
)
def test_internlm_answers_as_the_same_weights_do_in_llama(tmp_path, family, bias, config):
    rope = {"rope_type": "default", "rope_theta": 500.0}
    model = make_model(tmp_path, attention_bias=bias, mlp_bias=False, rope_parameters=rope)
    edit_json(
        tmp_path / "config.json", model_type=family, rope_parameters=None, attention_bias=None
    )
    edit_json(tmp_path / "config.json", **config)
    if family == "internlm2":
        edit_weights(tmp_path / "model.safetensors", as_internlm2)
    assert_serves_like(model, tmp_path)


ORIGINAL = {"original_max_position_embeddings": 64}


@pytest.mark.parametrize(
    "scaling",
    [
        {"type": "linear"},
        {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL},
        {"type": "yarn", **ORIGINAL},
        {"type": "yarn", "mscale": 1.0, "mscale_all_dim": 0.5, "truncate": False, **ORIGINAL},
    ],
)
def test_a_checkpoints_own_rope_scaling_is_applied(tmp_path, scaling):
    make_model(tmp_path, head_dim=32)
    config = json.loads((tmp_path / "config.json").read_text())
    del config["rope_parameters"]  # published checkpoints have the older keys
    config |= {"rope_theta": 300.0, "rope_scaling": scaling | {"factor": 4.0}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_serves_like(load_model(tmp_path), tmp_path)


@pytest.mark.parametrize("kind", ["linear", "dynamic"])
def test_rope_settings_extend_the_context_as_transformers_does(tmp_path, kind):
    make_model(tmp_path, max_position_embeddings=100)
    rope = {"rope_type": kind, "factor": 3.0, "rope_theta": 1e4}
    with serving(tmp_path, rope_scaling_factor=3, dynamic_ntk=kind == "dynamic") as served:
        assert served.engine.capabilities.context_length == 300
        # Across the trained length; past it in two chunks; then with a cached prefix on offer.
        for ids in (prompt(280)[:97], prompt(280), prompt(280)[:150]):
            assert_matches(served.ask(ids), load_model(tmp_path, rope_parameters=rope), ids)


def test_logn_attention_scales_queries_only_past_the_trained_length(tmp_path):
    make_model(tmp_path, max_position_embeddings=16)
    model = load_model(
        tmp_path, rope_parameters={"rope_type": "linear", "factor": 8.0, "rope_theta": 1e4}
    )
    ids = prompt(90)
    _, unscaled = generate(model, ids, 1)
    scale = torch.tensor([max(1, math.log(n, 16)) for n in range(1, 91)])[:, None]
    for layer in model.model.layers:
        layer.self_attn.q_proj.register_forward_hook(lambda module, inputs, q: q * scale)
    with serving(tmp_path, rope_scaling_factor=8, logn_attn=True) as served:
        answer = served.ask(ids, 1)
    assert_matches(answer, model, ids)
    assert abs(answer.logprobs[0].chosen - unscaled[0, answer.tokens[0]]) > 0.01


def test_a_prompt_past_the_context_is_refused_with_both_numbers(llama):
    with serving(llama.folder, context_length=40) as served:
        with pytest.raises(InvalidRequest, match=r"41 tokens.* 40"):
            served.ask(prompt(41))
        answer = served.ask(prompt(38), 100)
    assert (len(answer.tokens), answer.reason) == (2, "length")


def test_sharded_and_pytorch_checkpoints_load(llama, tmp_path):
    llama.model.save_pretrained(tmp_path / "shards", max_shard_size="200KB")
    assert len(list((tmp_path / "shards").glob("*.safetensors"))) > 2
    assert_serves_like(llama.model, tmp_path / "shards", PROMPTS[:1])
    (tmp_path / "bin").mkdir()
    config = (llama.folder / "config.json").read_bytes().replace(b"\n", b"\r\n")
    (tmp_path / "bin/config.json").write_bytes(b"\xef\xbb\xbf" + config)
    torch.save(load_file(llama.folder / "model.safetensors"), tmp_path / "bin/pytorch_model.bin")
    assert_serves_like(llama.model, tmp_path / "bin", PROMPTS[:1])


def cut_short(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])


def lose_a_tensor(folder):
    edit_weights(
        folder / "model.safetensors", lambda t: {k: t[k] for k in t if k != "lm_head.weight"}
    )


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (cut_short, "damaged or incomplete"),
        (lose_a_tensor, "lm_head.weight"),
        (lambda f: (f / "model.safetensors").unlink(), "has no weights"),
        (lambda f: (f / "config.json").unlink(), "has no config.json"),
        (lambda f: (f / "config.json").write_text("{"), "config.json cannot be read"),
        (lambda f: edit_json(f / "config.json", hidden_size=90), r"shape \[131, 72\]"),
        (lambda f: edit_json(f / "config.json", hidden_size="wide"), "is not valid"),
        (shutil.rmtree, "is not a folder"),
    ],
)
def test_a_damaged_checkpoint_is_refused_with_the_cause(llama, tmp_path, damage, cause):
    folder = shutil.copytree(llama.folder, tmp_path / "model")
    damage(folder)
    with pytest.raises(StartupError, match=cause), serving(folder):
        pass


@pytest.mark.parametrize(
    "setting",
    [
        {"engine_args": {"enforce_eager": True}},
        {"context_length": 257},
        {"context_length": 200, "kv_cache_bytes": 200_000},
        {"kv_cache_bytes": 10},
        {"kv_cache_bytes": 1 << 50},
        {"max_batch_size": 0},
        {"rope_scaling_factor": 0.5},
        {"gpu_memory_fraction": 80.0},
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused_by_name(llama, setting):
    with pytest.raises(StartupError, match=next(iter(setting))), serving(llama.folder, **setting):
        pass
