"""Reads the file of `antiphon chat --predict`: a prompt a line, a table, or JSON."""

import csv
import io
import json
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from antiphon.chat.types import JsonSchema, Message
from antiphon.cli.chat.row_settings import generation_settings, response_schema
from antiphon.errors import StartupError
from antiphon_kernels.files import read_text

_PROMPT_KEYS = ("prompt", "text", "input", "question", "instruction")
_TABLE_SUFFIXES = (".csv", ".tsv", ".xls", ".xlsx", ".ods", ".parquet")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_MOST_TITLE_LINES = 10


@dataclass(frozen=True)
class PromptRecord:
    given: Any  # the line's text or JSON value, other fields included
    messages: tuple[Message, ...]
    reference: str | None = None  # the answer that the conversation ended with, held back
    settings: dict[str, Any] = field(default_factory=dict)  # the row's own, of a `Generation`
    json_schema: JsonSchema | None = None
    model: Any = None  # that the row asks for
    is_plain: bool = True  # nothing but its messages was read from it, and all of those are asked


def read_prompt_file(path: Path) -> list[PromptRecord]:
    """Blank lines are skipped. A line that cannot be read is a `StartupError` with its number."""
    if path.suffix.lower() in _TABLE_SUFFIXES:  # its heading and its other columns would be asked
        raise StartupError(
            f"{path} is a table. Save its prompts as .txt, one a line, or as .jsonl."
        )
    text = read_text(path)
    lines = {
        f"line {n}": line.strip() for n, line in enumerate(text.split("\n"), 1) if line.strip()
    }
    if not lines:
        raise StartupError(f"{path} holds no prompts.")
    whole = _json_or_none(text)
    first = next(iter(lines.values()))
    values = (whole, _json_or_none(first))
    if path.suffix.lower() not in _JSON_SUFFIXES and not any(map(_is_structured, values)):
        if (rows := _table_rows(path, text)) is None:
            return [PromptRecord(line, (Message("user", line),)) for line in lines.values()]
        lines = {place: json.dumps(row) for place, row in rows.items()}

    # A JSON file that is not in lines: one list, or one object, indented or not.
    if isinstance(whole, dict) or (isinstance(whole, list) and not _is_conversation(whole)):
        items = whole if isinstance(whole, list) else [whole]
        lines = {f"item {n}": json.dumps(item) for n, item in enumerate(items, 1)}
    elif whole is None and (first == "{" or (first[0] == "[" and first[-1] != "]")):
        lines = {"": text}  # it is damaged, and only parsing it whole shows where
    records = []
    for place, line in lines.items():
        try:
            records.append(_record(json.loads(line)))
        except json.JSONDecodeError as error:
            cause = f"not JSON ({error.msg}, at column {error.colno})"
            raise StartupError(f"{path}, {place or f'line {error.lineno}'}: {cause}.") from error
        except (ValueError, RecursionError) as error:
            raise StartupError(f"{path}, {place}: {error}.") from error
    return records


