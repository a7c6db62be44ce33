"""Antiphon's settings in vLLM's terms. Plain values only, so vLLM need not be installed."""

import os
from typing import TYPE_CHECKING, Any, NamedTuple

from antiphon.chat.engines.external.startup_checks import (
    GPU_MEMORY_FRACTION,
    LOOPBACK,
    check_spec,
    with_engine_args,
)
from antiphon.chat.engines.interface import Sampling
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError
from antiphon.system.resources import usable_cores

if TYPE_CHECKING:
    from antiphon.chat.engines.external.model_info import ExternalModelInfo

VARIABLES = LOOPBACK | {
    "VLLM_HOST_IP": "127.0.0.1",  # or it aims a socket at a public address to learn its own
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # a fork would inherit the link to the gateway
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",  # or every replica pins itself to the same cores
    "VLLM_USE_FLASHINFER_SAMPLER": "0",  # which is compiled at start-up, and so needs nvcc
}
MAXIMUMS = {"temperature": 2.0, "logit_bias": 1024}

_CPU_CACHE_BYTES = 2 << 30
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # the sizes that its kernels take
_LORAS_IN_A_BATCH = 8
_FIT_TO_CACHE = -1
_OF_FREE_MEMORY = 0.9  # the rest is for its CUDA context, which comes before its own look
_NO_DEMAND = 0.01
_RESERVED = {
    "model": "model",
    "dtype": "dtype",
    "trust_remote_code": "trust_remote_code",
    "tensor_parallel_size": "tp",
    "pipeline_parallel_size": "pp",
    "data_parallel_size": "devices",
    "device_ids": "devices",
    "max_model_len": "context_length",
    "max_num_seqs": "max_batch_size",
    "kv_cache_memory_bytes": "kv_cache_bytes",
    "gpu_memory_utilization": "gpu_memory_fraction",
    "enable_lora": "adapters",
}


class Cards(NamedTuple):
    """What the replica's GPUs have, before it loads."""

    generation: int = 8  # the compute capability's first number
    free_share: float = 1.0  # of the memory of the fullest
    has_nvcc: bool = True  # or FlashInfer's kernels, ready made
    total_bytes: int = 0  # of the smallest, if that is known


_ANY_CARDS = Cards()


def refuse_unsupported(spec: ChatSpec) -> None:
    if spec.adapter_dir:
        check_spec(
            spec, dict.fromkeys(("max_cpu_loras", "max_lora_rank"), "max_loras and max_lora_rank")
        )
    if spec.logn_attn:
        raise StartupError('vLLM has no logn_attn: leave it out, or use engine = "hf"')
    check_spec(spec, _RESERVED)


def engine_arguments(
    spec: ChatSpec, model: "ExternalModelInfo", devices: list[str], cards: Cards = _ANY_CARDS
) -> dict[str, Any]:
    """The fields of `AsyncEngineArgs`. `devices` has one entry for each rank."""
    mapping = spec.mapping()
    settings: dict[str, Any] = {
        "model": model.source,
        "dtype": spec.dtype,
        "trust_remote_code": spec.trust_remote_code,
        # Mistral's repositories hold a second tokenizer, config and checkpoint, which it prefers.
        **dict.fromkeys(("tokenizer_mode", "config_format", "load_format"), "hf"),
        "tensor_parallel_size": mapping.tp_size,
        "pipeline_parallel_size": mapping.pp_size,
        "max_model_len": spec.context_length or _FIT_TO_CACHE,
        "max_num_seqs": spec.max_batch_size,
        "kv_cache_memory_bytes": spec.kv_cache_bytes,
        "generation_config": "vllm",  # chat has applied the model's own defaults already
        "logprobs_mode": "raw_logprobs",
        "disable_log_stats": True,
        "worker_extension_cls": "antiphon.chat.engines.vllm.worker_extension.WorkerExtension",
        # llguidance, as on hf, so that both take the same schemas.
        "structured_outputs_config": {"backend": "guidance", "disable_any_whitespace": True},
    }
    if model.image_token is not None:
        # That cache takes a rendered image for delivered, though its prompt may yet be refused.
        settings["mm_processor_cache_gb"] = 0
    if devices[0] == "cpu":
        _refuse_on_cpu(spec)
        settings["kv_cache_memory_bytes"] = spec.kv_cache_bytes or _CPU_CACHE_BYTES
    else:
        settings["device_ids"] = [int(device.removeprefix("cuda:")) for device in devices]
        settings["gpu_memory_utilization"] = _memory_share(spec, cards)
        if not cards.has_nvcc:
            settings |= _triton_kernels(spec, model, cards)
        # Its CPU kernel crashes on whole experts, so there each expert is split by columns.
        settings["enable_expert_parallel"] = mapping.has_tp() and model.has_experts
    if model.adapters or spec.adapter_dir:
        settings |= _lora_arguments(spec, model)
    if model.rope_parameters:
        settings["hf_overrides"] = _rope_overrides(model)
    return with_engine_args(settings, spec.engine_args)


