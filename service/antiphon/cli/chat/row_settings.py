"""The settings that one row of a `--predict` file may bring, named as in a chat request."""

import json
import re
from contextlib import suppress
from typing import Any

from antiphon.chat.types import GENERATION_RANGES, Generation, JsonSchema
from antiphon.errors import InvalidRequest

_OTHER_NAMES = {"max_completion_tokens": "max_tokens", "max_new_tokens": "max_tokens"}
_HONOURED = {*GENERATION_RANGES, "stop", "ignore_eos"} - {"n"}
_WHOLE = {name for name, (kind, _, _) in GENERATION_RANGES.items() if kind is int}
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d\d?$)")  # before three digits, it may group thousands
_REFUSED = (
    "tools", "functions", "tool_choice", "logit_bias", "top_logprobs", "chat_template_kwargs",
    "reasoning_effort", "adapter", "image", "images",
)  # fmt: skip


def generation_settings(fields: dict[str, Any]) -> dict[str, Any]:
    """Fields of a `Generation`. A setting that would go unheeded is a `ValueError`."""
    refused = [key for key in _REFUSED if fields.get(key)]
    if fields.get("n") not in (None, "", 1, "1"):
        refused.append("n")
    if refused:
        raise ValueError(f'a row cannot set "{refused[0]}"; remove or rename that field')
    given = {re.sub("[ -]", "_", key): v for key, v in fields.items() if v not in (None, "")}
    named = {_OTHER_NAMES.get(key, key): value for key, value in given.items()}
    settings = {key: value for key, value in named.items() if key in _HONOURED}
    for key, value in settings.items():
        if isinstance(value, str) and key != "stop":  # a table's cell
            with suppress(ValueError):
                settings[key] = value = json.loads(_DECIMAL_COMMA.sub(".", value.lower()))
        if key in _WHOLE and isinstance(value, float) and value.is_integer():
            settings[key] = int(value)  # pandas writes 12.0 in a column that has gaps
    if isinstance(wanted := settings.get("logprobs"), bool):
        settings["logprobs"] = 0 if wanted else None
    if "stop" in settings:
        stops = settings["stop"] if isinstance(settings["stop"], list) else [settings["stop"]]
        if not all(isinstance(stop, str) for stop in stops):
            raise ValueError("stop must be a string or a list of strings")
        settings["stop"] = tuple(stops)
    try:
        Generation(**settings).check_ranges()
    except InvalidRequest as error:
        raise ValueError(error.message.rstrip(".")) from None
    return settings


def response_schema(fields: dict[str, Any]) -> JsonSchema | None:
    match fields.get("response_format"):
        case None | "" | {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return schema
    raise ValueError("response_format must have the type text, json_object or json_schema")
