"""What a chat model can do, before it is loaded. Its engine may settle on a shorter context."""

from types import SimpleNamespace

from antiphon.chat.engines.sizes import LENGTH_KEYS, scaling_factor, stated
from antiphon.chat.model_files.lookup import language_model, model_json, with_home_expanded
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError
from antiphon.link.messages import ModelInfo


def describe(name: str, spec: ChatSpec) -> ModelInfo:
    """From its small files. Raises `StartupError`."""
    config = model_json(language_model(with_home_expanded(spec)), "config.json")
    if not config:
        raise StartupError(f"the chat model {spec.model!r} has no config.json that can be read")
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
