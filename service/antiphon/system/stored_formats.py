"""Reads the data folder's JSON files, each of which carries the version of its format."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from antiphon.errors import InvalidRequest
from antiphon_kernels.errors import TextError
from antiphon_kernels.files import decode_text


class LaterFormat(ValueError):
    """A later release wrote the file, so it is not damaged, and must be left as it is."""


def parse_versioned(raw: bytes, path: Path, newest: int) -> dict[str, Any]:
    """Raises `ValueError` or `TextError`."""
    content: dict[str, Any] = msgspec.json.decode(decode_text(raw, path), type=dict)
    version = content.get("version")
    if isinstance(version, int) and version > newest:
        raise LaterFormat(f"its format is version {version}, from a later release")
    if version not in range(1, newest + 1):
        raise ValueError(f"its format is version {version}, which is unknown")
    return content


def refuse_later_format(path: Path, newest: int, refusal: str) -> None:
    """Call before a file is replaced or deleted. One that is missing or damaged may be."""
    with suppress(OSError, ValueError, TextError):
        try:
            parse_versioned(path.read_bytes(), path, newest)
        except LaterFormat as error:
            raise InvalidRequest(f"{refusal}: {error}", param="name") from error
