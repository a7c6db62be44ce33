"""The SHA-256 of a file, by which LMs and recordings are known."""

import hashlib
from pathlib import Path


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_intact(path: Path, digest: str | None) -> bool:
    try:
        return file_digest(path) == digest
    except OSError:
        return False
