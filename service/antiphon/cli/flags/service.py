"""The flags of the commands that run the service or a part of it, and the settings they make."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from antiphon.cli.flags.chat_model import chat_settings
from antiphon.kinds import KINDS

if TYPE_CHECKING:
    from antiphon.config import Settings


def _flag(name: str, metavar: str, text: str, panel: str = "Service", **more: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel=panel, **more)


Url = Annotated[
    str | None,
    typer.Option(
        "--url", metavar="URL", help="A running service. Without it, the models run here."
    ),
]
DataDir = Annotated[Path | None, _flag("--data-dir", "DIR", "Where uploaded LMs are kept.")]


class FileFlags:
    config: Annotated[
        Path | None, _flag("--config", "FILE", "Settings; ./antiphon.toml by default.")
    ] = None
    data_dir: DataDir = None
    lms: Annotated[
        list[str] | None, _flag("--lm", "NAME=PATH", "An LM that requests can name. Repeatable.")
    ] = None


class GatewayFlags:
    host: Annotated[str | None, _flag("--host", "HOST", "127.0.0.1 by default.")] = None
    port: Annotated[int | None, _flag("--port", "PORT", "8000 by default.")] = None
    api_key: Annotated[
        str | None, _flag("--api-key", "KEY", "The bearer key that callers must send.")
    ] = None
    allow_unauthenticated: Annotated[
        bool, _flag("--allow-unauthenticated", "", "Serve beyond loopback with no key.")
    ] = False
    listen: Annotated[
        str | None, _flag("--listen", "ADDRESS", "Where other workers join, as tcp://HOST:PORT.")
    ] = None


# These are no keys of a table, so they have variables of their own.
MODEL_FLAGS = {
    f"{name}_model": Annotated[
        str | None,
        _flag(
            f"--{name}-model",
            "ID|none",
            kind.description,
            f"{name.capitalize()} model",
            envvar=f"ANTIPHON_{name.upper()}_MODEL",
        ),
    ]
    for name, kind in KINDS.items()
}


def settings_from(flags: Mapping[str, Any], *, default_models: bool = True) -> "Settings":
    """The settings, with whichever of the service's flags this command has."""
    from antiphon.config import CommandLineSettings, load_settings

    def taken(*names: str) -> dict[str, Any]:
        return {name: flags[name] for name in names if flags.get(name, False) is not False}

    chat = chat_settings(flags)
    if "engine" in flags and (engine := os.environ.get("ANTIPHON_ENGINE")):
        chat = chat_settings({"engine": engine}) | chat
    models = {
        kind: {"model": flags.get(f"{kind}_model"), **taken("trust_remote_code")} for kind in KINDS
    }
    models["chat"] |= chat
    given = CommandLineSettings(
        top=taken("api_key", "allow_unauthenticated", "data_dir"),
        http=taken("host", "port"),
        workers=taken("listen", "gateway"),
        models=models,
        lms=flags.get("lms") or (),
    )
    return load_settings(flags.get("config"), given, default_models=default_models)
