"""Reads manifests: NeMo's JSON Lines of clips and what is said in them."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from antiphon.audio import read_audio
from antiphon.errors import InvalidRequest
from antiphon.speech.arrays import Samples
from antiphon_kernels.files import read_text

_EXAMPLE = '{"audio_filepath": "call.wav", "text": "what is said"}'
_KEYWORD_FIELDS = ("keywords", "biasing_list")


@dataclass(frozen=True)
class ManifestClip:
    name: str  # the audio's path, as the manifest has it
    path: Path
    text: str
    keywords: tuple[str, ...] = ()
    span: tuple[float, float | None] | None = None  # offset and duration, for part of a file

    def samples(self, sample_rate: int) -> Samples:
        offset, duration = self.span or (0.0, None)
        try:
            samples = read_audio(self.path, sample_rate, offset, duration)
        except InvalidRequest as error:
            raise InvalidRequest(f"{self.name}: {error}", param="file") from error
        if offset and not len(samples):
            raise InvalidRequest(f"{self.name}: the offset {offset} is past its end", param="file")
        return samples


def read_manifest(
    path: Path, keywords: Sequence[str] = (), keywords_file: Path | None = None
) -> list[ManifestClip]:
    """Each clip gets its own line's keywords, those given, and those of the file.

    That file has one keyword on each line, or is JSON Lines with a list for each clip.
    """
    clips = [_clip(row, path.parent, where) for where, row in _rows(path)]
    if not clips:
        raise InvalidRequest(f"{path} lists no clips. Each line should look like {_EXAMPLE}")
    shared = list(keywords)
    own: dict[str, tuple[str, ...]] = {}
    if keywords_file:
        lines = [line.strip() for line in read_text(keywords_file).splitlines() if line.strip()]
        if not lines:
            raise InvalidRequest(f"{keywords_file} lists no keywords")
        if "".join(lines[:2]).startswith(("{", "[{")):
            own = {_name(row, where): _keywords(row, where) for where, row in _rows(keywords_file)}
            if not any(clip.name in own for clip in clips):
                raise InvalidRequest(f"{keywords_file} names no clip of {path}")
        else:
            shared += lines
    return [
        replace(clip, keywords=(*clip.keywords, *own.get(clip.name, ()), *shared)) for clip in clips
    ]


def _rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object, with its place for messages. A JSON array will do as well as lines."""
    text = read_text(path)
    if text.lstrip().startswith("["):
        entries = enumerate(_parse(text, str(path)), 1)
        rows = [(f"{path}, entry {number}", row) for number, row in entries]
    else:
        lines = {f"{path}, line {n}": line for n, line in enumerate(text.split("\n"), 1)}
        rows = [(where, _parse(line, where)) for where, line in lines.items() if line.strip()]
    for where, row in rows:
        if not isinstance(row, dict):
            raise InvalidRequest(f"{where}: expected an object like {_EXAMPLE}")
        yield where, {key.strip().lower(): value for key, value in row.items()}


def _parse(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise InvalidRequest(f"{where}: expected JSON like {_EXAMPLE} ({cause})") from None


def _clip(row: dict[str, Any], folder: Path, where: str) -> ManifestClip:
    name, text = _name(row, where), row.get("text")
    if not isinstance(text, str):
        raise InvalidRequest(f'{where}: "text" must hold what is said in the clip')
    places = (folder / os.path.expanduser(name), Path(name), folder / name.replace("\\", "/"))  # noqa: PTH111
    path = next(filter(os.path.isfile, places), None)
    if path is None:
        raise InvalidRequest(f"{where}: there is no file {places[0]}")
    offset = _seconds(row, "offset", where)
    span = None if offset is None else (offset, _seconds(row, "duration", where) or None)
    return ManifestClip(name, path, text, _keywords(row, where), span)


def _name(row: dict[str, Any], where: str) -> str:
    name = row.get("audio_filepath")
    if not isinstance(name, str) or not name.strip():
        raise InvalidRequest(f'{where}: "audio_filepath" must name an audio file')
    return name.strip()


def _keywords(row: dict[str, Any], where: str) -> tuple[str, ...]:
    listed: object = next((row[field] for field in _KEYWORD_FIELDS if row.get(field)), [])
    if not isinstance(listed, list) or not all(isinstance(item, str) for item in listed):
        raise InvalidRequest(f"{where}: the keywords must be a list of strings")
    return tuple(listed)


def _seconds(row: dict[str, Any], field: str, where: str) -> float | None:
    if row.get(field) is None:
        return None
    try:
        seconds = float(row[field])
    except (TypeError, ValueError, OverflowError):
        seconds = math.nan
    if not 0 <= seconds < 1e9:
        raise InvalidRequest(f'{where}: "{field}" must be a number of seconds, not {row[field]!r}')
    return seconds
