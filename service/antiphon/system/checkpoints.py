"""What can be told of a model's files, in a folder or on the hub, without reading its weights."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_TIMEOUT_SECONDS = 5
_BITS = {"float32": 32, "float16": 16, "bfloat16": 16}
_OTHER_FORMATS = {".gguf": "GGUF", ".nemo": "NeMo", ".onnx": "ONNX"}
# The usual names come first. Beside them may be Mistral's consolidated.safetensors, a copy in
# another precision, MMS's adapters, or a trainer's optimizer.bin.
_WEIGHT_FILES = (
    r"model((\.safetensors)?-\d+-of-\d+)?\.safetensors",
    r"pytorch_model(-\d+-of-\d+)?\.bin",
    r"[^/]+\.safetensors",
    r"[^/]+\.bin",
)


class CheckpointSize(NamedTuple):
    nbytes: int
    bits: int | None = None  # of a weight, if its config says

    def at(self, bits: int, *, usually: int) -> int:
        """The bytes of its weights at this precision. `usually` is that of such checkpoints."""
        return self.nbytes * bits // (self.bits or usually)


def local_folder(model: str) -> Path | None:
    """The model's own folder, or its snapshot in the hub's cache."""
    import huggingface_hub as hub

    if (folder := Path(os.path.expanduser(model))).is_dir():  # noqa: PTH111 (it never raises)
        return folder
    with suppress(ValueError):  # no id either
        if isinstance(config := hub.try_to_load_from_cache(model, "config.json"), str):
            return Path(config).parent
    return None


def why_not_a_model(model: str) -> str | None:
    """The usual mistakes with a model's path, which transformers describes in terms of the hub."""
    path = Path(os.path.expanduser(model))  # noqa: PTH111
    formats = "the model in transformers' format, a folder with config.json and its weights"
    with suppress(OSError):  # a very long name
        files = [path] if path.is_file() else list(path.glob("*"))
        if not (path / "config.json").exists():
            for suffix, name in _OTHER_FORMATS.items():
                if any(file.suffix.lower() == suffix for file in files):
                    return f"{name} files cannot be loaded; name {formats}"
        if (path / "model.bin").exists() and not any(path.glob("*.safetensors")):
            return (
                "it was converted for faster-whisper; name the model that it was made from, "
                "such as openai/whisper-small"
            )
        if path.is_file():
            return f"it is a file; name {formats}"
        if not path.is_dir() and (model.startswith((".", "/", "~")) or model.count("/") > 1):
            return "there is no such folder"
    return None


def checkpoint_bytes(model: str) -> int:
    """The size of its weights, or 0 if neither this machine nor the hub can tell."""
    import huggingface_hub as hub

    if size := _local_weight_bytes(model):
        return size
    with suppress(Exception):  # loading it then fails, and says why
        files = hub.model_info(model, files_metadata=True, timeout=_TIMEOUT_SECONDS).siblings
        size = _weight_bytes({file.rfilename: file.size or 0 for file in files or ()})
    with suppress(Exception):  # a mirror may serve files and list none
        url = hub.hf_hub_url(model, "model.safetensors")
        size = size or hub.get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS).size or 0
    return size


def checkpoint_size(model: str) -> CheckpointSize:
    import huggingface_hub as hub

    nbytes, bits = checkpoint_bytes(model), None
    with suppress(Exception):  # loading it then fails, and says why
        if not (folder := local_folder(model)) and nbytes:
            folder = Path(hub.hf_hub_download(model, "config.json")).parent  # the hub is up
        if folder:
            config = json.loads((folder / "config.json").read_bytes())
            bits = _BITS.get(str(config.get("dtype") or config.get("torch_dtype")))
    return CheckpointSize(nbytes, bits)


def _local_weight_bytes(model: str) -> int:
    files = folder.glob("*") if (folder := local_folder(model)) else ()
    return _weight_bytes({file.name: file.stat().st_size for file in files if file.is_file()})


def _weight_bytes(sizes: Mapping[str, int]) -> int:
    """A model may hold its weights in several forms, and only one is read."""
    totals = (
        sum(size for name, size in sizes.items() if re.fullmatch(pattern, name))
        for pattern in _WEIGHT_FILES
    )
    return next(filter(None, totals), 0)
