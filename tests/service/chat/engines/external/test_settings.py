"""What vLLM and LMDeploy are told, and what is refused before either is imported."""

import asyncio
import json
import os
import re
import sys
import sysconfig
from dataclasses import dataclass

import pytest
from huggingface_hub.utils import filter_repo_objects

from antiphon.chat.engines.external.model_info import ExternalModelInfo
from antiphon.chat.engines.external.startup_checks import configure, prepare_environment
from antiphon.chat.engines.interface import Sampling, open_engine
from antiphon.chat.engines.lmdeploy import settings as lmdeploy
from antiphon.chat.engines.lmdeploy import startup
from antiphon.chat.engines.vllm import settings as vllm
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError

GIB = 1 << 30
CARD = lmdeploy.RankMemory(total=80 * GIB, free=78 * GIB, weights=14 * GIB)
TURBOMIND = {"backend": "turbomind"}


@pytest.fixture
def read(tmp_path):
    """A spec with these fields, and its model: a Llama of 61 layers, with changes to its config."""

    def read(config=(), **fields):
        base = {"model_type": "llama", "num_hidden_layers": 61, "max_position_embeddings": 4096}
        (tmp_path / "config.json").write_text(json.dumps(base | {"rope_theta": 5e5} | dict(config)))
        spec = ChatSpec(model=str(tmp_path), **{"engine": "vllm", **fields})
        return spec, ExternalModelInfo.read(spec)

    return read


@pytest.mark.parametrize("engine", ["vllm", "lmdeploy"])
def test_a_missing_package_is_reported_with_the_commands_that_install_it(engine, monkeypatch):
    monkeypatch.setitem(sys.modules, engine, None)
    with pytest.raises(StartupError) as refusal:
        asyncio.run(open_engine(ChatSpec(engine=engine)))
    for advice in (sys.executable, f"scripts/engine-env {engine}", f"pip install '.[{engine}]'"):
        assert advice in refusal.value.message


@pytest.mark.parametrize(
    ("engine", "fields", "message"),
    [
        ("vllm", {"logn_attn": True}, "no logn_attn"),
        ("vllm", {"engine_args": {"tensor_parallel_size": 2}}, "tensor_parallel_size .* set tp"),
        ("vllm", {"gpu_memory_fraction": 80}, "gpu_memory_fraction must be"),
        ("lmdeploy", {"pp": 2}, "no pipeline parallelism"),
        ("vllm", {"quantization": "int8"}, "quantization is for the hf engine"),
        ("lmdeploy", {"quantization": "int8"}, "quantization is for the hf engine"),
        ("lmdeploy", {"logn_attn": True}, "not apply logn_attn"),
        ("lmdeploy", {"engine_args": TURBOMIND | {"use_logn_attn": True}}, "not apply logn_attn"),
        ("lmdeploy", {"dtype": "float32"}, "no dtype"),
        ("lmdeploy", {"max_batch_size": 0}, "max_batch_size must be"),
        (
            "lmdeploy",
            {"engine_args": TURBOMIND, "adapter": "x"},
            "TurboMind cannot serve an adapter",
        ),
        ("lmdeploy", {"engine_args": {"backend": "tm"}}, "backend must be"),
        ("lmdeploy", {"engine_args": {"session_len": 9}}, "session_len .* set context_length"),
    ],
)
def test_a_setting_that_the_engine_cannot_honour_is_refused_by_name(engine, fields, message):
    with pytest.raises(StartupError, match=message):
        asyncio.run(open_engine(ChatSpec(engine=engine, **fields)))


def test_an_unknown_engine_argument_is_refused_with_the_nearest():
    @dataclass
    class Arguments:
        enforce_eager: bool = False

    assert configure(Arguments, {"enforce_eager": True}).enforce_eager
    with pytest.raises(StartupError, match=r"engine_args\.enforce-eager .* mean `enforce_eager`"):
        configure(Arguments, {"enforce-eager": True})


def test_vllm_takes_its_layout_and_devices_from_the_mapping(read):
    spec, model = read({"model_type": "mixtral", "num_local_experts": 8}, tp=2, pp=8)
    devices = [f"cuda:{index}" for index in range(19, 3, -1)]
    arguments = vllm.engine_arguments(spec, model, devices)
    assert (arguments["tensor_parallel_size"], arguments["pipeline_parallel_size"]) == (2, 8)
    assert arguments["device_ids"] == list(range(19, 3, -1))
    assert arguments["enable_expert_parallel"]
    assert vllm.rank_variables(spec, model, devices) == {
        "VLLM_PP_LAYER_PARTITION": "8,8,8,8,8,7,7,7"
    }


