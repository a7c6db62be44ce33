"""Antiphon's settings in LMDeploy's terms. Plain values only, so LMDeploy need not be installed."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from antiphon.chat.engines.external.startup_checks import (
    GPU_MEMORY_FRACTION,
    LOOPBACK,
    check_spec,
    with_engine_args,
)
from antiphon.chat.engines.interface import Sampling
from antiphon.chat.engines.sizes import cache_beside_reserve
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError

if TYPE_CHECKING:
    from antiphon.chat.engines.external.model_info import ExternalModelInfo

# With tp, the PyTorch engine starts Ray, which would report usage and listen on every interface.
VARIABLES = LOOPBACK | {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps it to the loopback
    "TM_LOG_LEVEL": "WARNING",
}
UNSUPPORTED: dict[str, frozenset[str]] = {
    "pytorch": frozenset(),
    # It takes no logits processor, and its logprobs are those left after temperature and top-k.
    "turbomind": frozenset(
        {"presence_penalty", "frequency_penalty", "logit_bias", "logprobs", "prompt_logprobs"}
    ),
}
MAXIMUMS: dict[str, dict[str, float]] = {
    "pytorch": {"temperature": 2.0},
    "turbomind": {"temperature": 2.0, "top_k": 1024},
}

_LOWEST_TEMPERATURE = 0.01  # as in vLLM: below it, 16-bit logits overflow
_LARGEST_CACHE_SHARE = 0.95
_MOST_TURBOMIND_BANS = 32
# Given ids, LMDeploy only repeats an image's token. Other families need markers around those.
_IMAGE_MODEL_TYPES = (
    "llava",
    "llava_next",
    "qwen2_vl",
    "qwen2_5_vl",
    "qwen3_vl",
    "qwen3_vl_moe",
    "qwen3_5",
    "qwen3_5_moe",
)
_RESERVED = {
    "dtype": "dtype",
    "tp": "tp",
    "dp": "devices",
    "devices": "devices",
    "session_len": "context_length",
    "max_batch_size": "max_batch_size",
    "cache_max_entry_count": "kv_cache_bytes or gpu_memory_fraction",
    "adapters": "adapters",
    "rope_scaling_factor": "rope_scaling_factor",
    "enable_mp_engine": "python",
}


class RankMemory(NamedTuple):
    """Bytes on one rank's card, before it loads."""

    total: int
    free: int
    weights: int


def backend_name(spec: ChatSpec) -> str:
    name = str(spec.engine_args.get("backend", "pytorch")).lower()
    if name not in UNSUPPORTED:
        raise StartupError(f'engine_args.backend must be "pytorch" or "turbomind", not {name!r}')
    return name


def refuse_unsupported(spec: ChatSpec) -> None:
    if spec.mapping().has_pp():
        raise StartupError(
            f"LMDeploy has no pipeline parallelism, so pp must be 1, not {spec.pp}: "
            'raise tp instead, or use engine = "hf" or "vllm"'
        )
    # TurboMind's config has a field for it, but nothing reads that.
    if spec.logn_attn or "use_logn_attn" in spec.engine_args:
        raise StartupError('LMDeploy does not apply logn_attn: leave it out, or use engine = "hf"')
    if spec.adapter_dir:
        raise StartupError(
            "LMDeploy takes adapters only as it starts, so it cannot have an adapter_dir: "
            'name them under `adapters`, or use engine = "hf" or "vllm"'
        )
    if spec.dtype == "float32":
        raise StartupError('LMDeploy has no dtype "float32": use "bfloat16", "float16" or "auto"')
    if backend_name(spec) == "turbomind" and (spec.adapter or spec.adapters):
        raise StartupError(
            "TurboMind cannot serve an adapter: merge it into the model, "
            'or set engine_args.backend = "pytorch"'
        )
    check_spec(spec, _RESERVED)


def image_token(spec: ChatSpec, model: "ExternalModelInfo") -> int | None:
    """None if LMDeploy cannot be given images for this model."""
    text_only = backend_name(spec) == "turbomind" or spec.engine_args.get("language_model_only")
    return None if text_only or model.kind not in _IMAGE_MODEL_TYPES else model.image_token