def _memory_share(spec: ChatSpec, cards: Cards) -> float:
    """vLLM demands that this much of each card be free, even if it will never take it."""
    if spec.gpu_memory_fraction:
        return spec.gpu_memory_fraction
    if spec.kv_cache_bytes:
        return _NO_DEMAND
    share = min(GPU_MEMORY_FRACTION, _OF_FREE_MEMORY * cards.free_share)
    if spec.gpu_reserve_bytes and cards.total_bytes:
        share = min(share, cards.free_share - spec.gpu_reserve_bytes / cards.total_bytes)
    return max(_NO_DEMAND, share)


def _triton_kernels(spec: ChatSpec, model: "ExternalModelInfo", cards: Cards) -> dict[str, Any]:
    """For where vLLM would choose FlashInfer without asking whether that can compile."""
    kernels = {"gdn_prefill_backend": "triton"}  # of Qwen3.5's linear attention
    fp8_cache = str(spec.engine_args.get("kv_cache_dtype")).startswith("fp8")
    prefers_flashinfer = cards.generation == 10 or (fp8_cache and cards.generation != 9)
    if prefers_flashinfer and "attention_config" not in spec.engine_args:
        kernels["attention_backend"] = "TRITON_MLA" if model.has_latent_attention else "TRITON_ATTN"
    return kernels


def _refuse_on_cpu(spec: ChatSpec) -> None:
    if spec.gpu_memory_fraction is not None:
        raise StartupError("gpu_memory_fraction has no meaning on a CPU: set kv_cache_bytes")
    # Either skips the warm-up, which alone allocates the buffers between stages.
    adapted = spec.adapter or spec.adapters or spec.adapter_dir
    if spec.pp > 1 and (adapted or spec.engine_args.get("enforce_eager")):
        raise StartupError("on a CPU, vLLM cannot combine pp with adapters or enforce_eager")


def _lora_arguments(spec: ChatSpec, model: "ExternalModelInfo") -> dict[str, Any]:
    """Its own cache holds every adapter, so it never reads one's files a second time."""
    count = len(model.adapters) + spec.adapter_slots
    ranks = [adapter.rank for adapter in model.adapters.values()]
    rank = max([*ranks, spec.max_lora_rank if spec.adapter_dir else 0])
    if rank > _LORA_RANKS[-1]:
        raise StartupError(f"vLLM takes adapters up to rank {_LORA_RANKS[-1]}, not {rank}")
    return {
        "enable_lora": True,
        "max_lora_rank": next(size for size in _LORA_RANKS if size >= rank),
        "max_loras": min(count, _LORAS_IN_A_BATCH),
        "max_cpu_loras": count,
    }


def _rope_overrides(model: "ExternalModelInfo") -> dict[str, Any]:
    rope = model.rope_parameters or {}
    if rope["rope_type"] != "dynamic":
        return {"rope_parameters": rope}
    # vLLM computes one base, for `max_position_embeddings`, and a table that ends there. With the
    # factor alone it would scale nothing, and read past the table in a long context.
    return {
        "rope_parameters": rope | {"max_trained_positions": model.trained_length},
        "max_position_embeddings": max(model.context_length, model.trained_length),
    }


def rank_variables(
    spec: ChatSpec, model: "ExternalModelInfo", devices: list[str], cards: Cards = _ANY_CARDS
) -> dict[str, str]:
    """What vLLM's ranks take from their environment alone."""
    compiled = () if cards.has_nvcc else ("VLLM_ALLREDUCE_USE_FLASHINFER", "VLLM_USE_DEEP_GEMM")
    variables = {name: "0" for name in compiled if name not in os.environ}
    mapping = spec.mapping()
    if mapping.has_pp():  # its own split leaves the remainder on other stages than ours
        try:
            stages = [spec.mapping(rank).pp_layers(model.layers) for rank in mapping.pp_group]
        except ValueError as error:
            raise StartupError(str(error)) from error
        variables["VLLM_PP_LAYER_PARTITION"] = ",".join(str(len(stage)) for stage in stages)
    if spec.threads:
        variables["OMP_NUM_THREADS"] = str(spec.threads)
    elif devices[0] == "cpu" and "OMP_NUM_THREADS" not in os.environ:
        variables["OMP_NUM_THREADS"] = str(max(1, usable_cores() // len(devices)))
    return variables


def sampling_arguments(sampling: Sampling) -> dict[str, Any]:
    """The fields of `SamplingParams`."""
    return {
        "max_tokens": sampling.max_tokens,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "top_k": sampling.top_k,
        "repetition_penalty": sampling.repetition_penalty,
        "presence_penalty": sampling.presence_penalty,
        "frequency_penalty": sampling.frequency_penalty,
        "logit_bias": dict(sampling.logit_bias) or None,
        "seed": sampling.seed,
        "logprobs": sampling.logprobs,
        "prompt_logprobs": sampling.prompt_logprobs,
        "min_p": sampling.min_p,
        "min_tokens": sampling.min_tokens,
        "stop_token_ids": sorted(sampling.stop_ids),
        "ignore_eos": True,  # an EOS that should end the answer is among the stop ids
        "detokenize": False,
    }
