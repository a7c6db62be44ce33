"""Checks on the files that a command is told to write, made before any work."""

import os
from collections.abc import Iterable
from pathlib import Path

from antiphon.errors import InvalidRequest


def refuse_overwriting(outputs: Iterable[Path | None], inputs: Iterable[Path | str | None]) -> None:
    """Refuse an output that is one of the inputs, by whatever path or link."""
    read = {_inode(path): path for path in inputs if path}
    for output in outputs:
        if output and output.is_file() and (source := read.get(_inode(output))):
            raise InvalidRequest(f"{output} is the input {source}, and would be overwritten")


def is_standard_output(path: Path) -> bool:
    return (inode := _inode(path)) is not None and inode == _inode(1)


def _inode(file: Path | str | int) -> tuple[int, int] | None:
    try:
        status = os.stat(file)  # noqa: PTH116 (it may be a descriptor)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino
