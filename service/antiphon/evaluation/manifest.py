"""Reads manifests: NeMo's JSON Lines of clips and what is said in them."""

import json
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from antiphon.audio import TrackChoice, read_audio
from antiphon.audio.tracks import DEFAULT_TRACK
from antiphon.errors import InvalidRequest
from antiphon.speech.arrays import Samples
from antiphon.speech.keyword_file import read_keyword_file
from antiphon_kernels.files import read_text

_EXAMPLE = '{"audio_filepath": "call.wav", "text": "what is said"}'
_KEYWORD_FIELDS = ("keywords", "biasing_list")
_NAMES_CLIPS = re.compile(r'\s*(?:\[\s*)?\{[^}]*"\s*audio_filepath\s*"', re.IGNORECASE)

NamedTranscript = tuple[str, str, str]  # a clip's name, what was said, and what was written


@dataclass(frozen=True)
class ManifestClip:
    name: str  # the audio's path, as the manifest has it
    path: Path
    text: str
    own_keywords: tuple[str, ...] = ()
    span: tuple[float, float | None] | None = None  # offset and duration, for part of a file
    shared_weights: Mapping[str, float] = field(default_factory=dict, hash=False)  # one for all
    own_weights: tuple[tuple[str, float], ...] = ()
    channel: int | None = None  # from 0; None is all of them

    @property
    def keywords(self) -> tuple[str, ...]:
        """Those to count: all but the suppressed."""
        return tuple(phrase for phrase, weight in self.keyword_weights().items() if weight >= 0)

    def keyword_weights(self, scale: float = 1.0) -> dict[str, float]:
        weights = {**dict.fromkeys(self.own_keywords, 1.0), **self.shared_weights}
        weights.update(self.own_weights)
        return {phrase: weight * scale for phrase, weight in weights.items()}

    def samples(self, sample_rate: int, track: TrackChoice = DEFAULT_TRACK) -> Samples:
        offset, duration = self.span or (0.0, None)
        try:
            samples = read_audio(self.path, sample_rate, offset, duration, self.channel, track)
        except InvalidRequest as error:
            raise InvalidRequest(f"{self.name}: {error}", param="file") from error
        if offset and not len(samples):
            raise InvalidRequest(f"{self.name}: the offset {offset} is past its end", param="file")
        return samples


def read_manifest(
    path: Path,
    keywords: Sequence[str] = (),
    keywords_file: Path | None = None,
    most_keywords: int | None = None,
) -> list[ManifestClip]:
    """Each clip gets its own line's keywords, those given, and those of the file.

    That file is one list of up to `most_keywords`, or JSON Lines with a list for each clip.
    """
    clips = [_clip(row, path.parent, where) for where, row in _rows(path)]
    if not clips:
        raise InvalidRequest(f"{path} lists no clips. Each line should look like {_EXAMPLE}")
    shared = dict.fromkeys(keywords, 1.0)
    own: dict[str, tuple[str, ...]] = {}
    weights: dict[str, tuple[tuple[str, float], ...]] = {}
    if keywords_file:
        if _NAMES_CLIPS.match(read_text(keywords_file)):
            for where, row in _rows(keywords_file):
                own[_name(row, where)] = _keywords(row, where)
                weights[_name(row, where)] = _weights(row, where)
            if not any(clip.name in own for clip in clips):
                raise InvalidRequest(f"{keywords_file} names no clip of {path}")
        else:
            shared |= read_keyword_file(keywords_file, most_keywords)
    return [
        replace(
            clip,
            own_keywords=clip.own_keywords + own.get(clip.name, ()),
            own_weights=clip.own_weights + weights.get(clip.name, ()),
            shared_weights=shared,
        )
        for clip in clips
    ]


def read_transcripts(path: Path) -> list[NamedTranscript]:
    """From rows with a `pred_text`, as `eval --output` and NeMo write them."""
    found = []
    for where, row in _rows(path):
        if not isinstance(text := row.get("pred_text"), str):
            raise InvalidRequest(f'{where}: expected a transcript in "pred_text"')
        found.append((_name(row, where), str(row.get("text", "")), text))
    return found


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
    weights, channel = _weights(row, where), _channel(row, where)
    return ManifestClip(
        name, path, text, _keywords(row, where), span, own_weights=weights, channel=channel
    )


def _channel(row: dict[str, Any], where: str) -> int | None:
    given = row.get("channel", row.get("channel_selector"))  # the second is NeMo's name
    if given in (None, "", "mix", "average"):
        return None
    if not re.fullmatch(r"\d{1,4}(\.0)?", str(given).strip()):
        raise InvalidRequest(f'{where}: "channel" must be a number from 0, not {given!r}')
    return int(float(given))


def _weights(row: dict[str, Any], where: str) -> tuple[tuple[str, float], ...]:
    given = row.get("keyword_weights") or {}
    if not isinstance(given, dict) or not all(
        type(weight) in (int, float) and abs(weight) <= 1000 for weight in given.values()
    ):
        raise InvalidRequest(
            f'{where}: "keyword_weights" must give each keyword a number from -1000 to 1000'
        )
    return tuple(given.items())


def _name(row: dict[str, Any], where: str) -> str:
    name = row.get("audio_filepath")
    if not isinstance(name, str) or not name.strip():
        raise InvalidRequest(f'{where}: "audio_filepath" must name an audio file')
    return name.strip()


def _keywords(row: dict[str, Any], where: str) -> tuple[str, ...]:
    listed: object = next((row[key] for key in _KEYWORD_FIELDS if row.get(key)), [])
    if not isinstance(listed, list) or not all(isinstance(item, str) for item in listed):
        raise InvalidRequest(f"{where}: the keywords must be a list of strings")
    return tuple(listed)


def _seconds(row: dict[str, Any], key: str, where: str) -> float | None:
    if row.get(key) is None:
        return None
    try:
        seconds = float(row[key])
    except (TypeError, ValueError, OverflowError):
        seconds = math.nan
    if not 0 <= seconds < 1e9:
        raise InvalidRequest(f'{where}: "{key}" must be a number of seconds, not {row[key]!r}')
    return seconds
