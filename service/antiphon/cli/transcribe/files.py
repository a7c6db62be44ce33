"""Works through the files of `antiphon transcribe`: finds them, shows progress, writes results."""

import json
import sys
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from threading import Event

from rich.progress import Progress

from antiphon.cli.progress import bars
from antiphon.errors import InvalidRequest
from antiphon.transcripts import cautions, render
from antiphon_client import ApiError, Client, TranscribeOptions
from antiphon_client.types.transcription import ResponseFormat, TranscriptDone, Transcription

_SUFFIXES: dict[ResponseFormat, str] = {
    "text": ".txt", "verbose_json": ".json", "json": ".json", "srt": ".srt", "vtt": ".vtt",
}  # fmt: skip
# What a folder of recordings holds besides them. Anything else is tried, whatever its name.
_NOT_MEDIA = {
    *_SUFFIXES.values(), ".csv", ".db", ".docx", ".gif", ".html", ".ini", ".jpeg", ".jpg", ".jsonl",
    ".log", ".m3u", ".md", ".pdf", ".png", ".toml", ".tsv", ".xlsx", ".xml", ".yaml", ".zip",
}  # fmt: skip
_AT_ONCE = 4  # so that the worker has something to batch


@dataclass(frozen=True)
class FileTask:
    source: Path
    target: Path | None  # None: standard output


def plan_outputs(
    paths: Sequence[Path], output: Path | None, form: ResponseFormat | None
) -> tuple[ResponseFormat, list[FileTask]]:
    """The format, and where each result goes. An output folder mirrors the input folders."""
    found = dict(entry for path in paths for entry in _recordings(path))
    if not found:
        raise InvalidRequest(f"there are no recordings in {', '.join(map(str, paths))}")
    by_suffix = [name for name, end in _SUFFIXES.items() if output and output.suffix.lower() == end]
    if output and by_suffix and not output.is_dir():
        if len(found) > 1:
            raise InvalidRequest(f"{len(found)} files need a folder as --output, not {output}")
        return form or by_suffix[0], [FileTask(source, output) for source in found]
    form = form or "text"
    if output is None:
        if len(found) > 1 and form in ("srt", "vtt"):
            raise InvalidRequest("subtitles for several files need a folder: add --output DIR")
        return form, [FileTask(source, None) for source in found]
    if output.exists() and not output.is_dir():
        endings = ", ".join(dict.fromkeys(_SUFFIXES.values()))
        raise InvalidRequest(f"--output takes a folder or a file ({endings}), not {output}")
    stems = Counter(name.with_suffix("") for name in found.values())
    tasks, taken = [], Counter[Path]()
    for source, name in found.items():
        stem = name.with_suffix("") if stems[name.with_suffix("")] == 1 else name
        taken[stem] += 1
        copy = f"-{taken[stem]}" if taken[stem] > 1 else ""
        tasks.append(FileTask(source, output / f"{stem}{copy}{_SUFFIXES[form]}"))
    return form, tasks


def transcribe_all(
    client: Client, tasks: Sequence[FileTask], form: ResponseFormat, options: TranscribeOptions
) -> int:
    """Write results in order, and count the files that failed."""
    failures = 0
    stopping = Event()
    with bars() as progress, ThreadPoolExecutor(_AT_ONCE) as pool:
        overall = progress.add_task(f"{len(tasks)} files", total=len(tasks), visible=len(tasks) > 1)
        submitted = (
            pool.submit(_transcribe, client, task.source, options, progress, stopping)
            for task in tasks
        )
        ahead: deque[Future[Transcription]] = deque()
        try:
            for task in tasks:
                ahead.extend(islice(submitted, 2 * _AT_ONCE - len(ahead)))
                try:
                    _write(ahead.popleft().result(), task, form, labelled=len(tasks) > 1)
                except (ApiError, OSError) as error:
                    if isinstance(error, BrokenPipeError) or _concerns_every_file(error):
                        raise
                    print(f"{task.source}: {getattr(error, 'strerror', error)}", file=sys.stderr)
                    failures += 1
                progress.advance(overall)
        finally:
            stopping.set()
            pool.shutdown(wait=False, cancel_futures=True)
    return failures


def _recordings(path: Path) -> Iterator[tuple[Path, Path]]:
    """Each file, with its name below an output folder."""
    if not path.is_dir():
        yield path, Path(path.name)
        return
    for file in sorted(path.rglob("*")):
        name = file.relative_to(path)
        hidden = any(part.startswith(".") for part in name.parts)
        if file.is_file() and not hidden and file.suffix.lower() not in _NOT_MEDIA:
            yield file, name


def _transcribe(
    client: Client, source: Path, options: TranscribeOptions, progress: Progress, stopping: Event
) -> Transcription:
    bar = progress.add_task(source.name, total=None)
    try:
        for event in client.transcribe_stream(source, **options):
            if isinstance(event, TranscriptDone):
                result = event.result
            elif stopping.is_set():
                raise InterruptedError
            else:
                progress.update(bar, completed=event.seconds_done, total=event.duration)
    finally:
        progress.remove_task(bar)
    return result


def _concerns_every_file(error: Exception) -> bool:
    return isinstance(error, ApiError) and (
        error.status in (401, 403, 404)
        or error.param not in (None, "file", "channels", "audio_track")
    )


def _write(result: Transcription, task: FileTask, form: ResponseFormat, *, labelled: bool) -> None:
    for caution in cautions(result):
        print(f"{task.source}: warning: {caution}", file=sys.stderr)
    body = render(result, form)
    if form in ("json", "verbose_json"):
        named = {"file": str(task.source)} if labelled and not task.target else {}
        body = json.dumps(named | json.loads(body), ensure_ascii=False) + "\n"
    elif labelled and not task.target:
        body = f"{task.source}: {body}"
    if task.target:
        task.target.parent.mkdir(parents=True, exist_ok=True)
        task.target.write_text(body, encoding="utf-8")
    else:
        print(body.encode(errors="replace").decode(), end="", flush=True)
