"""Reading text, writing whole files, and where they go: once, for the kernels and the service.

The libraries are imported where they are used, so that models can be tested without them.
"""

import math
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from antiphon_kernels.errors import TextError

# What editors and spreadsheets save. A wider choice would misread short files, in silence.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def decode_text(data: bytes, name: object) -> str:
    """The text with no byte-order mark, and with every line end as LF. `name` is for errors."""
    from charset_normalizer import from_bytes

    match = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf).best()
    if match is None or "\0" in str(match):
        raise TextError(f"{name} is not text in a known encoding; save it as UTF-8")
    return str(match).replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    """A text file, which may be compressed. Raises `TextError`, which names it and the cause."""
    from xopen import xopen

    try:
        with xopen(path, "rb", threads=0) as file:
            data = file.read()
    except Exception as error:  # each decompressor has errors of its own
        raise TextError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from None
    return decode_text(data, path)


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete and on disk."""
    partial = path.with_name(f".{path.name[:100]}.{secrets.token_hex(6)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
        move_durably(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def move_durably(source: Path, target: Path) -> None:
    """Rename a file so that, even after a power cut, `target` is either what it was or whole."""
    _sync(source)
    source.replace(target)
    _sync(target.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def cache_dir() -> Path:
    """The folder for what can be made again: compiled LMs, exported models, fetched files."""
    from platformdirs.unix import Unix

    return Path(os.environ.get("ANTIPHON_CACHE_DIR") or Unix("antiphon").user_cache_dir)
