"""Keeps compiled models, so that a file is parsed once. A cache that fails is only slower."""

import hashlib
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from antiphon_kernels.errors import LmError
from antiphon_kernels.files import cache_dir
from antiphon_kernels.lm.formats import compiled
from antiphon_kernels.lm.formats.input_file import InputFile

_log = logging.getLogger(__name__)
_SMALL = 1 << 20
_ABANDONED_SECONDS = 24 * 3600


def load_cached(
    path: Path, variant: str, make: Callable[[], compiled.CompiledLm]
) -> compiled.CompiledLm:
    """What `make` compiles from `path`. `variant` holds whatever else the result depends on."""
    try:
        origin = {"path": str(path.resolve()), "stamp": _stamp(path)}
        key = hashlib.sha256(os.fsencode(f"{compiled.VERSION} {variant} {origin['path']}"))
        entry = cache_dir() / "compiled-lms" / f"{key.hexdigest()[:32]}.alm"
    except (OSError, RuntimeError):  # no such file, or no home folder
        return make()
    with suppress(LmError):
        if compiled.read_origin(entry) == origin:
            return _open(entry)

    contents = make()
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        _remove_stale(entry.parent)
        compiled.write(replace(contents, origin=origin), entry)
        return _open(entry)  # processes share the pages of a mapped file
    except (OSError, LmError) as error:
        _log.warning("The compiled form of %s could not be cached: %s", path, error)
        return contents


def _open(entry: Path) -> compiled.CompiledLm:
    return compiled.read(InputFile(entry, max_bytes=1 << 62))


def _stamp(path: Path) -> str:
    """Changes whenever the file does. A small one can be rewritten within one tick of the clock."""
    status = path.stat()
    if status.st_size < _SMALL:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    return f"{status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"


def _remove_stale(folder: Path) -> None:
    """Remove entries whose source is gone, and what killed writers left."""
    for entry in folder.iterdir():
        with suppress(OSError):
            if entry.suffix == ".partial":
                stale = entry.stat().st_mtime < time.time() - _ABANDONED_SECONDS
            else:
                origin = compiled.read_origin(entry)
                stale = origin is not None and not Path(origin["path"]).exists()
            if stale:
                entry.unlink()
