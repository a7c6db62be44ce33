"""The sizes that a spec gives any engine: its context, batch and memory. Imports no torch."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError

UNSTATED_LENGTH = 4096  # for models with no position limit of their own
LENGTH_KEYS = ("max_position_embeddings", "max_seq_len", "seq_length", "model_max_length")
_DEFAULT_NTK_FACTOR = 2.0
_SMALL_CACHE_BYTES = 1 << 30


def stated(config: Any, names: Iterable[str]) -> int:
    """A number that architectures' configs name in different ways, or 0."""
    values = (getattr(config, name, None) for name in names)
    return next((value for value in values if isinstance(value, int) and value > 0), 0)


def trained_length(rope: Mapping[str, Any], max_positions: int) -> int:
    """YaRN may reach further than the config's `max_positions`."""
    if rope.get("rope_type") != "yarn":
        return max_positions
    original = rope.get("original_max_position_embeddings", max_positions)
    return max(max_positions, int(original * rope["factor"]))


def scaling_factor(spec: ChatSpec) -> float:
    """By how much the spec stretches the context."""
    factor = spec.rope_scaling_factor
    if factor is None:
        return _DEFAULT_NTK_FACTOR if spec.dynamic_ntk else 1.0
    if not 1 <= factor < math.inf:
        raise StartupError(f"rope_scaling_factor must be at least 1, not {factor}")
    return float(factor)


def context_length(spec: ChatSpec, own_length: int, unbounded: bool = False) -> int:
    """The spec's context length, checked against what the model can reach."""
    reach = int(own_length * scaling_factor(spec))
    if spec.context_length is None:
        return reach
    if spec.context_length < 2:
        raise StartupError(f"context_length must be at least 2, not {spec.context_length}")
    if spec.context_length > reach and not (unbounded or spec.dynamic_ntk):
        raise StartupError(
            f"context_length {spec.context_length} is past the {reach} tokens that {spec.model} "
            "reaches: set dynamic_ntk or rope_scaling_factor"
        )
    return spec.context_length


def cache_beside_reserve(room: int, reserve: int) -> int:
    """A card that is too full for the reserve still gives the cache a little of its `room`."""
    return max(room - reserve, min(room // 4, _SMALL_CACHE_BYTES))


def check_sizes(spec: ChatSpec) -> None:
    for name in ("max_batch_size", "threads", "kv_cache_bytes", "max_loras", "max_lora_rank"):
        if (value := getattr(spec, name)) is not None and value < 1:
            raise StartupError(f"{name} must be at least 1, not {value}")
    if spec.gpu_memory_fraction is not None and not 0 < spec.gpu_memory_fraction <= 1:
        raise StartupError(
            f"gpu_memory_fraction must be above 0 and at most 1, not {spec.gpu_memory_fraction}"
        )
