"""The `language_model/` folder of a `Wav2Vec2ProcessorWithLM`. Apart from `lm`: needs no numba."""

import os
from pathlib import Path

from antiphon_kernels.errors import LmError

FOLDER, SETTINGS = "language_model", "attrs.json"
_BESIDE_THE_LM = (SETTINGS, "unigrams.txt")


def is_lm_folder(path: Path) -> bool:
    """Whether this is such a folder, or a model's folder that has one."""
    marks = path if path.name == FOLDER else path / FOLDER, path / SETTINGS
    return any(map(os.path.exists, marks))  # which never raises


def lm_file(path: Path) -> Path:
    """The LM in such a folder. A file stands for itself."""
    try:
        if not path.is_dir():
            return path
        folder = path / FOLDER if (path / FOLDER).is_dir() else path
        names = sorted(each.name for each in folder.iterdir() if not each.is_dir())
    except OSError as error:
        raise LmError(f"{path}: {error.strerror}") from None
    if not is_lm_folder(path):
        raise LmError(f"{path}: this is a folder with no {FOLDER}/ in it; name the LM's file")
    found = [name for name in names if name not in _BESIDE_THE_LM and not name.startswith(".")]
    if len(found) > 1:  # such as a README
        found = [name for name in found if not name.endswith((".md", ".txt", ".json"))] or found
    if len(found) != 1:
        held = f"{', '.join(found[:5])}; name the LM's file" if found else "no LM"
        raise LmError(f"{folder}: this folder holds {held}")
    return folder / found[0]
