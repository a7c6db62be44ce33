"""Writes tools, calls and results into a conversation, where its template cannot.

Messages here are the dicts that templates take, and their text is already escaped.
"""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from antiphon.chat.tools.formats import ToolFormat
from antiphon.chat.types import Message, Tool, ToolCall
from antiphon.errors import InvalidRequest

Entry = dict[str, Any]

_MOST_LEVELS = 64  # of a call's arguments
_TAGGED_RESULT = "<tool_response>\n{text}\n</tool_response>"
_PLAIN_RESULT = "The function {name} returned: {text}"
_GO_ON = "\nUse that to answer my question, in plain words."
_TAG = re.compile(r"<(?=/?tool_(?:response|call)>)")


def tool_entry(tool: Tool) -> Entry:
    parameters = tool.parameters or {"type": "object", "properties": {}}
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def call_fields(messages: Sequence[Message]) -> Iterator[Entry]:
    """For each message, what it has besides its role and content."""
    names: dict[str | None, str] = {}
    for number, message in enumerate(messages):
        names.update((call.id, call.name) for call in message.tool_calls)
        if message.role != "tool":
            yield (
                {"tool_calls": [*map(_call_entry, message.tool_calls)]}
                if message.tool_calls
                else {}
            )
        elif message.tool_call_id in names:
            yield {"tool_call_id": message.tool_call_id, "name": names[message.tool_call_id]}
        else:
            raise InvalidRequest(
                "A tool's message needs the tool_call_id of a call in an earlier message.",
                param=f"messages[{number}].tool_call_id",
            )


def _call_entry(call: ToolCall) -> Entry:
    function = {"name": call.name, "arguments": _parsed(call.arguments)}
    return {"id": call.id, "type": "function", "function": function}


def _parsed(arguments: str) -> Any:
    """What no template could write out stays text: a model wrote it, and its result may say so."""
    try:
        value = json.loads(arguments or "{}")
        json.dumps(value, ensure_ascii=False).encode()  # an escape can spell a lone surrogate
    except (ValueError, RecursionError):
        return arguments
    level = [value]
    for _ in range(_MOST_LEVELS):
        nests = (item for item in level if isinstance(item, dict | list))
        level = [
            item for nest in nests for item in (nest.values() if isinstance(nest, dict) else nest)
        ]
    return arguments if level else value


def describe_tools(tools: Sequence[Entry], tool_format: ToolFormat) -> str:
    listing = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    example = tool_format.write([("FUNCTION", {"PARAMETER": "VALUE"})])
    return (
        f"You can call these functions:\n{listing}\n\n"
        f"To call one, reply in this form, and wait for its result:\n{example}\n"
        "If you need no function, answer as usual."
    )


def calls_as_text(entries: Sequence[Entry], tool_format: ToolFormat) -> Iterator[Entry]:
    for entry in entries:
        if functions := [call["function"] for call in entry.get("tool_calls", ())]:
            calls = tool_format.write([(each["name"], each["arguments"]) for each in functions])
            yield {"role": "assistant", "content": f"{entry['content']}\n{calls}".lstrip()}
        else:
            yield entry


def results_as_text(entries: Sequence[Entry], *, tagged: bool) -> Iterator[Entry]:
    """Each run of results becomes one user's message. Only some models know the tags."""
    for are_results, run in groupby(entries, key=lambda entry: entry["role"] == "tool"):
        if are_results:
            form = _TAGGED_RESULT if tagged else _PLAIN_RESULT
            texts = (form.format(name=e["name"], text=_TAG.sub("< ", e["content"])) for e in run)
            yield {"role": "user", "content": "\n".join(texts) + ("" if tagged else _GO_ON)}
        else:
            yield from run


def one_call_at_a_time(entries: Sequence[Entry]) -> Iterator[Entry]:
    """Parallel calls become a turn each, with its result after it."""
    waiting: dict[str, Entry] = {}  # by a call's id, the turn that it has not had yet
    for entry in entries:
        if entry["role"] != "tool":
            yield from waiting.values()
            waiting = {}
        elif turn := waiting.pop(entry["tool_call_id"], None):
            yield turn
        if len(calls := entry.get("tool_calls", ())) > 1:
            waiting = {call["id"]: entry | {"tool_calls": [call]} for call in calls}
        else:
            yield entry
    yield from waiting.values()


def with_internlm2_roles(entries: Sequence[Entry], tools: Sequence[Entry]) -> list[Entry]:
    """InternLM2 has a role for the list of tools, after any system message, and one for results."""
    environment = {"role": "environment name=<|plugin|>"}
    entries = [entry | environment if entry["role"] == "tool" else entry for entry in entries]
    if tools:
        listing = json.dumps([tool["function"] for tool in tools], indent=4, ensure_ascii=False)
        place = int(entries[0]["role"] == "system")
        entries.insert(place, {"role": "system name=<|plugin|>", "content": f"{listing}\n"})
    return entries
