"""Keeps each of the cache's folders within its bytes.

An entry is all that shares a name up to the first dot, such as a file, its lock and its partial.
"""

import os
import shutil
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

FOLDER_BYTES = {
    "fetched": 8 << 30,
    "compiled-lms": 8 << 30,
    "encodings": 4 << 30,
    "onnx": 16 << 30,
    "int8": 8 << 30,
    "descriptions": 64 << 20,
}


def mark_used(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)


def entries(folder: Path) -> dict[str, list[Path]]:
    found = defaultdict(list)
    with suppress(OSError):
        for path in folder.iterdir():
            found[_entry_name(path)].append(path)
    return found


def trim(newest: Path, room: int = 0) -> None:
    """Remove the least recently used entries beside this one, until `room` more bytes would fit."""
    found = entries(newest.parent)
    used = _measure(found.pop(_entry_name(newest), []))[1] + room
    others = sorted(((_measure(paths), paths) for paths in found.values()), reverse=True)
    for (_, size), paths in others:
        used += size
        if used > FOLDER_BYTES[newest.parent.name]:
            with suppress(OSError):
                remove(paths)


def remove(paths: list[Path]) -> None:
    for path in paths:
        with suppress(FileNotFoundError):  # another process is at it too
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def _entry_name(path: Path) -> str:
    return path.name.lstrip(".").partition(".")[0]


def _measure(paths: list[Path]) -> tuple[float, int]:
    """When it was last used, and its bytes."""
    used, size = 0.0, 0
    for path in paths:
        with suppress(OSError):
            for status in (each.stat() for each in (path, *path.rglob("*"))):
                used, size = max(used, status.st_mtime), size + status.st_size
    return used, size