def engine_config(
    spec: ChatSpec, model: "ExternalModelInfo", memory: RankMemory, adapters: dict[str, str]
) -> dict[str, Any]:
    """The fields of `PytorchEngineConfig` or `TurbomindEngineConfig`."""
    tp = spec.mapping().tp_size
    settings: dict[str, Any] = {
        "dtype": spec.dtype,
        "tp": tp,
        "session_len": model.context_length,
        "max_batch_size": spec.max_batch_size,
        "cache_max_entry_count": cache_share(spec, memory),
        "enable_prefix_caching": True,
    }
    if backend_name(spec) == "pytorch":
        settings |= {
            "adapters": adapters or None,
            "logprobs_mode": "raw_logprobs",
            "enable_metrics": False,
        }
    else:  # which counts cached tokens only among its metrics
        settings |= {"devices": list(range(tp)), "enable_metrics": True}
    if model.rope_parameters:  # `rope_scaling_factor` in TurboMind's config is never read
        settings["hf_overrides"] = {"rope_parameters": model.rope_parameters}
    engine_args = {key: value for key, value in spec.engine_args.items() if key != "backend"}
    return with_engine_args(settings, engine_args)


def cache_share(spec: ChatSpec, memory: RankMemory) -> float:
    """LMDeploy sizes its cache as a share of what is free once the weights are loaded."""
    fraction = spec.gpu_memory_fraction or GPU_MEMORY_FRACTION
    left = memory.free - memory.weights
    wanted = spec.kv_cache_bytes or int(memory.total * fraction) - memory.weights
    if left <= 0 or wanted <= 0:
        room = "are free" if left <= 0 else f"are within gpu_memory_fraction = {fraction}"
        size = memory.free if left <= 0 else memory.total * fraction
        raise StartupError(
            f"{spec.model} takes {_gib(memory.weights)} of each GPU before any cache, "
            f"and only {_gib(size)} {room}: raise tp, or use a smaller or quantised model"
        )
    if spec.kv_cache_bytes and wanted > left:
        raise StartupError(
            f"kv_cache_bytes asks for {_gib(wanted)}, but {_gib(left)} are free beside the weights"
        )
    if spec.gpu_reserve_bytes and not (spec.kv_cache_bytes or spec.gpu_memory_fraction):
        wanted = min(wanted, cache_beside_reserve(left, spec.gpu_reserve_bytes))
    return min(wanted / left, _LARGEST_CACHE_SHARE)


def _gib(size: float) -> str:
    return f"{size / 2**30:.1f} GiB"


def generation_config(sampling: Sampling, backend: str) -> dict[str, Any]:
    """The fields of `GenerationConfig`, but for the stop ids and the PyTorch engine's penalties."""
    greedy = sampling.temperature == 0
    return {
        "max_new_tokens": sampling.max_tokens,
        "do_sample": True,  # or it drops the repetition penalty; the best of one is greedy too
        "temperature": 1.0 if greedy else max(sampling.temperature, _LOWEST_TEMPERATURE),
        "top_k": 1 if greedy else sampling.top_k,
        "top_p": sampling.top_p,
        "min_p": sampling.min_p,
        "min_new_tokens": sampling.min_tokens,
        "include_stop_str_in_output": True,  # for the stop id's logprob
        "random_seed": sampling.seed,
        "repetition_penalty": sampling.repetition_penalty if backend == "turbomind" else 1.0,
        "logprobs": None if sampling.logprobs is None else max(sampling.logprobs, 1),  # 0 is off
    }


def banned_ids(tokens: Mapping[int, str], stop_ids: frozenset[int], backend: str) -> list[int]:
    """As many of `tokens` as the engine can ban.

    First come those that would end the answer, and last the numbered spares that no model is
    trained to write, such as Llama 3's <|reserved_special_token_7|>.
    """
    ranked = sorted(
        tokens, key=lambda id_: (id_ not in stop_ids, any(map(str.isdigit, tokens[id_])))
    )
    return ranked[: _MOST_TURBOMIND_BANS if backend == "turbomind" else None]
