"""Finds the files of `antiphon transcribe`, and chooses where each result goes."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from antiphon.cli.outputs import is_standard_output, refuse_overwriting
from antiphon.cli.transcribe.journal import JOURNAL_NAME
from antiphon.errors import InvalidRequest
from antiphon.system.wording import list_some
from antiphon_client.types.transcription import ResponseFormat, Transcription

_SUFFIXES: dict[ResponseFormat, str] = {
    "text": ".txt", "verbose_json": ".json", "json": ".json", "srt": ".srt", "vtt": ".vtt",
    "diarized_json": ".json",
}  # fmt: skip
# What a folder of recordings holds besides them. Anything else is tried, whatever its name.
_NOT_MEDIA = {
    *_SUFFIXES.values(), ".csv", ".db", ".docx", ".gif", ".html", ".ini", ".jpeg", ".jpg", ".jsonl",
    ".log", ".m3u", ".md", ".pdf", ".png", ".toml", ".tsv", ".xlsx", ".xml", ".yaml", ".zip",
    ".bak",
}  # fmt: skip
_SKIPPED_SHOWN = 20


@dataclass(frozen=True)
class FileTask:
    source: Path
    target: Path | None  # None: standard output


def plan_outputs(
    paths: Sequence[Path],
    output: Path | None,
    form: ResponseFormat | None,
    other_inputs: Sequence[Path | str | None] = (),
) -> tuple[ResponseFormat, list[FileTask]]:
    """The format, and where each result goes. An output folder mirrors the input folders."""
    skipped: list[Path] = []
    found = dict(entry for path in paths for entry in _recordings(path, skipped))
    if not found:
        raise InvalidRequest(f"there are no recordings in {', '.join(map(str, paths))}")
    refuse_overwriting([output], [*found, *other_inputs])
    form, tasks = _place(found, output, form)
    targets = {task.target for task in tasks if task.target}
    refuse_overwriting(targets, [*found, *other_inputs])
    for target in sorted(targets):
        if target.suffix.lower() == ".json" and _holds_other_data(target):
            raise InvalidRequest(
                f"{target} is not a transcript, and would be overwritten: choose another --output"
            )
    if others := [path for path in skipped if path not in targets]:
        shown = list_some(others, _SKIPPED_SHOWN)
        print(f"Skipped, as hidden or not recordings: {shown}", file=sys.stderr)
    return form, tasks


def _place(
    found: dict[Path, Path], output: Path | None, form: ResponseFormat | None
) -> tuple[ResponseFormat, list[FileTask]]:
    by_suffix = [name for name, end in _SUFFIXES.items() if output and output.suffix.lower() == end]
    if output and is_standard_output(output):
        output, form = None, form or next(iter(by_suffix), None)
    is_stream = output is not None and (output.is_fifo() or output.is_char_device())
    if output and (by_suffix or is_stream) and not output.is_dir():
        if len(found) > 1:
            raise InvalidRequest(f"{len(found)} files need a folder as --output, not {output}")
        form = form or (by_suffix[0] if by_suffix else "text")
        return form, [FileTask(source, output) for source in found]
    form = form or "text"
    if output is None:
        if len(found) > 1 and form in ("srt", "vtt"):
            raise InvalidRequest("subtitles for several files need a folder: add --output DIR")
        return form, [FileTask(source, None) for source in found]
    if output.exists() and not output.is_dir():
        endings = ", ".join(dict.fromkeys(_SUFFIXES.values()))
        raise InvalidRequest(f"--output takes a folder or a file ({endings}), not {output}")
    stems = Counter(name.with_suffix("") for name in found.values())
    tasks, taken = [], set[str]()
    for source, name in found.items():
        stem = name.with_suffix("") if stems[name.with_suffix("")] == 1 else name
        free, copies = str(stem), 1
        while free.casefold() in taken:
            copies += 1
            free = f"{stem}-{copies}"
        taken.add(free.casefold())  # some file systems ignore case
        tasks.append(FileTask(source, output / f"{free}{_SUFFIXES[form]}"))
    return form, tasks


def _recordings(path: Path, skipped: list[Path]) -> Iterator[tuple[Path, Path]]:
    """Each file, with its name below an output folder."""
    if path.is_dir():
        yield from ((file, file.relative_to(path)) for file in _walk(path, (), skipped))
    else:
        yield path, Path(path.name)


def _walk(folder: Path, above: tuple[Path, ...], skipped: list[Path]) -> Iterator[Path]:
    """Follows links. What cannot be read is given too, so that it fails by name."""
    above = (*above, folder.resolve())
    try:
        entries = sorted(folder.iterdir())
    except OSError:
        yield folder
        return
    for entry in entries:
        if entry.name == JOURNAL_NAME:
            continue
        if entry.name.startswith("."):
            skipped.append(entry)
        elif entry.is_dir():
            if not any(each.is_relative_to(entry.resolve()) for each in above):
                yield from _walk(entry, above, skipped)
            else:  # a link back up
                skipped.append(entry)
        elif entry.suffix.lower() in _NOT_MEDIA or (entry.exists() and not entry.is_file()):
            skipped.append(entry)
        else:
            yield entry


def _holds_other_data(path: Path) -> bool:
    """Whether this JSON file has something in it that is not one of our transcripts."""
    if not path.is_file() or not path.stat().st_size:
        return False
    try:
        Transcription.model_validate_json(path.read_bytes())
    except ValueError:
        return True
    return False
