"""Keeps compiled models, so that a file is parsed once. A cache that fails is only slower."""

import hashlib
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from antiphon_kernels.disk_cache import mark_used, trim
from antiphon_kernels.errors import LmError
from antiphon_kernels.lm.formats import compiled
from antiphon_kernels.lm.formats.input_file import InputFile
from antiphon_kernels.lm_origins import compiled_lms_dir, origin_of, read_origin, remove_orphans

_log = logging.getLogger(__name__)


def load_cached(
    path: Path, variant: str, make: Callable[[], compiled.CompiledLm]
) -> compiled.CompiledLm:
    """What `make` compiles from `path`. `variant` holds whatever else the result depends on."""
    try:
        origin = origin_of(path)
        key = hashlib.sha256(os.fsencode(f"{compiled.VERSION} {variant} {origin['path']}"))
        entry = compiled_lms_dir() / f"{key.hexdigest()[:32]}.alm"
    except (OSError, RuntimeError):  # no such file, or no home folder
        return make()
    with suppress(LmError):
        if read_origin(entry) == origin:
            mark_used(entry)
            return _open(entry)

    contents = make()
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        compiled.write(replace(contents, origin=origin), entry)
        contents = _open(entry)  # processes share the pages of a mapped file
    except (OSError, LmError) as error:
        _log.warning(
            "The compiled form of %s could not be cached in %s: %s", path, entry.parent, error
        )
    remove_orphans()  # only now, as the source may have been deleted meanwhile
    trim(entry)
    return contents


def _open(entry: Path) -> compiled.CompiledLm:
    return compiled.read(InputFile(entry, max_bytes=1 << 62))
