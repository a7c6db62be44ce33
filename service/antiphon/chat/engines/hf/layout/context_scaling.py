"""How this engine applies a spec's stretching of the context. Imports no torch."""

from dataclasses import dataclass
from typing import Any

from antiphon.chat.engines import sizes
from antiphon.chat.engines.hf.layout.architecture import Architecture
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError


@dataclass(frozen=True)
class ContextScaling:
    context_length: int
    trained_length: int  # dynamic NTK and log-n attention begin past it
    linear_factor: float  # on top of the model's own scaling
    ntk_factor: float | None
    logn: bool


def resolve_context_scaling(architecture: Architecture, spec: ChatSpec) -> ContextScaling:
    rope = architecture.rope
    trained = sizes.trained_length(rope, architecture.max_positions)
    own_ntk = rope["factor"] if rope["rope_type"] == "dynamic" else None
    factor = sizes.scaling_factor(spec)
    return ContextScaling(
        context_length=sizes.context_length(spec, trained, unbounded=own_ntk is not None),
        trained_length=trained,
        linear_factor=1.0 if spec.dynamic_ntk else factor,
        ntk_factor=factor if spec.dynamic_ntk else own_ntk,
        logn=spec.logn_attn,
    )


def extend_context(config: Any, spec: ChatSpec) -> int:
    """Write the spec's RoPE scaling into a transformers config, and return the context length."""
    if (factor := sizes.scaling_factor(spec)) > 1 or spec.dynamic_ntk:
        rope = getattr(config, "rope_parameters", None) or {}
        if rope.get("rope_type") != "default":
            name = "dynamic_ntk" if spec.dynamic_ntk else "rope_scaling_factor"
            raise StartupError(f"{name} cannot be honoured: {spec.model} has no plain RoPE")
        rope.update(rope_type="dynamic" if spec.dynamic_ntk else "linear", factor=factor)
    own = sizes.stated(config, sizes.LENGTH_KEYS)
    return sizes.context_length(spec, own or sizes.UNSTATED_LENGTH, unbounded=not own)
