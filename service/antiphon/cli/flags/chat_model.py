"""The flags that choose a chat model and how it runs, for every command that loads one.

Each defaults to None, or to False for a switch, which means that it was not given.
"""

from collections.abc import Mapping
from typing import Annotated, Any, get_args

import typer

from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError

_SHORT_FOR = {
    "vllm": ("engine", "vllm"),
    "lmdeploy": ("engine", "lmdeploy"),
    "lagent": ("plugin_dialect", "react"),
}


def _flag(name: str, metavar: str, text: str, **limits: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="Chat model", **limits)


class ChatFlags:
    engine: Annotated[
        str | None, _flag("--engine", "NAME", "hf (the default), vllm or lmdeploy.")
    ] = None
    vllm: Annotated[bool, _flag("--vllm", "", "Short for --engine vllm.")] = False
    lmdeploy: Annotated[bool, _flag("--lmdeploy", "", "Short for --engine lmdeploy.")] = False
    python: Annotated[
        str | None, _flag("--python", "PATH", "The Python that has the engine, if not this one.")
    ] = None
    tp: Annotated[
        int | None,
        _flag("--tp", "N", "Split each layer over this many devices.", min=1, envvar="ANTIPHON_TP"),
    ] = None
    pp: Annotated[
        int | None,
        _flag("--pp", "N", "Split the layers into this many stages.", min=1, envvar="ANTIPHON_PP"),
    ] = None
    dtype: Annotated[
        str | None, _flag("--dtype", "TYPE", "auto, float32, bfloat16 or float16.")
    ] = None
    context_length: Annotated[
        int | None, _flag("--context-length", "N", "Tokens of prompt and answer together.", min=2)
    ] = None
    adapter: Annotated[
        str | None, _flag("--adapter", "PATH", "A LoRA or QLoRA adapter in PEFT's format.")
    ] = None
    prompt_template: Annotated[
        str | None,
        _flag(
            "--prompt-template",
            "NAME|FILE",
            "One of xtuner's templates, or a file in Jinja or with xtuner's fields. "
            "The model's own by default.",
        ),
    ] = None
    system_prompt: Annotated[
        str | None,
        _flag(
            "--system-prompt",
            "TEXT|FILE|NAME",
            "The system prompt of conversations that bring none of their own.",
        ),
    ] = None
    bot_name: Annotated[
        str | None,
        _flag("--bot-name", "NAME", "Fills {bot_name} in the system prompt and template."),
    ] = None
    rope_scaling_factor: Annotated[
        float | None,
        _flag("--rope-scaling-factor", "X", "Stretch the context by this factor.", min=1.0),
    ] = None
    dynamic_ntk: Annotated[
        bool, _flag("--dynamic-ntk", "", "Scale RoPE's base as a sequence outgrows the context.")
    ] = False
    logn_attn: Annotated[
        bool, _flag("--logn-attn", "", "Scale attention by log n beyond the trained context.")
    ] = False
    trust_remote_code: Annotated[
        bool, _flag("--trust-remote-code", "", "Run code that comes with the model.")
    ] = False
    llava: Annotated[str | None, _flag("--llava", "DIR", "A LLaVA folder, as xtuner saves it.")] = (
        None
    )
    visual_encoder: Annotated[
        str | None,
        _flag("--visual-encoder", "ID", "The CLIP model, if the LLaVA folder holds none."),
    ] = None
    visual_select_layer: Annotated[
        int | None,
        _flag("--visual-select-layer", "N", "The encoder's layer that LLaVA reads; -2 by default."),
    ] = None
    tool_format: Annotated[
        str | None,
        _flag(
            "--tool-format", "NAME", "hermes, llama3, granite or internlm2; detected by default."
        ),
    ] = None
    with_plugins: Annotated[
        list[str] | None,
        _flag(
            "--with-plugins",
            "NAMES",
            "calculate, solve, search or FILE.py:FUNCTION, with commas between them. Repeatable.",
        ),
    ] = None
    plugin_dialect: Annotated[
        str | None,
        _flag(
            "--plugin-dialect", "NAME", "native, moss or react; chosen by the template by default."
        ),
    ] = None
    lagent: Annotated[bool, _flag("--lagent", "", "Short for --plugin-dialect react.")] = False
    search_api: Annotated[
        str | None,
        _flag("--search-api", "NAME", "searxng (the default), or serper with SERPER_API_KEY set."),
    ] = None
    search_url: Annotated[
        str | None, _flag("--search-url", "URL", "The search service's address.")
    ] = None


def chat_settings(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of a `[chat.NAME]` table that these flags set."""
    given = {
        name: value for name, value in flags.items() if value is not None and value is not False
    }
    settings = {
        name: value
        for name, value in given.items()
        if hasattr(ChatFlags, name) and hasattr(ChatSpec, name)
    }
    if "with_plugins" in given:
        names = (name.strip() for name in ",".join(given["with_plugins"]).split(","))
        if plugins := tuple(filter(None, names)):
            settings["plugins"] = plugins
    for key, value in settings.items():
        if choices := [c for c in get_args(ChatSpec.__annotations__[key]) if isinstance(c, str)]:
            settings[key] = _one_of(choices, value, key)
    for switch, (key, value) in _SHORT_FOR.items():
        if switch in given and settings.setdefault(key, value) != value:
            raise StartupError(
                f"--{switch} is short for {_spelled(key)} {value}, "
                f"so it cannot go with {settings[key]}."
            )
    return settings


def _one_of(known: list[str], value: str, key: str) -> str:
    if value.lower() not in known:
        raise StartupError(f"{_spelled(key)} takes one of {', '.join(known)}, not {value!r}.")
    return value.lower()


def _spelled(key: str) -> str:
    return "--" + key.replace("_", "-")
