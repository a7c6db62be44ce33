"""Finds the template that a setting names: the model's own, a built-in one, or a file."""

import ast
import json
import os
import re
import string
import tomllib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
import yaml

from antiphon.chat.templates.builtin import TEMPLATES, canonical_name
from antiphon.chat.templates.jinja import JinjaTemplate
from antiphon.chat.templates.turns import TurnTemplate
from antiphon.chat.tokenizer import Tokenizer
from antiphon.errors import StartupError, suggestion
from antiphon_kernels.files import read_text

Template = JinjaTemplate | TurnTemplate

_FIELD_TYPES: dict[str, tuple[type, str]] = {
    "SYSTEM": (str, "a string"),
    "INSTRUCTION": (str, "a string"),
    "SUFFIX": (str, "a string"),
    "SUFFIX_AS_EOS": (bool, "true or false"),
    "SEP": (str, "a string"),
    "STOP_WORDS": (tuple, "a list of strings"),
    "PREAMBLE": (str, "a string"),
}
_COMMON_PLACEHOLDERS = {"round", "bot_name", "preamble"}


def own_template(tokenizer: Tokenizer, model: str) -> JinjaTemplate:
    try:
        source = tokenizer.pretrained.get_chat_template()
    except ValueError:
        raise StartupError(
            f"{model} has no chat template. Name the one that it was trained on with "
            f"--prompt-template (prompt_template in antiphon.toml): a file, or one of "
            f"{', '.join(TEMPLATES)}."
        ) from None
    for_tools = tokenizer.pretrained.get_chat_template(tools=[])
    return JinjaTemplate(source, None if for_tools == source else for_tools)


def find_template(name_or_path: str) -> Template:
    """A built-in name wins over a file of that name, which `./name` reaches."""
    if name_or_path in TEMPLATES:
        return TEMPLATES[name_or_path]
    path = Path(os.path.expanduser(name_or_path))  # noqa: PTH111 (Path's raises on "~nobody")
    if not os.path.exists(path):  # noqa: PTH110 (Path's raises on a very long name)
        hint = suggestion(canonical_name(name_or_path), TEMPLATES)
        raise StartupError(
            f"The prompt template {name_or_path!r} is neither a built-in name nor a file."
            + (hint or f" Built in: {', '.join(TEMPLATES)}.")
        )
    try:
        return _parse(read_text(path), path.suffix.lower())
    except (ValueError, SyntaxError, yaml.YAMLError) as error:
        raise StartupError(f"Cannot use the prompt template {path}: {error}") from error


def _parse(text: str, suffix: str) -> Template:
    readers: dict[str, Callable[[str], Any]] = {
        ".json": json.loads,
        ".toml": tomllib.loads,
        ".yaml": yaml.safe_load,
        ".yml": yaml.safe_load,
        ".py": _python_fields,
    }
    if suffix not in readers and not re.match(r'\s*\{\s*"', text):
        # Blank lines after the last tag would end every prompt.
        return _from_jinja(text.rstrip() if text.rstrip().endswith("%}") else text)
    fields = readers.get(suffix, json.loads)(text)
    if not isinstance(fields, dict):
        raise ValueError("it must hold a table of fields, such as INSTRUCTION")
    if isinstance(fields.get("chat_template"), str):  # a tokenizer_config.json
        return _from_jinja(fields["chat_template"])
    if isinstance(fields.get("chat_template"), list):
        return _from_named(fields["chat_template"])
    return _from_fields(fields)


def _from_named(entries: list[Any]) -> JinjaTemplate:
    named: dict[Any, Any] = {
        each.get("name"): each.get("template") for each in entries if isinstance(each, dict)
    }
    if not isinstance(named.get("default"), str):
        raise ValueError("its chat_template has none that is named default")
    for_tools = _from_jinja(str(named["tool_use"])).source if "tool_use" in named else None
    return replace(_from_jinja(named["default"]), for_tools=for_tools)


def _from_jinja(source: str) -> JinjaTemplate:
    if "messages" not in source:
        raise ValueError(
            "a Jinja template must use `messages`, and a file of xtuner's fields must end in "
            ".json, .toml, .yaml or .py"
        )
    # transformers' own {% generation %} tag has the shape of a {% with %}.
    plain = re.sub(r"(\{%[-+]?\s*(?:end)?)generation\b", r"\1with", source)
    try:
        jinja2.Environment(extensions=["jinja2.ext.loopcontrols"]).parse(plain)
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"line {error.lineno}: {error.message}") from error
    return JinjaTemplate(source)


def _python_fields(source: str) -> Any:
    """The one `dict(...)` or `{...}` with an INSTRUCTION in an xtuner config. Nothing is run."""
    found: list[ast.Dict] = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call):
            names: list[ast.expr | None] = [ast.Constant(each.arg) for each in node.keywords]
            node = ast.Dict(names, [each.value for each in node.keywords])
        if isinstance(node, ast.Dict) and any(
            isinstance(key, ast.Constant) and key.value == "INSTRUCTION" for key in node.keys
        ):
            found.append(node)
    if len(found) != 1:
        raise ValueError(f"it must hold one dict with an INSTRUCTION, and holds {len(found)}")
    try:
        return ast.literal_eval(found[0])
    except ValueError:
        raise ValueError("its fields must be literals, because the file is not run") from None


def _from_fields(given: dict[Any, Any]) -> TurnTemplate:
    fields = {}
    for key, value in given.items():
        name = canonical_name(str(key)).upper()
        if name not in _FIELD_TYPES:
            raise ValueError(f"{key} is not among the fields {', '.join(_FIELD_TYPES)}")
        if value is None:
            continue
        if isinstance(value, list | tuple):
            value = tuple(value) if all(isinstance(each, str) for each in value) else None
        kind, in_words = _FIELD_TYPES[name]
        if not isinstance(value, kind):
            raise ValueError(f"{name} must be {in_words}")
        fields[name.lower()] = value
    if "instruction" not in fields:
        raise ValueError("it has no INSTRUCTION")
    _check_format("INSTRUCTION", str(fields["instruction"]), "input")
    if "system" in fields:
        _check_format("SYSTEM", str(fields["system"]), "system")
    return TurnTemplate(**fields)  # type: ignore[arg-type]


def _check_format(field: str, text: str, required: str) -> None:
    advice = "write a literal brace twice"
    try:
        used = {name for _, name, _, _ in string.Formatter().parse(text) if name is not None}
    except ValueError as error:
        raise ValueError(f"{field}: {error}; {advice}") from error
    if unknown := sorted(used - _COMMON_PLACEHOLDERS - {required}):
        raise ValueError(f"{field} has the unknown placeholder {{{unknown[0]}}}; {advice}")
    if required not in used:
        raise ValueError(f"{field} must hold {{{required}}}")
    try:
        text.format_map(dict.fromkeys(used, "") | {"round": 1})
    except (ValueError, LookupError) as error:
        raise ValueError(f"{field} is not a valid format: {error}") from error
