"""Writes a transcript where it belongs: whole or not at all, and over nothing that is then lost."""

import json
import shutil
import sys
from itertools import count
from pathlib import Path

from antiphon.cli.outputs import result_stream, write_output
from antiphon.transcripts import render
from antiphon_client.types.subtitles import SubtitleLayout
from antiphon_client.types.transcription import ResponseFormat, Transcription


def result_text(
    result: Transcription, form: ResponseFormat, layout: SubtitleLayout, label: Path | None
) -> str:
    """`label` names the recording, where the results of several share an output."""
    body = render(result, form, layout)
    if form.endswith("json"):
        named = {"file": str(label)} if label else {}
        return json.dumps(named | json.loads(body), ensure_ascii=False) + "\n"
    return f"{label}: {body}" if label else body


def print_result(body: str) -> None:
    print(body.encode(errors="replace").decode(), end="", file=result_stream(), flush=True)


def write_result(target: Path, body: str) -> None:
    if target.suffix.lower() != ".json":
        _keep_original(target, body)
    write_output(target, body.encode())


def _keep_original(target: Path, body: str) -> None:
    """Text and subtitles do not show who wrote them, so what they would replace is kept."""
    if target.is_file() and target.read_bytes() not in (b"", body.encode()):
        numbers = ("" if number == 1 else f".{number}" for number in count(1))
        backups = (target.with_name(f"{target.name}{number}.bak") for number in numbers)
        backup = next(each for each in backups if not each.exists())
        shutil.copy2(target, backup)
        print(f"{target}: replaced; what it held is in {backup.name}", file=sys.stderr)