def _table_rows(path: Path, text: str) -> dict[str, dict[str, str]] | None:
    """The rows of a spreadsheet saved as text, by their place. None if the text is no table."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=_delimiter(path, text))
    try:
        rows = {f"line {reader.line_num}": row for row in reader if "".join(row).strip()}
    except csv.Error:
        return None
    heading, *body = rows.values() or [[]]
    if not any(cell.strip().lower() in _PROMPT_KEYS for cell in heading):
        widths = {len(row) for row in rows.values()}
        if body and len(widths) == 1 and all(sum(map(bool, row)) > 1 for row in rows.values()):
            raise StartupError(
                f'{path} is a table with tabs. Give the column to ask the heading "prompt", '
                "or save the prompts as .jsonl."
            )
        return None
    if not body:
        raise StartupError(f"{path} holds no prompts.")
    del rows[next(iter(rows))]
    for place, row in rows.items():
        if "".join(row[len(heading) :]).strip():
            raise StartupError(f"{path}, {place}: more cells than the heading has.")
    return {place: dict(zip(heading, row, strict=False)) for place, row in rows.items()}


def _delimiter(path: Path, text: str) -> str:
    """That of the heading, if there is one. Prose has a space after its commas, and so is none."""
    lines = ((n, line) for n, line in enumerate(text.lower().split("\n"), 1) if line.strip())
    for lines_above, (number, line) in enumerate(islice(lines, _MOST_TITLE_LINES)):
        for delimiter in "\t,;":
            cells = [cell.strip('"\r') for cell in line.split(delimiter)]
            if len(cells) < 2 or f"{delimiter} " in line or set(cells).isdisjoint(_PROMPT_KEYS):
                continue
            if lines_above:
                raise StartupError(
                    f"{path}, line {number}: this is a table's heading. Delete the lines above it."
                )
            return delimiter
    return "\t"


def _record(value: Any) -> PromptRecord:
    fields = _lower_keys(value) if isinstance(value, dict) else {}
    messages, answers = list(_messages(value)), list[str]()
    while messages and messages[-1].role == "assistant":
        answers.insert(0, messages.pop().content)
    if answers and not any(message.role == "user" for message in messages):
        raise ValueError("the conversation has an answer, but no user's message before it")
    extended = False
    if not fields.get("messages") and messages[-1].role == "user":
        asked = messages[-1].content
        subjects = _subjects(fields, asked)
        earlier = _history(fields.get("history") or [])
        messages[-1:] = [*earlier, Message("user", "\n\n".join([asked, *subjects]))]
        extended = bool(subjects or earlier)
    settings, schema = generation_settings(fields), response_schema(fields)
    return PromptRecord(
        value,
        tuple(messages),
        reference="\n".join(answers) if answers else None,
        settings=settings,
        json_schema=schema,
        model=fields.get("model") or None,
        is_plain=not (answers or extended or settings) and schema is None,
    )


def _subjects(fields: dict[str, Any], asked: str) -> list[str]:
    """What an instruction is about: Alpaca's `input`, or Dolly's and SQuAD's `context`."""
    given = (fields[key] for key in ("input", "context") if fields.get(key) not in (None, "", []))
    texts = [v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in given]
    # A "prompt" may have been made from the other fields, and then has them on lines of their own.
    return [text for text in texts if text.strip() and f"\n{text}\n" not in f"\n{asked}\n"]


def _history(pairs: Any) -> list[Message]:
    if not isinstance(pairs, list) or not all(isinstance(p, list) and len(p) == 2 for p in pairs):
        raise ValueError("history must be a list of [question, answer] pairs")
    turns = (turn for pair in pairs for turn in zip(("user", "assistant"), pair, strict=True))
    return [_message({"role": role, "content": content}) for role, content in turns]


def _json_or_none(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _is_structured(value: Any) -> bool:
    """Whether a file that holds or begins with `value` is JSON, whatever its name."""
    if isinstance(value, list):
        return bool(value) and all(isinstance(item, str | dict) for item in value)
    return isinstance(value, dict)


def _is_conversation(items: list[Any]) -> bool:
    return all(isinstance(item, dict) and "role" in _lower_keys(item) for item in items)


def _lower_keys(fields: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in fields.items()}


def _messages(value: Any) -> tuple[Message, ...]:
    if isinstance(value, str):
        return (Message("user", value),)
    if isinstance(value, list) and value:
        return tuple(map(_message, value))
    fields = _lower_keys(value) if isinstance(value, dict) else {}
    keys = [key for key in ("messages", *_PROMPT_KEYS) if fields.get(key) not in (None, "")]
    if not keys:
        raise ValueError(
            f"expected a string, or an object with one of messages, {', '.join(_PROMPT_KEYS)}"
        )
    if "instruction" in keys and not {"messages", "prompt", "question"} & set(keys):
        keys = ["instruction"]  # Alpaca's "input" follows it, and its "text" holds the answer
    if keys[0] not in ("messages", "prompt") and len(keys) > 1:
        raise ValueError(f'either of {" and ".join(keys)} could be the prompt; add a "prompt"')
    asked = fields[keys[0]]
    if not isinstance(asked, str | list) or not asked:
        raise ValueError(f"{keys[0]} must be a string or a list of messages")
    system = fields.get("system")
    opening = (_message({"role": "system", "content": system}),) if system else ()
    return (*opening, *_messages(asked))


def _message(value: Any) -> Message:
    fields = _lower_keys(value) if isinstance(value, dict) else {}
    role: Any = str(fields.get("role")).strip().lower()
    content = fields.get("content")
    if role not in ("system", "developer", "user", "assistant"):
        raise ValueError("a message's role must be system, user or assistant")
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        texts = [part.get("text") for part in content]
        content = "\n".join(texts) if all(isinstance(text, str) for text in texts) else None
    if not isinstance(content, str):
        raise ValueError(f"the content of a {role} message must be text")
    return Message("system" if role == "developer" else role, content)
