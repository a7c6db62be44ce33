"""Finding a set's files, and reading its rows. The peers' environment can import this too."""

import json
import os
from pathlib import Path
from typing import Any


def manifest_path(name: str) -> Path:
    """A manifest's path, given either that or the name of a set under ANTIPHON_TEST_DATA."""
    if Path(name).is_file():
        return Path(name)
    path = Path(os.environ.get("ANTIPHON_TEST_DATA", ".")) / "speech" / name / "manifest.jsonl"
    if not path.is_file():
        raise SystemExit(f"{name} is neither a manifest nor a set under ANTIPHON_TEST_DATA/speech")
    return path


def keywords_beside(manifest: Path) -> Path | None:
    """A list for each clip, or else one for all, if the set has either."""
    beside = (manifest.with_name(name) for name in ("keywords.jsonl", "terms.txt"))
    return next(filter(Path.exists, beside), None)


def read_rows(path: Path) -> list[dict[str, Any]]:
    """JSON Lines, with the fields that `read_manifest` leaves out."""
    lines = path.read_text(encoding="utf-8-sig").split("\n")
    return [json.loads(line) for line in lines if line.strip()]


def rows_by_clip(path: Path) -> dict[str, dict[str, Any]]:
    return {row["audio_filepath"]: row for row in read_rows(path)}
