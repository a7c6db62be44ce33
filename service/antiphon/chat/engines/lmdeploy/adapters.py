"""Adapters rewritten in the one plain form that LMDeploy reads rightly.

It takes one rank and one scale for a whole adapter, so it misreads rsLoRA and PEFT's patterns. It
needs the target modules as a list, and leaves the layers that an adapter skips uninitialised.
"""

import json
from collections.abc import Collection
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.functional import pad

from antiphon.chat.model_files.lora_adapters import LoraAdapter
from antiphon.errors import StartupError


def write_plain_adapter(adapter: LoraAdapter, modules: Collection[str], folder: Path) -> None:
    """Write an adapter to `folder` that changes the model's `modules` just as `adapter` does."""
    if "lm_head" in adapter.factors:
        raise StartupError(
            f"adapter {adapter.source} trains lm_head, which LMDeploy cannot serve: "
            'merge it into the model, or use engine = "hf"'
        )
    rank = adapter.rank
    factors = {module: _factors(adapter, module, rank) for module in adapter.factors}
    targets = {_target(module): pair for module, pair in factors.items()}
    tensors = {}
    for module in modules:
        if example := targets.get(_target(module)):
            pair = factors.get(module) or map(torch.zeros_like, example)
            for name, factor in zip("AB", pair, strict=True):
                tensors[f"base_model.model.{module}.lora_{name}.weight"] = factor
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": sorted(targets)}
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors", metadata={"format": "pt"})
    (folder / "adapter_config.json").write_text(json.dumps(config))


def _factors(adapter: LoraAdapter, module: str, rank: int) -> tuple[Tensor, Tensor]:
    """A as [rank, in] and B as [out, rank], padded with zeros, and with the scale inside B."""
    keys = adapter.factors[module]
    a, b = (adapter.weights.read(keys[k], adapter.weights.shape(keys[k])).float() for k in "AB")
    missing = rank - len(a)
    return pad(a, (0, 0, 0, missing)), pad(b * adapter.scale(module, len(a)), (0, missing))


def _target(module: str) -> str:
    return module.rpartition(".")[2]