def test_more_stages_than_layers_are_refused(read):
    spec, model = read({"num_hidden_layers": 2}, pp=3)
    with pytest.raises(StartupError, match="2 layers cannot fill 3"):
        vllm.rank_variables(spec, model, ["cpu"] * 3)


def test_eager_vllm_refuses_stages_on_a_cpu_alone(read):
    eager = read(pp=2, engine_args={"enforce_eager": True})
    assert vllm.engine_arguments(*eager, ["cuda:0", "cuda:1"])["enforce_eager"]
    with pytest.raises(StartupError, match="pp with adapters or enforce_eager"):
        vllm.engine_arguments(*eager, ["cpu", "cpu"])


def test_vllm_leaves_room_on_the_card_unless_told_otherwise(read):
    assert vllm.engine_arguments(*read(), ["cuda:0"])["gpu_memory_utilization"] == 0.8
    halved = read(gpu_memory_fraction=0.5)
    assert vllm.engine_arguments(*halved, ["cuda:0"])["gpu_memory_utilization"] == 0.5
    with pytest.raises(StartupError, match="gpu_memory_fraction has no meaning on a CPU"):
        vllm.engine_arguments(*halved, ["cpu"])


@pytest.mark.parametrize(
    ("fields", "cache_gib"),
    [
        ({}, 50),
        ({"gpu_memory_fraction": 0.25}, 6),
        ({"kv_cache_bytes": 2 * GIB}, 2),
        ({"gpu_reserve_bytes": 30 * GIB}, 34),
    ],
)
def test_lmdeploy_gets_the_share_of_free_memory_that_gives_the_cache_asked_for(fields, cache_gib):
    share = lmdeploy.cache_share(ChatSpec(**fields), CARD)
    assert share * (CARD.free - CARD.weights) == pytest.approx(cache_gib * GIB)


@pytest.mark.parametrize(
    ("fields", "memory", "message"),
    [
        ({"gpu_memory_fraction": 0.1}, CARD, "14.0 GiB .* 8.0 GiB are within gpu_memory_fraction"),
        ({}, CARD._replace(free=9 * GIB), "14.0 GiB .* 9.0 GiB are free"),
        ({"kv_cache_bytes": 70 * GIB}, CARD, "kv_cache_bytes asks for 70.0 GiB, but 64.0 GiB"),
    ],
)
def test_a_model_that_cannot_fit_is_refused_with_the_sizes(fields, memory, message):
    with pytest.raises(StartupError, match=message):
        lmdeploy.cache_share(ChatSpec(**fields), memory)


@pytest.mark.parametrize("engine_args", [{}, TURBOMIND])
@pytest.mark.parametrize(
    ("fields", "kind", "factor"),
    [({"rope_scaling_factor": 4}, "linear", 4), ({"dynamic_ntk": True}, "dynamic", 2)],
)
def test_lmdeploy_gets_rope_scaling_through_the_config(read, engine_args, fields, kind, factor):
    config = lmdeploy.engine_config(*read(engine_args=engine_args, **fields), CARD, {})
    rope = {"rope_type": kind, "factor": factor, "rope_theta": 5e5}
    assert config["hf_overrides"] == {"rope_parameters": rope}
    assert config["session_len"] == 4096 * factor
    assert "backend" not in config


def test_a_models_own_dynamic_ntk_lets_the_context_grow(read):
    own = {"rope_scaling": {"type": "dynamic", "factor": 3.0}}
    assert "hf_overrides" not in vllm.engine_arguments(*read(own), ["cuda:0"])
    overrides = vllm.engine_arguments(*read(own, context_length=9000), ["cuda:0"])["hf_overrides"]
    assert overrides["max_position_embeddings"] == 9000
    assert overrides["rope_parameters"]["max_trained_positions"] == 4096
    assert overrides["rope_parameters"]["factor"] == 3


@pytest.mark.parametrize(
    ("config", "fields", "message"),
    [
        (
            {"rope_scaling": {"rope_type": "linear", "factor": 2.0}},
            {"dynamic_ntk": True},
            "dynamic_ntk: .* has linear scaling already",
        ),
        (
            {"model_type": "gpt2", "rope_theta": None},
            {"rope_scaling_factor": 2},
            "rope_scaling_factor: .* no plain RoPE",
        ),
        ({}, {"context_length": 5000}, "5000 is past the 4096"),
    ],
)
def test_a_context_that_the_model_cannot_reach_is_refused(read, config, fields, message):
    with pytest.raises(StartupError, match=message):
        read(config, **fields)


def test_yarn_in_the_config_or_in_an_override_extends_the_context(read):
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 4096}
    assert read({"rope_scaling": yarn})[1].context_length == 16384
    overrides = {"hf_overrides": {"rope_parameters": yarn}}
    assert read(engine_args=overrides, context_length=16384)[1].context_length == 16384


