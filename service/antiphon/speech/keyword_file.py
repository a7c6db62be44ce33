"""Reads a file of keywords as people keep them: typed, pasted, or saved from a spreadsheet."""

import csv
import json
import logging
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from antiphon.errors import InvalidRequest
from antiphon_kernels.files import read_text
from antiphon_kernels.text.documents import AROUND_JSON, markup_name
from antiphon_kernels.text.lists import INNER_COMMA

_log = logging.getLogger(__name__)

_TERM_HEADING = re.compile(r"(key ?|hot ?)?(word|term|phrase)s?|names?|text|vocabulary|glossary")
_WEIGHT_HEADING = re.compile(r"(keyword.)?weights?|boost|score")
_ROWS_ABOVE_HEADER = 5
_JSON = re.compile(r"""\s*(\{\s*["'}]|\[\s*(["'\[\]{]))""")
_NO_ROW = re.compile(r"#+(\s.*)?|sep=.|[-=|:+\s]*|```\w*")  # a comment, Excel's hint, a rule
_BULLET = re.compile(r"(?:[-*+–—]\s|[•◦▪‣·\uf0b7])\s*(?:\[[ xX]\]\s+)?")
_NUMBERING = re.compile(r"\d+[.)]\s+")
_QUOTED = re.compile(r"""(?:["“„«]|\*\*|`)(.*?)(?:["”“»]|\*\*|`)|['‘](.*)['’]""")
_NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_COLON_BEFORE_WEIGHT = re.compile(rf"(?<=[^\W\d])\s*:\s*(?={_NUMBER.pattern}$)")  # Risdon:2
_HEAVY, _HEAVIEST = 10, 1000

Warn = Callable[[str], None]


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int | None) -> str:
        return "" if column is None or column >= len(self.cells) else self.cells[column]


class _Entry(NamedTuple):
    where: str
    term: str
    weight: str = ""


def read_keyword_file(path: Path, most: int | None = None) -> dict[str, float]:
    """Each keyword with its weight, 1 by default. What was a guess is logged as a warning."""
    return parse_keywords(
        read_text(path), str(path), most, partial(_log.warning, "%s: warning: %s", path)
    )


def parse_keywords(text: str, path: str, most: int | None, warn: Warn) -> dict[str, float]:
    """`path` names the text in errors."""
    if name := markup_name(text):
        raise InvalidRequest(f"{path} is {name}; save its keywords as plain text or CSV")
    weights: dict[str, float] = {}
    bare = AROUND_JSON.sub("", text)
    for entry in _json_entries(bare, path) if _JSON.match(bare) else _table_entries(text, warn):
        if term := " ".join(entry.term.split()):
            weights[term] = _weight(entry, path) if entry.weight else weights.get(term, 1.0)
        if most is not None and len(weights) > most:
            raise InvalidRequest(f"{path} lists more than {most:,} keywords (limits.keywords)")
    if not weights:
        raise InvalidRequest(f"{path} lists no keywords")
    if weights[heaviest := max(weights, key=weights.__getitem__)] > _HEAVY:
        warn(f"{weights[heaviest]:g} was read as the weight of {heaviest!r}; 1 is usual, 3 strong")
    return weights


def _weight(entry: _Entry, path: str) -> float:
    if _NUMBER.fullmatch(entry.weight):
        weight = float(entry.weight.replace(",", ".").replace("−", "-"))
        if abs(weight) <= _HEAVIEST:
            return weight
    raise InvalidRequest(
        f"{path}, {entry.where}: the weight of {entry.term[:60]!r} must be a number from "
        f"-{_HEAVIEST} to {_HEAVIEST}, not {entry.weight[:60]!r}"
    )


def _json_entries(text: str, path: str) -> Iterator[_Entry]:
    """From a list, an object of weights, or JSON Lines."""
    decoder, items, at = json.JSONDecoder(), list[Any](), 0
    visible = re.compile(r"\S")
    while start := visible.search(text, at):
        try:
            value, at = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise InvalidRequest(f"{path} begins as JSON, but is not valid: {error}") from None
        if isinstance(value, dict) and len(value) == 1:  # {"keywords": [...]}
            (inner,) = value.values()
            value = inner if isinstance(inner, list | dict) else value
        if isinstance(value, dict) and all(type(each) in (int, float) for each in value.values()):
            value = [list(pair) for pair in value.items()]
        items += value if isinstance(value, list) else [value]
    for number, item in enumerate(items, 1):
        fields = item
        if isinstance(item, dict):
            names, values = list(item), list(item.values())
            columns = _column(names, _TERM_HEADING), _column(names, _WEIGHT_HEADING)
            fields = [None if column is None else values[column] for column in columns]
        match fields:
            case str(term) | [str(term)] | [str(term), None]:
                yield _Entry(f"entry {number}", term)
            case [str(term), weight]:
                yield _Entry(f"entry {number}", term, str(weight))
            case _:
                raise InvalidRequest(
                    f"{path}, entry {number}: expected a keyword, or an object such as "
                    '{"keyword": "Risdon", "weight": 2}'
                )


