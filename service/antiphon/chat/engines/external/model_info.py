"""A model's config and adapters, checked before an external engine spends minutes on them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from transformers import AutoConfig

from antiphon.chat.engines import sizes
from antiphon.chat.model_files.checkpoint import Checkpoint
from antiphon.chat.model_files.lora_adapters import LoraAdapter, open_adapters
from antiphon.chat.model_files.repository import ModelRepo
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError

_LAYER_COUNTS = ("num_hidden_layers", "num_layers")
_EXPERT_COUNTS = ("num_local_experts", "num_experts", "n_routed_experts")


@dataclass(frozen=True)
class ExternalModelInfo:
    source: str  # a folder, or a name on the hub
    kind: str  # the config's `model_type`
    image_token: int | None  # what its template writes for an image
    layers: int
    has_experts: bool
    has_latent_attention: bool
    trained_length: int
    context_length: int
    rope_parameters: dict[str, Any] | None  # if they must stretch the context
    adapters: dict[str | None, LoraAdapter]
    # That an adapter may name, with their weights' shapes if known. Empty if it takes no adapter.
    modules: dict[str, tuple[int, ...] | None]

    @classmethod
    def read(cls, spec: ChatSpec) -> Self:
        repository = ModelRepo(spec.model)
        repository.require("config.json")
        folder = Path(spec.model)
        source = str(folder.resolve()) if folder.is_dir() else spec.model
        whole = AutoConfig.from_pretrained(source, trust_remote_code=spec.trust_remote_code)
        config = whole.get_text_config()
        # A multimodal config keeps its RoPE deeper, where the engines' overrides do not reach.
        own_rope = _own_rope(whole)
        own_ntk = own_rope.get("rope_type") == "dynamic"
        stated = sizes.stated(config, sizes.LENGTH_KEYS) or spec.context_length
        trained = sizes.trained_length(own_rope, stated or sizes.UNSTATED_LENGTH)
        # Overrides of the user's own may stretch the context in ways that only the engine knows.
        length = sizes.context_length(spec, trained, own_ntk or "hf_overrides" in spec.engine_args)
        adapters = open_adapters(spec)
        info = cls(
            source=source,
            kind=whole.model_type,
            image_token=_image_token(whole),
            layers=sizes.stated(config, _LAYER_COUNTS),
            has_experts=sizes.stated(config, _EXPERT_COUNTS) > 0,
            has_latent_attention=sizes.stated(config, ["kv_lora_rank"]) > 0,
            trained_length=trained,
            context_length=length,
            rope_parameters=_scaled_rope(spec, own_rope)
            or (own_rope if own_ntk and length > trained else None),
            adapters=adapters,
            modules=_module_shapes(repository, whole) if adapters or spec.adapter_dir else {},
        )
        for adapter in adapters.values():
            if adapter.variant:
                raise StartupError(
                    f"adapter {adapter.source} uses {adapter.variant}, which the {spec.engine} "
                    'engine cannot serve: merge it into the model, or use engine = "hf"'
                )
            info.check_adapter(adapter)
        return info

    def check_adapter(self, adapter: LoraAdapter) -> None:
        """vLLM looks only at the last part of a key, and would serve the bare model in silence."""
        adapter.check_keys(self.modules)
        adapter.check_shapes({module: shape for module, shape in self.modules.items() if shape})


def _image_token(config: Any) -> int | None:
    name = "boi_token_index" if config.model_type == "gemma3" else "image_token_id"
    return getattr(config, name, None)


def _own_rope(config: Any) -> dict[str, Any]:
    """The config's RoPE, if any, under today's names, which older remote code lacks."""
    rope = dict(getattr(config, "rope_parameters", None) or {})
    theta = rope.get("rope_theta") or getattr(config, "rope_theta", None)
    kind = rope.get("rope_type") or rope.pop("type", "default")
    return rope | {"rope_theta": theta, "rope_type": kind} if theta else {}


def _scaled_rope(spec: ChatSpec, own: dict[str, Any]) -> dict[str, Any] | None:
    if not spec.dynamic_ntk and spec.rope_scaling_factor is None:
        return None
    kind = "dynamic" if spec.dynamic_ntk else "linear"
    replaceable = ("default", "dynamic") if spec.dynamic_ntk else ("default",)
    if own.get("rope_type") not in replaceable:
        name = "dynamic_ntk" if spec.dynamic_ntk else "rope_scaling_factor"
        has = f"has {own['rope_type']} scaling already" if own else "has no plain RoPE"
        raise StartupError(f"the {spec.engine} engine cannot apply {name}: {spec.model} {has}")
    return own | {"rope_type": kind, "factor": sizes.scaling_factor(spec)}


def _module_shapes(repository: ModelRepo, config: Any) -> dict[str, tuple[int, ...] | None]:
    weights = Checkpoint(repository)
    packed = hasattr(config, "quantization_config")  # so the stored shapes say nothing
    modules = {key.rpartition(".")[0] for key in weights} | {"lm_head"}
    return {
        module: None
        if packed or f"{module}.weight" not in weights
        else weights.shape(f"{module}.weight")
        for module in modules
    }
