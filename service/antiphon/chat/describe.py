"""What a chat model can do, before it is loaded. Its engine may settle on a shorter context."""

from types import SimpleNamespace

from antiphon.chat.engines.sizes import LENGTH_KEYS, scaling_factor, stated
from antiphon.chat.model_files.lookup import language_model, with_home_expanded
from antiphon.chat.model_files.repository import ModelRepo
from antiphon.chat.types import ChatSpec
from antiphon.link.messages import ModelInfo
from antiphon.system.rank_status import Forecast


def describe(name: str, spec: ChatSpec) -> ModelInfo:
    """From its small files. Raises `StartupError`."""
    config = ModelRepo(language_model(with_home_expanded(spec))).read_json("config.json")
    length = stated(SimpleNamespace(**config | (config.get("text_config") or {})), LENGTH_KEYS)
    return ModelInfo(
        name=name,
        kind="chat",
        source=spec.model,
        aliases=spec.aliases,
        adapters=tuple(spec.adapters),
        context_length=spec.context_length or int(length * scaling_factor(spec)) or None,
        images=bool(spec.llava) or "vision_config" in config,
    )


def forecast(spec: ChatSpec, device: str) -> Forecast:
    """Loads no weights. Raises `StartupError`."""
    if spec.engine != "hf":
        return Forecast({"engine": spec.engine}, ("that engine chooses its own kernels",))
    from antiphon.chat.engines.hf import forecast as hf

    return hf.forecast(with_home_expanded(spec), device)
