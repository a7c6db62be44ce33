"""Where a command writes its results: checks before any work, and the writing itself."""

import io
import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from antiphon.errors import InvalidRequest
from antiphon_kernels.files import atomic_write


def refuse_overwriting(outputs: Iterable[Path | None], inputs: Iterable[Path | str | None]) -> None:
    """Refuse an output that is one of the inputs, by whatever path or link."""
    read = {_inode(path): path for path in inputs if path}
    for output in outputs:
        if output and output.is_file() and (source := read.get(_inode(output))):
            raise InvalidRequest(f"{output} is the input {source}, and would be overwritten")


def is_standard_output(path: Path) -> bool:
    return (inode := _inode(path)) is not None and inode == _inode(1)


def result_stream() -> TextIO:
    """Standard output, in UTF-8 if the locale is ASCII: escapes would spoil JSON and subtitles."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding == "ascii":
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    return sys.stdout


def write_output(target: Path, content: bytes) -> None:
    """A file is replaced whole or not at all. A link, a pipe or a device stays what it is."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.exists() and not target.is_file():
        target.write_bytes(content)
        return
    with atomic_write(real := target.resolve()) as file:
        file.write(content)
        if real.exists():
            shutil.copymode(real, file.name)


def _inode(file: Path | str | int) -> tuple[int, int] | None:
    try:
        status = os.stat(file)  # noqa: PTH116 (it may be a descriptor)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino
