"""Reads the file of `antiphon chat --predict`: plain text with a prompt a line, or JSON."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from antiphon.chat.types import Message
from antiphon.errors import StartupError
from antiphon_kernels.files import read_text

_PROMPT_KEYS = ("prompt", "text", "input", "question", "instruction")
_TABLE_SUFFIXES = (".csv", ".tsv", ".xls", ".xlsx", ".ods", ".parquet")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


@dataclass(frozen=True)
class PromptRecord:
    given: Any  # the line's text or JSON value, other fields included
    messages: tuple[Message, ...]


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
        return [PromptRecord(line, (Message("user", line),)) for line in lines.values()]

    # A JSON file that is not in lines: one list, or one object, indented or not.
    if isinstance(whole, dict) or (isinstance(whole, list) and not _is_conversation(whole)):
        items = whole if isinstance(whole, list) else [whole]
        lines = {f"item {n}": json.dumps(item) for n, item in enumerate(items, 1)}
    elif whole is None and (first == "{" or (first[0] == "[" and first[-1] != "]")):
        lines = {"": text}  # it is damaged, and only parsing it whole shows where
    records = []
    for place, line in lines.items():
        try:
            value = json.loads(line)
            records.append(PromptRecord(value, _messages(value)))
        except json.JSONDecodeError as error:
            cause = f"not JSON ({error.msg}, at column {error.colno})"
            raise StartupError(f"{path}, {place or f'line {error.lineno}'}: {cause}.") from error
        except (ValueError, RecursionError) as error:
            raise StartupError(f"{path}, {place}: {error}.") from error
    return records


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
