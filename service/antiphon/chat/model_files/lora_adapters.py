"""Adapters in PEFT's format."""

import logging
import math
import re
from collections.abc import Collection, Iterable, Mapping

from antiphon.chat.model_files.checkpoint import Checkpoint
from antiphon.chat.model_files.repository import ModelRepo
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError
from antiphon.system.wording import list_some

logger = logging.getLogger(__name__)

_FACTOR_KEY = re.compile(r"(?:base_model\.model\.)?(?P<module>.+)\.lora_(?P<factor>[AB])\.weight")
# PEFT saves these whole once the vocabulary has been resized.
_EMBEDDING_KEY = re.compile(
    r"(?:base_model\.model\.)?(?P<module>output|(?:.+\.)?(?:embed_tokens|tok_embeddings|wte"
    r"|word_embeddings|embed_in|embed_out|lm_head))(?:\.base_layer)?\.weight"
)
# With any of these set, an adapter is more than two factors beside each linear layer.
_VARIANTS = (
    "use_dora",
    "use_qalora",
    "lora_bias",
    "modules_to_save",
    "trainable_token_indices",
    "target_parameters",
    "layer_replication",
    "alora_invocation_tokens",
)


class LoraAdapter:
    def __init__(self, source: str) -> None:
        repository = ModelRepo(source)
        self.source = source
        self.folder = repository.require("adapter_config.json").parent
        self.weights = Checkpoint(repository, ("adapter_model.safetensors", "adapter_model.bin"))
        self._config = repository.read_json("adapter_config.json")
        self.factors: dict[str, dict[str, str]] = {}  # module -> "A" or "B" -> key
        self.embeddings: dict[str, str] = {}  # module -> key, of whole input and output layers
        for key in self.weights:
            if whole := _EMBEDDING_KEY.fullmatch(key):
                self.embeddings[whole["module"]] = key
            if match := _FACTOR_KEY.fullmatch(key):
                self.factors.setdefault(match["module"], {})[match["factor"]] = key
        if (kind := self._config.get("peft_type", "LORA")) != "LORA":
            raise StartupError(f"adapter {source} is {kind}, and only LoRA can be served")
        if not list(self.weights):
            raise StartupError(f"adapter {source} holds no weights")

    @property
    def variant(self) -> str | None:
        """What makes this more than plain LoRA, if anything does."""
        if self._config.get("bias", "none") != "none":
            return "trained biases"
        if any(".lora_embedding_" in key for key in self.weights):
            return "LoRA on the embeddings"
        own = "its own embeddings" if self.embeddings.keys() - self.factors.keys() else None
        return next((name for name in _VARIANTS if self._config.get(name)), own)

    @property
    def rank(self) -> int:
        """The largest among its modules."""
        return max(self.weights.shape(pair["A"])[0] for pair in self.factors.values())

    def other_base(self, model: str) -> str | None:
        """The model that this was trained on, if its name is not that of `model`."""
        base = self._config.get("base_model_name_or_path")
        return base if isinstance(base, str) and base and _name(base) != _name(model) else None

    def scale(self, module: str, rank: int) -> float:
        alpha = self._config.get("lora_alpha", 8)
        for pattern, value in (self._config.get("alpha_pattern") or {}).items():
            if re.fullmatch(rf"(.*\.)?({pattern})", module):
                alpha = value
                break
        return float(alpha) / (math.sqrt(rank) if self._config.get("use_rslora") else rank)

    def check_keys(self, modules: Collection[str]) -> None:
        """Refuse unless every key is one of a pair of factors for one of `modules`."""
        pairs = (pair for module, pair in self.factors.items() if module in modules)
        used = {key for pair in pairs if len(pair) == 2 for key in pair.values()}
        used |= {key.replace(".lora_A.", ".base_layer.") for key in used}  # a frozen copy
        if stray := set(self.weights) - used:
            raise self.unmatched(stray)

    def check_shapes(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Refuse unless it fits those of its modules that have a weight's shape in `shapes`."""
        for module, pair in self.factors.items():
            found = self.weights.shape(pair["B"])[0], self.weights.shape(pair["A"])[1]
            if found != (needed := shapes.get(module, found)):
                raise StartupError(
                    f"adapter {self.source} was made for another model: its {module} has shape "
                    f"{list(found)}, and this one's has {list(needed)}"
                )

    def unmatched(self, keys: Iterable[str]) -> StartupError:
        return StartupError(
            f"adapter {self.source} has keys that match no module of the model: {name_keys(keys)}"
        )


def open_adapters(spec: ChatSpec) -> dict[str | None, LoraAdapter]:
    """The adapters by the name that a request gives. None is the one for the model's own name."""
    sources: dict[str | None, str] = {None: spec.adapter} if spec.adapter else {}
    sources.update(spec.adapters.items())
    adapters = {name: LoraAdapter(source) for name, source in sources.items()}
    for adapter in adapters.values():
        if base := adapter.other_base(spec.model):
            logger.warning(
                "adapter %s was trained on %s: unless %s is that model, expect poor answers",
                *(adapter.source, base, spec.model),
            )
    return adapters


def open_for_slot(folder: str, spec: ChatSpec) -> LoraAdapter:
    """An adapter that is to join a running model, checked as far as that needs no model."""
    adapter = LoraAdapter(folder)
    if adapter.variant:
        raise StartupError(
            f"adapter {folder} uses {adapter.variant}, and only plain LoRA can be loaded into a "
            "running model: name it under `adapters` in the model's table"
        )
    adapter.check_keys(adapter.factors)
    for module, pair in adapter.factors.items():
        a, b = (adapter.weights.read(pair[k], adapter.weights.shape(pair[k])) for k in "AB")
        if not (a.ndim == b.ndim == 2 and len(a) == b.shape[1] > 0):
            raise StartupError(f"adapter {folder} has factors for {module} that do not multiply")
        try:
            scale = adapter.scale(module, len(a))
        except (AttributeError, TypeError, ValueError, re.error) as error:
            raise StartupError(f"adapter {folder} has no usable lora_alpha: {error}") from error
        if not (math.isfinite(scale) and a.isfinite().all() and b.isfinite().all()):
            raise StartupError(f"adapter {folder} has weights that are not finite in {module}")
    if adapter.rank > spec.max_lora_rank:
        raise StartupError(
            f"adapter {folder} has rank {adapter.rank}, and the model's max_lora_rank is "
            f"{spec.max_lora_rank}"
        )
    return adapter


def _name(model: str) -> str:
    """A model's name without its owner or folder. In the hub's cache it is before the revision."""
    path = re.sub(r"/snapshots/\w+$", "", model.replace("\\", "/").rstrip("/"))
    return re.split("/|--", path)[-1].casefold()


def name_keys(keys: Iterable[str]) -> str:
    return list_some(sorted(keys), 6)
