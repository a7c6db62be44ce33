"""Which image-text models the decoder runs, and where their language model is. Imports no torch."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from antiphon.chat.model_files.lookup import language_model
from antiphon.chat.model_files.repository import ModelRepo
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError

# Their images are rows among the tokens, with plain positions and causal attention.
FAMILIES = ("llava", "llava_next", "idefics3", "smolvlm")
# How their checkpoints name the language model's weights, and how a plain one would.
KEY_PREFIXES = {
    "language_model.": "",
    "model.language_model.": "model.",
    "model.text_model.": "model.",
}


def text_config(repository: ModelRepo) -> dict[str, Any]:
    """`config.json` or, for one of `FAMILIES`, its language model's, with defaults filled in."""
    config = repository.read_json("config.json")
    if config.get("model_type") not in FAMILIES or config.get("quantization_config"):
        return config
    from transformers import AutoConfig

    whole = AutoConfig.from_pretrained(repository.require("config.json").parent)
    text: dict[str, Any] = whole.get_text_config().to_dict()
    text["dtype"] = config.get("dtype") or config.get("torch_dtype") or text.get("dtype")
    text["tie_word_embeddings"] = bool(getattr(whole, "tie_word_embeddings", False))
    return text


def with_llava(spec: ChatSpec) -> ChatSpec:
    """`spec` with the language model and the adapter that a LLaVA folder brings."""
    if not spec.llava:
        if spec.visual_encoder:
            raise StartupError("visual_encoder is for a LLaVA folder: give one with --llava")
        return spec
    spec = replace(spec, llava=str(local_folder(spec.llava)))
    adapter = Path(spec.llava or "", "llm_adapter")
    if adapter.is_dir() and spec.adapter not in (None, str(adapter)):
        raise StartupError(f"{spec.llava} brings its own llm_adapter, so leave `adapter` out")
    chosen = str(adapter) if adapter.is_dir() else spec.adapter
    return replace(spec, model=language_model(spec), adapter=chosen)


def local_folder(source: str) -> Path:
    folder = Path(source).expanduser()
    if not folder.is_dir():
        from huggingface_hub import snapshot_download

        ModelRepo(source).require("projector/config.json")  # says what is wrong with the name
        folder = Path(snapshot_download(source))
    if not (folder / "projector" / "config.json").is_file():
        raise StartupError(f"{source} is not one of xtuner's LLaVA folders: it has no projector/")
    return folder
