"""Finds the heading and the rows of a spreadsheet that was saved as text."""

import csv
import logging
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from antiphon.cli.chat.row_template import column_key
from antiphon.errors import StartupError

log = logging.getLogger(__name__)

CSV_SUFFIXES = (".csv", ".tsv")
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\0"  # no text holds one, so a lone column's commas stay in its cells
_MOST_TITLE_LINES = 10


class Row(NamedTuple):
    place: str  # such as "line 3"
    value: Any  # its cells by their headings, or a JSON value, or else its text
    fault: str | None = None


class Table(NamedTuple):
    rows: list[Row]
    delimiter: str = ","


class _Cells(NamedTuple):
    line: int
    cells: list[str]
    fault: str | None = None


def read_csv(path: Path, text: str, wanted: Collection[str]) -> Table:
    """The heading is the first line with a `wanted` column, or else the first of the widest."""

    def matches(cells: list[str]) -> int:
        return sum(column_key(cell) in wanted for cell in cells)

    def merit(candidate: tuple[_Cells, str]) -> tuple[int, ...]:
        (line, cells, _), _ = candidate
        width = sum(map(bool, cells))
        return (1, -line, matches(cells), len(cells)) if matches(cells) else (0, width, -line)

    top = ((row, d) for d in _DELIMITERS for row in islice(_split(text, d), _MOST_TITLE_LINES))
    heading, delimiter = max(top, key=merit, default=(_Cells(0, []), ","))
    if heading.cells and next(_split(text, delimiter)) != heading:
        log.warning("%s: line %d is read as the heading, below a title.", path, heading.line)
    splitter = delimiter if heading.cells[1:] else _NO_DELIMITER
    below = (
        row for row in _split(text, splitter, True, heading.line) if row.cells != heading.cells
    )
    names = [cell.strip() for cell in heading.cells]
    counts = Counter(map(column_key, names))
    if twice := [name for name in wanted if counts[name] > 1]:
        raise StartupError(f'{path}, line {heading.line}: two columns are named "{twice[0]}".')
    return Table([*_named(_distinct(names), below, padded=True)], delimiter)


def find_table(path: Path, text: str, wanted: Collection[str]) -> Table | None:
    """In a file whose name does not say that it is one. None if it is lines of text."""
    delimiter = _delimiter(path, text, wanted)
    rows = list(_split(text, delimiter, is_csv=False))
    if rows and any(column_key(cell) in wanted for cell in rows[0].cells):
        return Table([*_named(rows[0].cells, iter(rows[1:]), padded=False)], delimiter)
    widths = {len(row.cells) for row in rows}
    if rows[1:] and len(widths) == 1 and all(sum(map(bool, row.cells)) > 1 for row in rows):
        raise StartupError(
            f'{path} is a table with tabs. Give the column to ask the heading "prompt", '
            "or name its columns in --row-template."
        )
    return None


def _delimiter(path: Path, text: str, wanted: Collection[str]) -> str:
    """That of the heading, if there is one. Prose has a space after its commas, and so is none."""
    lines = ((n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip())
    for lines_above, (number, line) in enumerate(islice(lines, _MOST_TITLE_LINES)):
        for delimiter in "\t,;":
            cells = [column_key(cell.strip('"')) for cell in line.split(delimiter)]
            if len(cells) < 2 or f"{delimiter} " in line or set(cells).isdisjoint(wanted):
                continue
            if lines_above:
                raise StartupError(
                    f"{path}, line {number}: this is a table's heading. Delete the lines above it, "
                    "or save the file as .csv."
                )
            return delimiter
    return "\t"


def _split(text: str, delimiter: str, is_csv: bool = True, start: int = 0) -> Iterator[_Cells]:
    """The rows that are not blank. One with a stray quote costs its first line, and no others."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = text.split("\n")
    while start < len(lines):
        rest = (lines[number] + "\n" for number in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, strict=is_csv, skipinitialspace=is_csv)
        try:
            cells = next(reader)
        except csv.Error:
            yield _Cells(start + 1, [lines[start]], "a quote is not closed, or text follows it")
            start += 1
        else:
            if "".join(cells).strip():
                yield _Cells(start + 1, cells)
            start += reader.line_num


def _distinct(names: list[str]) -> list[str]:
    """A name that has been used gets a number, as pandas gives it."""
    seen = Counter[str]()
    distinct = []
    for name in names:
        count = seen[column_key(name)]
        distinct.append(f"{name}.{count}" if count else name)
        seen[column_key(name)] += 1
    return distinct


def _named(heading: list[str], rows: Iterator[_Cells], *, padded: bool) -> Iterator[Row]:
    for line, cells, fault in rows:
        padding = [""] * (len(heading) - len(cells)) * padded
        value: dict[str, Any] = dict(zip(heading, cells + padding, strict=False))
        if "".join(extra := cells[len(heading) :]).strip():
            fault = "more cells than the heading has; put a cell that holds a separator in quotes"
            value["extra_cells"] = extra
        yield Row(f"line {line}", value, fault)
