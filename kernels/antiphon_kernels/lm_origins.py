"""What each cached LM was compiled from. Apart from `lm`, so that it needs no numba."""

import hashlib
import json
import struct
import time
from contextlib import suppress
from pathlib import Path

from antiphon_kernels.files import cache_dir

PREFIX = struct.Struct("<12sI32sQ")  # of a compiled LM; see lm/formats/compiled.py
_SMALL = 1 << 20
_ABANDONED_SECONDS = 24 * 3600


def compiled_lms_dir() -> Path:
    return cache_dir() / "compiled-lms"


def origin_of(source: Path) -> dict[str, str]:
    """Changes whenever the file does. A small one can be rewritten within one tick of the clock."""
    status = source.stat()
    stamp = f"{status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"
    if status.st_size < _SMALL:
        stamp = hashlib.sha256(source.read_bytes()).hexdigest()
    return {"path": str(source.resolve()), "stamp": stamp}


def read_origin(entry: Path) -> dict[str, str] | None:
    """What a cached file was compiled from, without checking the rest of it."""
    try:
        with entry.open("rb") as file:
            header_size = PREFIX.unpack(file.read(PREFIX.size))[-1]
            origin = json.loads(file.read(min(header_size, 1 << 26)))["origin"]
            return {key: str(origin[key]) for key in ("path", "stamp")}
    except (OSError, ValueError, TypeError, LookupError, struct.error):
        return None


def remove_orphans() -> None:
    """Remove entries whose source has changed or gone, and what killed writers left."""
    with suppress(OSError):
        for entry in compiled_lms_dir().iterdir():
            with suppress(OSError):
                if _is_orphan(entry):
                    entry.unlink()


def _is_orphan(entry: Path) -> bool:
    origin, is_partial = read_origin(entry), entry.suffix == ".partial"
    if is_partial and entry.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
        return True
    if origin is None:
        return not is_partial
    source = Path(origin["path"])
    return not source.is_file() or origin_of(source) != origin
