"""The flags of the commands that run the service or a part of it, and the settings they make."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from antiphon.cli.flags.chat_model import chat_settings
from antiphon.cli.flags.groups import flag_group, option, switch
from antiphon.kinds import KINDS, model_flag

if TYPE_CHECKING:
    from antiphon.config import Settings


Url = Annotated[
    str | None, option("URL", "A running service. Without it, the models run here.", "--url")
]
ApiKey = Annotated[
    str | None, option("KEY", "The key for the service at --url; ANTIPHON_API_KEY by default.")
]
AdminKey = Annotated[
    str | None, option("KEY", "Its key that changes LMs; ANTIPHON_ADMIN_KEY by default.")
]
Voice = Annotated[str | None, option("NAME", "A voice's name or, without --url, any of Piper's.")]
AsJson = Annotated[bool, option("", "Print one JSON object.", "--json")]

FILE_FLAGS = flag_group(
    "Service",
    config=(Path, option("FILE", "Settings; ./antiphon.toml by default.")),
    data_dir=(Path, option("DIR", "Where uploaded LMs and keyword lists are kept.")),
    lms=(list[str], option("NAME=PATH", "An LM that requests can name. Repeatable.", "--lm")),
)
GATEWAY_FLAGS = flag_group(
    "Service",
    host=(str, option("HOST", "The address to listen at; 127.0.0.1 by default.", "--host")),
    port=(int, option("PORT", "The port to listen at; 8000 by default.", "--port")),
    api_key=(str, option("KEY", "The bearer key that callers must send.")),
    allow_unauthenticated=switch("--allow-unauthenticated", "Serve other machines with no key."),
    listen=(str, option("ADDRESS", "Where other workers join, as tcp://HOST:PORT.")),
)
# These are no keys of a table, so they have variables of their own.
_MODELS = {
    model_flag(name): (
        str,
        option("ID|none", kind.description, envvar=f"ANTIPHON_{model_flag(name).upper()}"),
    )
    for name, kind in KINDS.items()
}
MODEL_FLAGS = flag_group("Models", **_MODELS)


def settings_from(flags: Mapping[str, Any], *, default_models: bool = True) -> "Settings":
    """The settings, with whichever of the service's flags this command has."""
    from antiphon.config import CommandLineSettings, load_settings

    def taken(*names: str) -> dict[str, Any]:
        return {name: flags[name] for name in names if flags.get(name, False) is not False}

    chat = chat_settings(flags)
    if "engine" in flags and (engine := os.environ.get("ANTIPHON_ENGINE")):
        chat = chat_settings({"engine": engine}) | chat
    models = {kind: {"model": flags.get(model_flag(kind))} for kind in KINDS}
    for name, kind in KINDS.items():
        models[name] |= taken(*{"trust_remote_code"} & kind.spec.__dataclass_fields__.keys())
    models["chat"] |= chat
    given = CommandLineSettings(
        top=taken("api_key", "allow_unauthenticated", "data_dir"),
        http=taken("host", "port"),
        workers=taken("listen", "gateway"),
        models=models,
        lms=flags.get("lms") or (),
    )
    return load_settings(flags.get("config"), given, default_models=default_models)