def _table_entries(text: str, warn: Warn) -> Iterator[_Entry]:
    rows = _rows(text)
    if header := _header(rows, warn):
        rows = [row for row in rows if row.line > header.line and row.cells != header.cells]
        terms = _column(header.cells, _TERM_HEADING) or 0
        weights = _column(header.cells, _WEIGHT_HEADING)
        if weights is None and _holds_numbers(rows, terms + 1):
            weights = terms + 1
            warn(f"the column {header.cell(weights)!r} was read as weights")
    else:
        # A first column that is empty, or that numbers the rows, holds no terms.
        width = max((len(row.cells) for row in rows), default=0)
        worded = (at for at in range(width) if any(_is_term(row.cell(at)) for row in rows))
        terms = next(worded, 0)
        weights = terms + 1 if _holds_numbers(rows, terms + 1) else None
        if weights is None and not _is_table(rows, text):
            yield from _listed_entries(rows, warn)
            return
    for row in rows:
        if unread := [c for at, c in enumerate(row.cells) if c and at not in (terms, weights)]:
            warn(f"keywords are read from column {terms + 1}; {unread[0][:60]!r} on line "
                 f"{row.line}, and the like, are left out")  # fmt: skip
            break
    yield from (_Entry(f"line {row.line}", row.cell(terms), row.cell(weights)) for row in rows)


def _listed_entries(rows: list[_Row], warn: Warn) -> Iterator[_Entry]:
    """Every cell is a term, but for a number that follows one alone."""
    warned = False
    for line, cells in rows:
        terms = list(filter(None, cells))
        if len(terms) == 2 and _NUMBER.fullmatch(terms[1]):
            yield _Entry(f"line {line}", *terms)
            continue
        if len(terms) > 1 and (len(rows) > 1 or len(terms) == 2) and not warned:
            warned = True
            warn(f"line {line} was read as {len(terms)} keywords; if it is one, put it in quotes")
        yield from (_Entry(f"line {line}", term) for term in terms)


def _rows(text: str) -> list[_Row]:
    stripped = enumerate((line.strip(" \xa0\ufeff\u200b") for line in text.splitlines()), 1)
    lines = {number: line for number, line in stripped if not _NO_ROW.fullmatch(line)}
    # The number of "1. FC Köln" is part of it, unless most lines have one.
    is_numbered = 2 * sum(bool(_NUMBERING.match(line)) for line in lines.values()) > len(lines)
    for number, line in lines.items():
        if opening := (_NUMBERING if is_numbered else _BULLET).match(line):
            lines[number] = line[opening.end() :]
    unquoted = re.sub(r'"[^"\n]*"', "", "\n".join(lines.values()))
    delimiter = _delimiter(INNER_COMMA.sub("", unquoted).split("\n"))
    rows = (_Row(number, _cells(line, delimiter)) for number, line in lines.items())
    return [row for row in rows if any(row.cells)]


def _delimiter(lines: list[str]) -> str:
    """The mark that most lines have. A comma loses a tie, and before a space may be a term's."""
    unspaced = [line.replace(", ", "") for line in lines]
    counts = {mark: sum(mark in line for line in unspaced) for mark in "\t|;；、，,"}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else ","


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter in line or '"' in line:
        # No text holds a NUL, so it can stand for a comma that separates nothing.
        line = INNER_COMMA.sub("\0", line[: csv.field_size_limit()])
        parts = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        cells = [part.replace("\0", ",").strip() for part in parts]
    else:
        cells = _COLON_BEFORE_WEIGHT.sub("\0", line).strip().split("\0")
    return [quoted[quoted.lastindex or 0] if (quoted := _QUOTED.fullmatch(c)) else c for c in cells]


def _header(rows: list[_Row], warn: Warn) -> _Row | None:
    """Below a title, only a row that names both the terms and another column is taken for one."""
    for place, row in enumerate(rows[:_ROWS_ABOVE_HEADER]):
        named = list(filter(None, row.cells))
        if row is rows[-1] and _column(named, _WEIGHT_HEADING) is None:
            break
        has_title = place > 0
        if all(map(_is_term, named)) and _column(named, _TERM_HEADING) is not None:
            if has_title and len(named) < 2:
                continue
            if has_title or len(named) < 2:
                warn(
                    f"line {row.line}, {named[0]!r}, was read as a header; keywords begin below it"
                )
            return row
    if len(rows) > 1 and _is_term(rows[0].cell(1)) and _holds_numbers(rows[1:], 1):
        warn(f"line {rows[0].line}, {rows[0].cell(0)!r}, was read as a header")
        return rows[0]
    return None


def _column(names: list[str], heading: re.Pattern[str]) -> int | None:
    plain = (name.strip(" :").lower() for name in names)
    return next((at for at, name in enumerate(plain) if heading.fullmatch(name)), None)


def _is_term(cell: str) -> bool:
    return bool(cell) and not _NUMBER.fullmatch(cell)


def _holds_numbers(rows: list[_Row], column: int) -> bool:
    cells = [cell for row in rows if (cell := row.cell(column))]
    return bool(cells) and not any(map(_is_term, cells))


def _is_table(rows: list[_Row], text: str) -> bool:
    """A spreadsheet saves rows of one length, and unlike a writer puts no space after a comma."""
    widths = {len(row.cells) for row in rows}
    is_typed = re.search(r"^[^\t\n,;\"|]*[,;] ", text, re.MULTILINE)
    return len(rows) > 1 and len(widths) == 1 and not is_typed