def test_the_users_config_overrides_join_ours_but_cannot_undo_them(read):
    def overrides(theirs):
        scaled = read(rope_scaling_factor=2, engine_args={"hf_overrides": theirs})
        return vllm.engine_arguments(*scaled, ["cuda:0"])["hf_overrides"]

    assert overrides({"sliding_window": 64}).keys() == {"sliding_window", "rope_parameters"}
    with pytest.raises(StartupError, match=re.escape("hf_overrides sets rope_parameters")):
        overrides({"rope_parameters": {}})


def test_turbomind_keeps_the_repetition_penalty_when_greedy():
    config = lmdeploy.generation_config(Sampling(8, repetition_penalty=1.2), "turbomind")
    assert (config["do_sample"], config["top_k"], config["repetition_penalty"]) == (True, 1, 1.2)


def test_an_engine_finds_its_own_programs_and_vllm_compiles_no_sampler(monkeypatch):
    monkeypatch.setattr(os, "environ", {"PATH": "/usr/bin"})
    prepare_environment("json", vllm.VARIABLES)
    assert os.get_exec_path() == [sysconfig.get_path("scripts"), "/usr/bin"]
    assert os.environ["VLLM_USE_FLASHINFER_SAMPLER"] == "0"


@pytest.mark.parametrize(
    ("generation", "has_nvcc", "config", "engine_args", "attention"),
    [
        (10, False, {}, {}, "TRITON_ATTN"),
        (10, False, {"kv_lora_rank": 512}, {}, "TRITON_MLA"),
        (10, False, {}, {"attention_backend": "FLASH_ATTN"}, "FLASH_ATTN"),
        (8, False, {}, {"kv_cache_dtype": "fp8"}, "TRITON_ATTN"),
        (9, False, {}, {}, None),
        (10, True, {}, {}, None),
    ],
)
def test_without_nvcc_vllm_gets_kernels_that_need_none(
    read, generation, has_nvcc, config, engine_args, attention
):
    given = (
        *read(config, engine_args=engine_args),
        ["cuda:0"],
        vllm.Cards(generation, 1, has_nvcc),
    )
    arguments = vllm.engine_arguments(*given)
    assert arguments.get("attention_backend") == attention
    assert ("gdn_prefill_backend" in arguments) != has_nvcc
    assert ("VLLM_USE_DEEP_GEMM" in vllm.rank_variables(*given)) != has_nvcc


@pytest.mark.parametrize(
    ("fields", "free", "demanded"),
    [
        ({"kv_cache_bytes": GIB}, 0.3, 0.01),
        ({}, 0.5, 0.45),
        ({"gpu_reserve_bytes": 16 * GIB}, 0.5, 0.3),
        ({"gpu_memory_fraction": 0.7}, 0.5, 0.7),
    ],
)
def test_vllm_starts_on_a_card_that_others_use(read, fields, free, demanded):
    cards = vllm.Cards(free_share=free, total_bytes=80 * GIB)
    arguments = vllm.engine_arguments(*read(**fields), ["cuda:0"], cards)
    assert arguments["gpu_memory_utilization"] == pytest.approx(demanded)


def test_lmdeploy_downloads_and_counts_only_the_shards_in_the_index(tmp_path, monkeypatch):
    shards = {"a": "model-1.safetensors", "b": "model-2.safetensors", "c": "model-2.safetensors"}
    files = dict.fromkeys(
        [*shards.values(), "consolidated.safetensors", "pytorch_model.bin"], "xxx"
    )
    files["model.safetensors.index.json"] = json.dumps({"weight_map": shards})

    def download(source, allow_patterns):
        for name in filter_repo_objects(files, allow_patterns=allow_patterns):
            (tmp_path / name).write_text(files[name])
        return tmp_path

    monkeypatch.setattr(startup, "snapshot_download", download)
    assert startup._fetch("some/model") == (tmp_path, 6)
    assert len(list(tmp_path.iterdir())) == 3
    assert startup._fetch(str(download("some/model", ["*"]))) == (tmp_path, 6)


def test_turbomind_spends_its_32_bans_on_the_tokens_that_a_model_writes():
    tokens = {id_: f"<|reserved_special_token_{id_}|>" for id_ in range(256)}
    tokens |= {100: "<|start_header_id|>", 200: "<|python_tag|>"}
    banned = lmdeploy.banned_ids(tokens, frozenset({250}), "turbomind")
    assert (banned[:3], len(banned)) == ([250, 100, 200], 32)
    assert len(lmdeploy.banned_ids(tokens, frozenset(), "pytorch")) == 256
