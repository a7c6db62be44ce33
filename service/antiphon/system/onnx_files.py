"""Finds a model that is one ONNX file: on this machine, or on the hub."""

import os
from pathlib import Path

from antiphon.errors import StartupError
from antiphon.system.model_hub import hub_file
from antiphon.system.wording import first_line


def find_onnx_file(model: str, file: str | None, beside: str | None = None) -> Path:
    """`model` is the file, its folder or its repository. `file` picks one of several.

    `beside` is the suffix, after `.onnx`, of a file that is fetched with it.
    """
    path = Path(os.path.expanduser(model))  # noqa: PTH111 (it never raises)
    if path.is_file():
        return path
    if not path.is_dir():
        if model.startswith((".", "/", "~")) or path.suffix.lower() == ".onnx":
            raise StartupError(f"there is no file or folder {model}")
        if file:
            return _download(model, file, beside)
        path = _download_all(model, beside)
    names = sorted(str(each.relative_to(path)) for each in path.rglob("*.[oO][nN][nN][xX]"))
    if file in names or (len(names) == 1 and not file):
        return path / (file or names[0])
    if not names:
        raise StartupError(f"{model} has no .onnx file")
    raise StartupError(f"set `file` to one of those of {model}: {', '.join(names[:10])}")


def _download(model: str, file: str, beside: str | None) -> Path:
    if not (path := hub_file(model, file)):
        raise StartupError(f"{model} has no file {file}")
    if beside:
        hub_file(model, file + beside)
    return path


def _download_all(model: str, beside: str | None) -> Path:
    import huggingface_hub as hub

    try:
        return Path(
            hub.snapshot_download(model, allow_patterns=["*.onnx", f"*.onnx{beside or ''}"])
        )
    except Exception as error:
        cause = first_line(error)
        raise StartupError(
            f"{model} is not a file or a folder, and cannot be fetched from the hub: {cause}"
        ) from error
