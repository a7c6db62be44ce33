"""Reads `antiphon.toml`: checks its keys, and makes its paths relative to its own folder."""

import dataclasses
import re
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from antiphon.config.schema import (
    HttpSettings,
    Limits,
    LmSpec,
    LmWeights,
    Settings,
    WorkerLinkSettings,
)
from antiphon.errors import StartupError, suggestion
from antiphon.kinds import KINDS
from antiphon.system.lm_sources import is_repository
from antiphon_client.types.generation import GenerationFields
from antiphon_client.types.transcription import TranscriptionRequest
from antiphon_kernels.errors import TextError
from antiphon_kernels.files import read_text

FORMAT_VERSION = 1

_TABLES = {
    "http": HttpSettings.model_fields,
    "workers": WorkerLinkSettings.model_fields,
    "limits": Limits.model_fields,
}
_NAMED_TABLES = {
    kind: [field.name for field in dataclasses.fields(spec)]
    for kind, spec in ({name: kind.spec for name, kind in KINDS.items()} | {"lms": LmSpec}).items()
}
_REQUEST_FIELDS = {*TranscriptionRequest.model_fields, *GenerationFields.model_fields}
_LISTS = ("devices", "aliases", "languages", "plugins")
_CHOICES = (
    "devices", "languages", "runtime", "engine", "dtype", "quantization", "unit",
    "tool_format", "plugin_dialect", "search_api", "load",
)  # fmt: skip
_NAMES_OR_PATHS = (
    "model",
    "python",
    "adapter",
    "prompt_template",
    "system_prompt",
    "llava",
    "visual_encoder",
)
_TYPING_MISTAKES = {
    r"^\s*```": "That line is Markdown's; remove it.",
    r"=\s*\[?[“”„‘’]": "Use straight quotes.",
    r"[\xa0\u2009\u200b\u202f]": "The line has a non-breaking or invisible space; type it again.",
    r"=\s*(?i:true|false|yes|no|on|off)\s*$": "Write true or false, in lower case.",
    r"=\s*-?\d+,\d": "Write a number with a decimal point, and with no commas.",
    r'=\s*".*\\': "Put text that has backslashes in 'single quotes'.",
    r"=\s*[^\s\"'\[{]": "Text needs quotes.",
}


def read_config_file(path: Path) -> dict[str, Any]:
    try:
        content = _parsed(read_text(path))
        version = content.pop("version", FORMAT_VERSION)
        if version != FORMAT_VERSION:
            raise ValueError(f"version {version!r} is unknown; this release reads {FORMAT_VERSION}")
        _check_keys(content)
    except TextError as error:
        raise StartupError(str(error)) from error
    except ValueError as error:
        raise StartupError(f"{path}: {error}") from error
    _tidy_values(content)
    _anchor_paths(content, path.absolute().parent)
    return content


def _parsed(text: str) -> dict[str, Any]:
    """The line itself is never shown: it may hold a key."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1 if number else -1]
        hints = (hint for pattern, hint in _TYPING_MISTAKES.items() if re.search(pattern, line))
        raise ValueError(f"{error}. {next(hints, '')}".strip()) from error


def _check_keys(content: dict[str, Any]) -> None:
    _check_table(content, Settings.model_fields, "the top level")
    for name, keys in _TABLES.items():
        _check_table(content.get(name, {}), keys, f"[{name}]")
    for kind, names in _NAMED_TABLES.items():
        tables = content.get(kind, {})
        if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
            raise ValueError(f"each entry of `{kind}` needs a table with a name: [{kind}.NAME]")
        for name, table in tables.items():
            for key in table:
                if key not in names and isinstance(table[key], dict) and not suggestion(key, names):
                    raise ValueError(
                        f'a name with a dot in it needs quotes: [{kind}."{name}.{key}"]'
                    )
            _check_table(table, names, f"[{kind}.{name}]")
    for name, table in content.get("lms", {}).items():
        by_model = table.get("model_weights")
        for model, weights in by_model.items() if isinstance(by_model, dict) else ():
            where = f'[lms.{name}.model_weights."{model}"]'
            _check_table(weights, LmWeights.__annotations__, where)


def _check_table(table: object, known: Collection[str], where: str) -> None:
    if not isinstance(table, dict):
        raise ValueError(f"{where} must be a table")
    for key in table:
        if key not in known:
            hint = _advice(key, table[key], where) + suggestion(key, known)
            raise ValueError(f"unknown key `{key}` in {where}.{hint}")


def _advice(key: str, value: object, where: str) -> str:
    """Where the key is right. A limit may share its name with what it limits."""
    is_number = type(value) in (int, float)
    homes = [
        f"in [{name}]"
        for name, keys in _TABLES.items()
        if key in keys and (is_number or key not in _REQUEST_FIELDS)
    ]
    homes += [f"in [{kind}.NAME]" for kind, keys in _NAMED_TABLES.items() if key in keys]
    if key in Settings.model_fields and not isinstance(value, dict):
        homes.append("at the top, above the first table")
    if key in _REQUEST_FIELDS and homes == ["in [limits]"] and "." in where:
        return f" It is sent with each request; `{key}` in [limits] only limits it."
    if homes:
        return f" It belongs {' or '.join(homes)}."
    return " It is no setting, but is sent with each request." if key in _REQUEST_FIELDS else ""


def _tidy_values(content: dict[str, Any]) -> None:
    """Take a choice in any letter case, and one item in place of a list of them."""
    for table in (table for kind in _NAMED_TABLES for table in content.get(kind, {}).values()):
        for key, value in table.items():
            if key in _LISTS and isinstance(value, str):
                table[key] = value = [value]
            if key in _CHOICES and isinstance(value, list):
                table[key] = [item.lower() if isinstance(item, str) else item for item in value]
            elif key in _CHOICES and isinstance(value, str):
                table[key] = value.lower()


def _anchor_paths(content: dict[str, Any], folder: Path) -> None:
    def anchor(table: dict[str, Any], key: str, *, always: bool) -> None:
        if not isinstance(value := table.get(key), str) or not value:
            return
        try:
            path = folder / Path(value).expanduser()
            if always or value.startswith(("./", "../", "~/")) or path.exists():
                table[key] = str(path)
        except (OSError, RuntimeError, ValueError):
            return  # a system prompt, say, that no file could be named

    anchor(content, "data_dir", always=True)
    for table in content.get("lms", {}).values():
        anchor(table, "path", always=not is_repository(str(table.get("path")), folder))
    for table in (table for kind in KINDS for table in content.get(kind, {}).values()):
        for key in _NAMES_OR_PATHS:
            anchor(table, key, always=False)
        anchor(table, "adapter_dir", always=True)
        if isinstance(adapters := table.get("adapters"), dict):
            for name in adapters:
                anchor(adapters, name, always=False)
        if isinstance(plugins := table.get("plugins"), list):
            table["plugins"] = [_anchored_plugin(plugin, folder) for plugin in plugins]


def _anchored_plugin(plugin: object, folder: Path) -> object:
    in_a_file = isinstance(plugin, str) and ".py:" in plugin and not plugin.startswith("~")
    return str(folder / str(plugin)) if in_a_file else plugin
