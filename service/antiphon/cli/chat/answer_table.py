"""The answers of `--predict` as CSV, written from the JSON Lines that a run resumes from."""

import csv
import io
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from antiphon.cli.chat.row_template import as_text, column_key
from antiphon.errors import StartupError
from antiphon_kernels.files import atomic_write

# What a spreadsheet would run as a formula. A signed number is none.
_FORMULA = re.compile(r"\s*(?![-+][\d.]+(e[-+]?\d+)?\Z)[-+=@]")


def check_untouched(table: Path, journal: Path) -> None:
    """A table gets its journal's time when it is written, so a later time means an edit."""
    if not table.exists():
        return
    if not journal.exists():
        raise StartupError(f"{table} is not from this run. Move it, or choose another --output.")
    if table.stat().st_mtime_ns > journal.stat().st_mtime_ns:
        raise StartupError(
            f"{table} has changed since it was written. Move it, and it is made anew "
            f"from {journal}."
        )


def write_table(
    table: Path, journal: Path, records: Sequence[dict[str, Any]], delimiter: str
) -> None:
    """Each input's own columns, and then what the run added."""
    inputs = [
        r["input"] if isinstance(r["input"], dict) else {"prompt": r["input"]} for r in records
    ]
    own = list(dict.fromkeys(name for row in inputs for name in row))
    fields = (r["parsed"] for r in records if isinstance(r.get("parsed"), dict))
    keys = list(dict.fromkeys(key for parsed in fields for key in parsed))
    used = {name for record in records for name, value in record.items() if value}
    before = [name for name in ("repeat", "reference", "reasoning") if name in used]
    added = [*before, "answer", *(f"answer.{key}" for key in keys), "finish_reason", "error"]

    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t" if table.suffix.lower() == ".tsv" else delimiter)
    writer.writerow([*own, *(_unused(name, own) for name in added)])
    for record, row in zip(records, inputs, strict=True):
        parsed = record["parsed"] if isinstance(record.get("parsed"), dict) else {}
        values = record | {f"answer.{key}": value for key, value in parsed.items()}
        cells = (as_text(values.get(name)) for name in added)
        quiet = ("'" + cell if _FORMULA.match(cell) else cell for cell in cells)
        writer.writerow([*(as_text(row.get(name)) for name in own), *quiet])
    try:
        with atomic_write(table) as file:
            # Without the byte-order mark, Excel takes UTF-8 for the system's own encoding.
            file.write(text.getvalue().encode("utf-8-sig", errors="backslashreplace"))
            file.flush()
            os.utime(file.fileno(), ns=(journal.stat().st_mtime_ns,) * 2)
    except OSError as error:
        message = f"Cannot write {table}: {error.strerror}. The answers are in {journal}."
        raise StartupError(message) from error


def _unused(name: str, taken: Sequence[str]) -> str:
    """A data set often has an `answer` of its own."""
    keys = set(map(column_key, taken))
    while column_key(name) in keys:
        name = f"model_{name}"
    return name
