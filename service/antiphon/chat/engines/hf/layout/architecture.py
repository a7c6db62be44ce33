"""What a Hugging Face `config.json` says about a decoder. Imports no torch."""

from dataclasses import dataclass
from typing import Any

from antiphon.errors import StartupError

_MOE_FAMILIES = ("mixtral", "qwen2_moe", "qwen3_moe", "granitemoe")
FAMILIES = (
    *("llama", "mistral", "qwen2", "qwen3", "granite", "internlm", "internlm2", "internlm3"),
    *_MOE_FAMILIES,
)
_ROPE_KINDS = ("default", "linear", "dynamic", "yarn", "llama3")

# What each family's config class assumes for a key that the file leaves out.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "mistral": {"sliding_window": 4096},
    "mixtral": {"rope_theta": 1e6, "rms_norm_eps": 1e-5},
    "qwen2": {"max_window_layers": 28},
    "qwen3": {"max_window_layers": 28, "head_dim": 128},
    "qwen2_moe": {"max_window_layers": 28, "qkv_bias": True, "norm_topk_prob": False},
    "qwen3_moe": {"norm_topk_prob": False},
    "granite": {"attention_multiplier": 1.0},
    "granitemoe": {"attention_multiplier": 1.0},
    "internlm": {"bias": True, "rotary": {"base": 10000, "type": "dynamic"}},
    "internlm2": {"bias": True},
}


class UnsupportedModel(Exception):
    """Our decoder cannot run this, though transformers may. The message says why."""


@dataclass(frozen=True)
class MoeConfig:
    count: int
    per_token: int
    size: int
    shared_size: int  # of the gated MLP that every token also passes through; 0 if there is none
    normalised: bool  # whether the chosen experts' weights are made to sum to 1
    layers: tuple[int, ...]


@dataclass(frozen=True)
class Architecture:
    """Pre-norm layers of rotary grouped-query attention and a SwiGLU MLP or experts."""

    family: str
    vocab_size: int
    hidden_size: int
    num_layers: int
    num_heads: int
    num_kv_heads: int
    head_dim: int
    mlp_size: int
    experts: MoeConfig | None
    windows: tuple[int | None, ...]  # for each layer, how many tokens a query sees
    max_positions: int
    rope: dict[str, Any]  # as transformers' `rope_parameters`
    norm_eps: float
    qk_norm: bool
    qkv_bias: bool
    out_bias: bool
    mlp_bias: bool
    tied: bool
    embedding_scale: float
    attention_scale: float
    residual_scale: float
    logits_divisor: float
    dtype: str


def read_architecture(config: dict[str, Any], name: str) -> Architecture:
    """Raises `UnsupportedModel` for a valid model of another kind."""
    family = config.get("model_type")
    if quantisation := config.get("quantization_config"):
        method = quantisation.get("quant_method", "bitsandbytes")
        raise UnsupportedModel(f"the checkpoint is quantised with {method}")
    if family not in FAMILIES:
        classes = ", ".join(config.get("architectures") or ["no class named"])
        raise UnsupportedModel(f"the architecture {family} ({classes}) is not one of the decoder's")
    if (activation := config.get("hidden_act", "silu")) not in ("silu", "swish"):
        raise UnsupportedModel(f"the decoder has no {activation} activation")
    try:
        return _read(family, _DEFAULTS.get(family, {}) | config)
    except KeyError as error:
        raise UnsupportedModel(f"config.json leaves out {error}") from error
    except (TypeError, ValueError, ZeroDivisionError) as error:
        raise StartupError(f"config.json of {name} is not valid: {error}") from error


