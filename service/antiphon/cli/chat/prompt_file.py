"""Reads the file of `antiphon chat --predict`: a prompt a line, a table, or JSON."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from antiphon.chat.types import JsonSchema, Message
from antiphon.cli.chat.row_settings import generation_settings, response_schema
from antiphon.cli.chat.row_template import RowTemplate, as_text
from antiphon.cli.chat.table_file import CSV_SUFFIXES, Row, Table, find_table, read_csv
from antiphon.errors import StartupError
from antiphon_kernels.files import read_text

_PROMPT_KEYS = ("prompt", "text", "input", "question", "instruction")
_BINARY_SUFFIXES = (".xls", ".xlsx", ".ods", ".parquet")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


@dataclass(frozen=True)
class PromptRecord:
    given: Any  # the line's text or JSON value, other fields included
    messages: tuple[Message, ...] = ()
    reference: str | None = None  # the answer that the conversation ended with, held back
    settings: dict[str, Any] = field(default_factory=dict)  # the row's own, of a `Generation`
    json_schema: JsonSchema | None = None
    is_plain: bool = True  # nothing but its messages was read from it, and all of those are asked
    place: str = ""  # in the file
    fault: str | None = None  # why it cannot be asked


class PromptFile(NamedTuple):
    prompts: list[PromptRecord]
    delimiter: str  # of a table


def read_prompt_file(
    path: Path, template: RowTemplate | None = None, model: str | None = None
) -> PromptFile:
    """A bad row gets a `fault`. It is a `StartupError` if all are bad.

    `model` is the run's, and the only one that a row may ask for.
    """
    rows, delimiter = _rows(path, template.columns if template else list(_PROMPT_KEYS))
    if not rows:
        raise StartupError(f"{path} holds no prompts.")
    if template and (readable := [row.value for row in rows if not row.fault]):
        template.check(dict.fromkeys(name for value in readable for name in _columns(value)))
    prompts = [_prompt(row, template, model) for row in rows]
    if all(prompt.fault for prompt in prompts):
        raise StartupError(f"{path}, {prompts[0].place}: {prompts[0].fault}.")
    return PromptFile(prompts, delimiter)


def _rows(path: Path, wanted: list[str]) -> Table:
    """Blank lines are skipped. A table's heading has one of the `wanted` columns."""
    if (suffix := path.suffix.lower()) in _BINARY_SUFFIXES:
        raise StartupError(f"{path} is a table that is not text. Save it as CSV.")
    text = read_text(path)
    numbered = enumerate(map(str.strip, text.split("\n")), 1)
    if not (lines := {number: line for number, line in numbered if line}):
        return Table([])
    if suffix in CSV_SUFFIXES:
        return read_csv(path, text, wanted)
    whole = _json_or_none(text)
    first = next(iter(lines.values()))
    if suffix not in _JSON_SUFFIXES and not any(map(_is_structured, (whole, _json_or_none(first)))):
        plain = Table([Row(f"line {number}", line) for number, line in lines.items()])
        return find_table(path, text, wanted) or plain

    # A JSON file that is not in lines: one list, or one object, indented or not.
    if isinstance(whole, dict) or (isinstance(whole, list) and not _is_conversation(whole)):
        items = whole if isinstance(whole, list) else [whole]
        return Table([Row(f"item {number}", item) for number, item in enumerate(items, 1)])
    if whole is None and (first == "{" or (first[0] == "[" and first[-1] != "]")):
        lines = {1: text}  # it is damaged, and only parsing it whole shows where
    return Table([_json_row(number, line) for number, line in lines.items()])


def _json_row(number: int, text: str) -> Row:
    try:
        return Row(f"line {number}", json.loads(text))
    except json.JSONDecodeError as error:
        cause = f"not JSON ({error.msg}, at column {error.colno})"
        return Row(f"line {number + error.lineno - 1}", text, cause)
    except (ValueError, RecursionError) as error:
        return Row(f"line {number}", text, str(error))


def _columns(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {"prompt": value}


def _prompt(row: Row, template: RowTemplate | None, model: str | None) -> PromptRecord:
    """With a template, columns are only data: a "temperature" may well be a patient's."""
    try:
        if row.fault:
            raise ValueError(row.fault)
        if template:
            asked = Message("user", template.fill(_columns(row.value)))
            return PromptRecord(row.value, (asked,), place=row.place)
        return replace(_record(row.value, model), place=row.place)
    except (ValueError, RecursionError) as error:
        return PromptRecord(row.value, is_plain=False, place=row.place, fault=str(error))


def _record(value: Any, model: str | None) -> PromptRecord:
    fields = _lower_keys(value) if isinstance(value, dict) else {}
    if model and (fields.get("model") or model) != model:
        raise ValueError(
            f"the row asks for the model {fields['model']}, and this run has {model}; "
            'name that model, or rename the "model" field'
        )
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
        is_plain=not (answers or extended or settings) and schema is None,
    )


def _subjects(fields: dict[str, Any], asked: str) -> list[str]:
    """What an instruction is about: Alpaca's `input`, or Dolly's and SQuAD's `context`."""
    given = (fields[key] for key in ("input", "context") if fields.get(key) not in (None, "", []))
    texts = map(as_text, given)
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
        if empty := [key for key in _PROMPT_KEYS if key in fields]:
            raise ValueError(f"the {empty[0]} is empty")
        hint = f"; --row-template can make a prompt of {', '.join(fields)[:200]}" if fields else ""
        raise ValueError(
            f"expected a string, or a row with one of messages, {', '.join(_PROMPT_KEYS)}{hint}"
        )
    if "instruction" in keys and not {"messages", "prompt", "question"} & set(keys):
        keys = ["instruction"]  # Alpaca's "input" follows it, and its "text" holds the answer
    if keys[0] not in ("messages", "prompt") and len(keys) > 1:
        raise ValueError(
            f'either of {" and ".join(keys)} could be the prompt; add a "prompt", '
            "or give a --row-template"
        )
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
