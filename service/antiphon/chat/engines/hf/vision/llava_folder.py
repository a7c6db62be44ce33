"""Finding one of xtuner's LLaVA folders, and the language model that goes with it."""

from dataclasses import replace
from pathlib import Path

from antiphon.chat.model_files.lookup import language_model
from antiphon.chat.model_files.repository import ModelRepo
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError


def with_llava(spec: ChatSpec) -> ChatSpec:
    """`spec` with the language model and the adapter that a LLaVA folder brings."""
    if not spec.llava:
        if spec.visual_encoder:
            raise StartupError("visual_encoder is for a LLaVA folder: give one with --llava")
        return spec
    spec = replace(spec, llava=str(_fetched(spec.llava)))
    adapter = Path(spec.llava or "", "llm_adapter")
    if adapter.is_dir() and spec.adapter not in (None, str(adapter)):
        raise StartupError(f"{spec.llava} brings its own llm_adapter, so leave `adapter` out")
    chosen = str(adapter) if adapter.is_dir() else spec.adapter
    return replace(spec, model=language_model(spec), adapter=chosen)


def _fetched(source: str) -> Path:
    folder = Path(source).expanduser()
    if not folder.is_dir():
        from huggingface_hub import snapshot_download

        ModelRepo(source).require("projector/config.json")  # says what is wrong with the name
        folder = Path(snapshot_download(source))
    if not (folder / "projector" / "config.json").is_file():
        raise StartupError(f"{source} is not one of xtuner's LLaVA folders: it has no projector/")
    return folder
