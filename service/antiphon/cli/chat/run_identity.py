"""Tells one run of `antiphon chat --predict` from another, by what decides its answers."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from antiphon.chat.model_files.repository import ModelRepo
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError
from antiphon.system.model_hub import use_cache_if_offline

# Where and how fast a model runs.
_PLACEMENT = {
    "tp", "pp", "devices", "threads", "python", "max_batch_size", "kv_cache_bytes",
    "gpu_memory_fraction", "gpu_reserve_bytes", "trust_remote_code",
}  # fmt: skip
_REPOSITORIES = ("model", "adapter", "llava", "visual_encoder")
_MODEL_FILES = (
    "*.safetensors", "*model*.bin", "*config.json", "tokenizer*", "*_tokens*.json", "vocab.*",
    "merges.txt", "*.model", "*.jinja", "chat_template.json", "modeling*.py",
)  # fmt: skip
_BLOCKS, _BLOCK_BYTES = 2048, 4096  # of each file: all of a small one, a sample of a large one


@dataclass(frozen=True)
class RunIdentity:
    model: str
    loading: dict[str, Any]  # keys of a `ChatSpec`
    request: list[Any]  # JSON values of all else that shapes the answers
    remote: bool = False  # `model` is a name on a server

    @property
    def as_typed(self) -> str:
        """The digest of format 1, which knew files only by their paths."""
        return _digest([self.model, self.loading, *self.request])

    @cached_property
    def settings(self) -> str:
        """A digest of the settings, in which a local file or folder has no name."""
        usual = ChatSpec()
        named = {
            key: value
            for key, value in self.loading.items()
            if key not in _PLACEMENT and value != getattr(usual, key)
        }
        named |= {"model": self.model} | dict.fromkeys(self._local, "local")
        named["plugins"] = [plugin.rpartition("/")[2] for plugin in named.get("plugins", ())]
        return _digest([named, *self.request])

    @cached_property
    def weights(self) -> str:
        """A digest of the local files' contents, and of the revisions of what is on the hub."""
        found: dict[str, Any] = {key: _contents(key, path) for key, path in self._local.items()}
        for key in _REPOSITORIES:
            if key in self._sources and key not in found:
                found[key] = _revision(key, self._sources[key])
        scripts = (plugin.rpartition(":")[0] for plugin in self.loading.get("plugins", ()))
        paths = filter(None, map(_existing, scripts))
        return _digest([found, [_sample(path) for path in paths if path.is_file()]])

    @property
    def _sources(self) -> dict[str, str]:
        given = {} if self.remote else self.loading | {"model": self.model}
        return {key: given[key] for key in (*_REPOSITORIES, "prompt_template") if given.get(key)}

    @property
    def _local(self) -> dict[str, Path]:
        return {key: path for key, name in self._sources.items() if (path := _existing(name))}


def _existing(name: str) -> Path | None:
    expanded = os.path.expanduser(name)  # noqa: PTH111
    return Path(expanded) if os.path.exists(expanded) else None  # noqa: PTH110 (Path's may raise)


def _contents(key: str, path: Path) -> object:
    if path.is_file():
        return _sample(path)
    # Only a LLaVA folder has parts below it. A trainer's has its earlier checkpoints there.
    below = "**/" if key == "llava" else ""
    files = {file for pattern in _MODEL_FILES for file in path.glob(below + pattern)}
    return {str(file.relative_to(path)): _sample(file) for file in files if file.is_file()}


def _sample(path: Path) -> str:
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb", buffering=0) as file:
        for start in range(0, size, max(_BLOCK_BYTES, size // _BLOCKS)):
            file.seek(start)
            digest.update(file.read(_BLOCK_BYTES))
    return digest.hexdigest()


def _revision(key: str, name: str) -> str | None:
    with suppress(StartupError):  # loading the model says what is wrong with it
        if key == "model":
            use_cache_if_offline(name)
        config = "adapter_config.json" if key == "adapter" else "config.json"
        if path := ModelRepo(name).find(config):
            return path.parent.name
    return None


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
