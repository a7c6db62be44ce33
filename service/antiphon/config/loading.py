"""Puts the file, the variables and the flags together."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_settings import SettingsError

from antiphon.config.file import read_config_file
from antiphon.config.ranges import check_ranges
from antiphon.config.schema import LmSpec, Settings
from antiphon.errors import StartupError, in_plain_words
from antiphon.kinds import KINDS, ModelSpec
from antiphon.speech.types import BUILTIN_LM, NO_LM

DEFAULT_FILE = Path("antiphon.toml")

_TABLE_NAMES = {
    "HttpSettings": ("http",),
    "WorkerLinkSettings": ("workers",),
    "Limits": ("limits",),
}


@dataclass(frozen=True)
class CommandLineSettings:
    """What the command line gave, by the keys of the file. A None was not given."""

    top: Mapping[str, Any] = field(default_factory=dict)
    http: Mapping[str, Any] = field(default_factory=dict)
    workers: Mapping[str, Any] = field(default_factory=dict)
    models: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # each kind's first
    lms: Sequence[str] = ()  # NAME=PATH


def load_settings(
    file: Path | None = None,
    flags: CommandLineSettings | None = None,
    *,
    default_models: bool = True,
) -> Settings:
    """Without `file`, reads the one that `ANTIPHON_CONFIG` names or else ./antiphon.toml, if any.

    With `default_models`, a file that names no model at all gets each kind's defaults.
    """
    flags = flags or CommandLineSettings()
    if file is None and os.environ.get("ANTIPHON_CONFIG"):
        file = Path(os.environ["ANTIPHON_CONFIG"])
    if file is None and DEFAULT_FILE.exists():
        file = DEFAULT_FILE
    try:
        settings = Settings(**(read_config_file(Path(file)) if file else {}))
        for table, values in (
            (settings, flags.top),
            (settings.http, flags.http),
            (settings.workers, flags.workers),
        ):
            for key, value in _given(values).items():
                setattr(table, key, value)
        defaults = default_models and not settings.models()
        for name, kind in KINDS.items():
            given = _given(flags.models.get(name, {}))
            has_use = not kind.comes_with or any(
                getattr(settings, each) for each in kind.comes_with
            )
            if defaults and has_use and (specs := kind.defaults_with(given)):
                tables = {spec.model: spec for spec in specs}
                settings.kinds_with_defaults.add(name)
            else:
                tables = _with_flags(getattr(settings, name), kind.spec(), given)
            setattr(settings, name, tables)
        settings.lms |= dict(map(_named_lm, flags.lms))
    except ValidationError as error:
        raise StartupError(_describe(error, file)) from error
    except SettingsError as error:
        raise StartupError(f"an ANTIPHON_* variable cannot be read: {error}") from error
    check_ranges(settings)
    _check_models(settings)
    _check_api_keys(settings)
    return settings


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _with_flags(
    models: dict[str, ModelSpec], default: ModelSpec, given: Mapping[str, Any]
) -> dict[str, ModelSpec]:
    if given.get("model") == "none":
        return {}
    if models:
        first = next(iter(models))
        return models | {first: replace(models[first], **given)}
    if given.keys() - {"trust_remote_code"}:
        spec = replace(default, **given)
        return {spec.model: spec}
    return {}


def _named_lm(flag: str) -> tuple[str, LmSpec]:
    name, equals, path = flag.partition("=")
    if not (name and equals and path):
        raise StartupError(f"--lm takes NAME=PATH, not {flag!r}")
    return name, LmSpec(Path(path).expanduser())


def _describe(error: ValidationError, file: Path | None) -> str:
    table = _TABLE_NAMES.get(error.title, ())  # a table that no file has is checked by itself
    problems = []
    for problem in error.errors():
        key = ".".join(map(str, (*table, *problem["loc"])))
        variable = f"ANTIPHON_{key.replace('.', '_').upper()}"
        place = f"{key} (from {variable})" if os.environ.get(variable) else key
        problems.append(f"{place}: {in_plain_words(problem['msg'])}")
    return f"a setting is wrong{f' (read with {file})' if file else ''}: {'; '.join(problems)}"


def _check_api_keys(settings: Settings) -> None:
    """No message shows a secret, nor a label that may be one."""
    labels: dict[str, str] = {}
    for number, (label, key) in enumerate(settings.api_keys.items(), 1):
        secret = key.get_secret_value().strip()
        if label in Settings.model_fields:
            raise StartupError(f"`{label}` is a setting, not a label: put it above [api_keys]")
        if not label or label in settings.caller_keys:
            raise StartupError(
                f"entry {number} of [api_keys] needs a label that is not a key: metrics show it"
            )
        if not (secret and secret.isascii() and secret.isprintable()):
            raise StartupError(f"the key {label!r} of [api_keys] must be ASCII text, and not empty")
        if (first := labels.setdefault(secret, label)) != label:
            raise StartupError(f"{first!r} and {label!r} of [api_keys] have the same secret")


def _check_models(settings: Settings) -> None:
    names = Counter(
        each
        for kind, name, spec in settings.models()
        for each in (name, *spec.aliases, *KINDS[kind].adapters(spec))
    )
    for name, count in names.items():
        if count > 1 and name != "default":
            raise StartupError(f"the model name {name!r} is used {count} times")
    for name, speech in settings.speech.items():
        if not speech.devices:
            raise StartupError(f"`devices` of the model {name!r} is empty")
    for reserved in (BUILTIN_LM, NO_LM):
        if reserved in settings.lms:
            raise StartupError(f"the LM name {reserved!r} is reserved; choose another")