def _read(family: str, config: dict[str, Any]) -> Architecture:
    heads = int(config["num_attention_heads"])
    head_dim = int(config.get("head_dim") or config["hidden_size"] // heads)
    qkv_bias, out_bias, mlp_bias = _biases(family, config)
    scales = config if family.startswith("granite") else {}
    return Architecture(
        family=family,
        vocab_size=int(config["vocab_size"]),
        hidden_size=int(config["hidden_size"]),
        num_layers=int(config["num_hidden_layers"]),
        num_heads=heads,
        num_kv_heads=int(config.get("num_key_value_heads") or heads),
        head_dim=head_dim,
        mlp_size=int(config["intermediate_size"]),
        experts=_experts(config) if family in _MOE_FAMILIES else None,
        windows=_windows(family, config),
        max_positions=int(config["max_position_embeddings"]),
        rope=_rope(family, config),
        norm_eps=float(config.get("rms_norm_eps", 1e-6)),
        qk_norm=family.startswith("qwen3"),
        qkv_bias=qkv_bias,
        out_bias=out_bias,
        mlp_bias=mlp_bias,
        tied=bool(config.get("tie_word_embeddings")),
        embedding_scale=float(scales.get("embedding_multiplier", 1)),
        attention_scale=float(scales.get("attention_multiplier", head_dim**-0.5)),
        residual_scale=float(scales.get("residual_multiplier", 1)),
        logits_divisor=float(scales.get("logits_scaling", 1)),
        dtype=config.get("dtype") or config.get("torch_dtype") or "float32",
    )


def _biases(family: str, config: dict[str, Any]) -> tuple[bool, bool, bool]:
    """Whether q, k and v have biases; the attention's output; the MLP."""
    attention, mlp = bool(config.get("attention_bias")), bool(config.get("mlp_bias"))
    match family:
        case "qwen2":
            return True, False, False
        case "qwen2_moe":
            return bool(config["qkv_bias"]), False, False
        case "mistral" | "mixtral":
            return False, False, False
        case "internlm" | "internlm2":
            return bool(config["bias"]), bool(config["bias"]), False
        case "internlm3" if "bias" in config:
            return bool(config.get("qkv_bias")), bool(config["bias"]), bool(config["bias"])
    return attention, attention, mlp and family in ("llama", "granite", "internlm3")


def _experts(config: dict[str, Any]) -> MoeConfig:
    step, dense = config.get("decoder_sparse_step", 1), config.get("mlp_only_layers") or ()
    layers = range(step - 1, config["num_hidden_layers"], step)
    return MoeConfig(
        count=int(config.get("num_local_experts") or config["num_experts"]),
        per_token=int(config["num_experts_per_tok"]),
        size=int(config.get("moe_intermediate_size") or config["intermediate_size"]),
        shared_size=int(config.get("shared_expert_intermediate_size") or 0),
        normalised=bool(config.get("norm_topk_prob", True)),
        layers=tuple(layer for layer in layers if layer not in dense),
    )


def _windows(family: str, config: dict[str, Any]) -> tuple[int | None, ...]:
    layers = range(config["num_hidden_layers"])
    enabled = config.get("use_sliding_window") if family.startswith("qwen") else False
    if not (enabled or family in ("mistral", "mixtral")) or not config.get("sliding_window"):
        sliding = [False for _ in layers]
    elif kinds := config.get("layer_types"):
        sliding = [kind == "sliding_attention" for kind in kinds]
    elif family in ("qwen2", "qwen3"):
        sliding = [layer >= config["max_window_layers"] for layer in layers]
    elif family == "qwen2_moe":
        sliding = [layer % 2 == 0 and layer < config["max_window_layers"] for layer in layers]
    else:
        sliding = [True for _ in layers]
    return tuple(int(config["sliding_window"]) if slides else None for slides in sliding)


def _rope(family: str, config: dict[str, Any]) -> dict[str, Any]:
    rope = {"rope_theta": config.get("rope_theta", 1e4)}
    if family == "internlm":
        rotary = config["rotary"]
        kind = "dynamic" if rotary["type"] == "dynamic" else "default"
        factor = rotary.get("scaling_factor", 1.0)
        return {"rope_theta": rotary["base"], "rope_type": kind, "factor": factor}
    rope |= config.get("rope_scaling") or config.get("rope_parameters") or {}
    kind = rope.setdefault("rope_type", rope.get("type", "default"))
    if kind not in _ROPE_KINDS:
        raise UnsupportedModel(f"the decoder has no {kind} RoPE")
    if (rope.get("partial_rotary_factor") or config.get("partial_rotary_factor") or 1) != 1:
        raise UnsupportedModel("the decoder has no partial RoPE")
    if kind != "default":
        rope["factor"] = float(rope["factor"])
    return rope
