"""Reading text, writing whole files, and where they go: once, for the kernels and the service.

The libraries are imported where they are used, so that models can be tested without them.
"""

import math
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from antiphon_kernels.errors import TextError
from antiphon_kernels.interruption import pause_point

# What editors save. A wider choice would misread short files, in silence.
_UNICODE = ["utf_8", "utf_16", "utf_32"]
# Not for xopen: text that only begins as bzip2 does, and Zstandard, whose memory has no bound.
_LEFT_AS_IT_IS = re.compile(rb"BZh(?!.(1AY&SY|\x17rE8P\x90))|\x28\xb5\x2f\xfd")
_BLOCK = 1 << 20
_NAME_KEPT = 100  # characters of a name, in that of its unfinished file


def decode_lines(data: bytes) -> str:
    """UTF-8, but Windows-1252 for any line that is not: files that were joined can hold both."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        lines = data.split(b"\n")
        return (
            "\n".join(map(decode_lines, lines)) if lines[1:] else data.decode("cp1252", "replace")
        )


def decode_text(data: bytes, name: object) -> str:
    """The text with no byte-order mark, and with every line end as LF. `name` is for errors."""
    from charset_normalizer import from_bytes

    match = from_bytes(data, cp_isolation=_UNICODE, threshold=math.inf).best()
    text = decode_lines(data).removeprefix("\ufeff") if match is None else str(match)
    if "\0" in text or (match is None and "\ufffd" in text):
        raise TextError(f"{name} is not text in a known encoding; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_blocks(path: Path) -> Iterator[tuple[bytes, int]]:
    """Unpacked bytes, each with how much of the file itself has been read. Raises `OSError`."""
    from xopen import xopen

    # xopen goes by a file's name if it has one, and by its content if not.
    with path.open("rb") as named, open(named.fileno(), "rb", closefd=False) as raw:
        try:
            stream = raw if _LEFT_AS_IT_IS.match(raw.peek(10)) else xopen(raw, "rb", threads=0)
            while block := stream.read(_BLOCK):
                pause_point()
                yield block, raw.tell() if raw.seekable() else 0
        except EOFError:
            raise OSError(0, "the compressed data is cut off") from None
        except Exception as error:  # each decompressor has errors of its own
            cause = getattr(error, "strerror", None) or f"the compressed data is damaged ({error})"
            raise OSError(0, cause) from None


def read_text(path: Path) -> str:
    """A text file, which may be compressed. Raises `TextError`, which names it and the cause."""
    try:
        return decode_text(b"".join(block for block, _ in read_blocks(path)), path)
    except OSError as error:
        raise TextError(f"cannot read {path}: {error.strerror}") from None


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete and on disk."""
    partial = path.with_name(f".{path.name[:_NAME_KEPT]}.{secrets.token_hex(6)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
        move_durably(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def remove_unfinished(targets: Iterable[Path]) -> None:
    """What `atomic_write` left of these files in a process that was killed."""
    names = {(target.parent, target.name[:_NAME_KEPT]) for target in targets}
    for folder in {folder for folder, _ in names}:
        for path in folder.glob(".*.????????????.partial"):
            if (folder, path.name[1:].rsplit(".", 2)[0]) in names:
                path.unlink(missing_ok=True)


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
