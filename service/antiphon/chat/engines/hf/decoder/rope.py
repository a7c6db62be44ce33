"""Rotary position embeddings, in the variants that checkpoints and specs ask for."""

import math
from typing import Any

import torch
from torch import Tensor

from antiphon.chat.engines.hf.backends.reference import Rotation
from antiphon.chat.engines.hf.layout.architecture import Architecture
from antiphon.chat.engines.hf.layout.context_scaling import ContextScaling


class Rope:
    def __init__(self, architecture: Architecture, scaling: ContextScaling, device: torch.device):
        rope, dim = architecture.rope, architecture.head_dim
        pairs = torch.arange(0, dim, 2).float()
        frequencies = 1.0 / rope["rope_theta"] ** (pairs / dim)
        original = rope.get("original_max_position_embeddings", architecture.max_positions)
        self._magnitude = 1.0
        if rope["rope_type"] != "default":
            kept = _kept_share(rope, frequencies, original)
            frequencies = frequencies * kept + frequencies / rope["factor"] * (1 - kept)
        if rope["rope_type"] == "yarn":
            self._magnitude = _yarn_magnitude(rope)
        self._frequencies = (frequencies / scaling.linear_factor).to(device)
        self._ntk_exponents = (-pairs / (dim - 2)).to(device)
        self._scaling = scaling
        self._scale = architecture.attention_scale

    def __call__(self, positions: Tensor, prompt_lengths: Tensor) -> Rotation:
        """Both are [tokens]: where each token is, and how long its request's prompt is."""
        trained = self._scaling.trained_length
        frequencies = self._frequencies
        if (factor := self._scaling.ntk_factor) is not None:
            # As in `generate`: a whole prompt turns at the rate for its length, and each token
            # of the answer at the rate for the length then. Chunking therefore changes nothing.
            lengths = torch.maximum(positions + 1, prompt_lengths).clamp(min=trained)
            stretch = 1 + factor * (lengths - trained) / trained
            frequencies = frequencies * stretch[:, None] ** self._ntk_exponents
        angles = positions[:, None] * frequencies
        scale = torch.full_like(positions, self._scale, dtype=torch.float32)
        if self._scaling.logn:
            scale *= ((positions + 1).log() / math.log(trained)).clamp(min=1)
        return Rotation(angles.cos() * self._magnitude, angles.sin() * self._magnitude, scale)


def _kept_share(rope: dict[str, Any], frequencies: Tensor, original: int) -> Tensor | float:
    """How much of each frequency stays as trained. The rest is slowed by the factor."""
    if rope["rope_type"] == "llama3":
        turns = original * frequencies / (2 * math.pi)  # over the original context
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        return torch.clamp((turns - low) / max(high - low, 1e-9), 0, 1)
    if rope["rope_type"] == "yarn":
        count = len(frequencies)
        first, last = (  # the pairs that make this many turns over the original context
            count * math.log(original / (2 * math.pi * turns), rope["rope_theta"])
            for turns in (rope.get("beta_fast") or 32, rope.get("beta_slow") or 1)
        )
        if rope.get("truncate", True):
            first, last = math.floor(first), math.ceil(last)
        first, last = max(first, 0), min(last, 2 * count - 1)
        return 1 - torch.clamp((torch.arange(count) - first) / (last - first or 1e-3), 0, 1)
    return 0.0 if rope["rope_type"] == "linear" else 1.0


def _yarn_magnitude(rope: dict[str, Any]) -> float:
    if rope.get("attention_factor") is not None:
        return float(rope["attention_factor"])
    growth = 0.1 * math.log(max(rope["factor"], 1))
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        return float((1 + growth * rope["mscale"]) / (1 + growth * rope["mscale_all_dim"]))
    return 1 + growth
