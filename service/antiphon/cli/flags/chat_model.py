"""The flags that choose a chat model and how it runs, for every command that loads one."""

from collections.abc import Mapping
from typing import Any

from antiphon.chat.types import ChatSpec, setting_choices
from antiphon.cli.flags.groups import flag_group, option, switch
from antiphon.errors import StartupError

_SHORT_FOR = {
    "vllm": ("engine", "vllm"),
    "lmdeploy": ("engine", "lmdeploy"),
    "lagent": ("plugin_dialect", "react"),
}


CHAT_FLAGS = flag_group(
    "Chat model",
    engine=(str, option("NAME", "hf (the default), vllm or lmdeploy.")),
    vllm=switch("--vllm", "Short for --engine vllm."),
    lmdeploy=switch("--lmdeploy", "Short for --engine lmdeploy."),
    python=(str, option("PATH", "The Python that has the engine, if not this one.")),
    tp=(int, option("N", "Split each layer over this many devices.", min=1, envvar="ANTIPHON_TP")),
    pp=(int, option("N", "Split the layers into this many stages.", min=1, envvar="ANTIPHON_PP")),
    dtype=(str, option("TYPE", "auto, float32, bfloat16 or float16.")),
    quantization=(str, option("TYPE", "int8 rounds the weights, for speed and memory on a CPU.")),
    context_length=(int, option("N", "Tokens of prompt and answer together.", min=2)),
    adapter=(str, option("PATH", "A LoRA or QLoRA adapter in PEFT's format.")),
    prompt_template=(
        str,
        option(
            "NAME|FILE",
            "One of xtuner's templates, or a file in Jinja or with xtuner's fields. "
            "The model's own by default.",
        ),
    ),
    system_prompt=(str, option("TEXT|FILE|NAME", "For conversations that bring none.")),
    bot_name=(str, option("NAME", "Fills {bot_name} in the system prompt and template.")),
    rope_scaling_factor=(float, option("X", "Stretch the context by this factor.", min=1.0)),
    dynamic_ntk=switch("--dynamic-ntk", "Scale RoPE's base as a sequence outgrows the context."),
    logn_attn=switch("--logn-attn", "Scale attention by log n beyond the trained context."),
    trust_remote_code=switch("--trust-remote-code", "Run code that comes with the model."),
    llava=(str, option("DIR", "A LLaVA folder, as xtuner saves it.")),
    visual_encoder=(str, option("ID", "The CLIP model, if the LLaVA folder holds none.")),
    visual_select_layer=(int, option("N", "The encoder's layer that LLaVA reads; -2 by default.")),
    tool_format=(str, option("NAME", "hermes, llama3, granite or internlm2; detected by default.")),
    with_plugins=(
        list[str],
        option("NAMES", "calculate, solve, search or FILE.py:FUNCTION, with commas. Repeatable."),
    ),
    plugin_dialect=(str, option("NAME", "native, moss or react; the template's by default.")),
    lagent=switch("--lagent", "Short for --plugin-dialect react."),
    search_api=(str, option("NAME", "searxng (the default), or serper with SERPER_API_KEY set.")),
    search_url=(str, option("URL", "The search service's address.")),
)


def chat_settings(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of a `[chat.NAME]` table that these flags set."""
    given = {
        name: value for name, value in flags.items() if value is not None and value is not False
    }
    settings = {
        name: value
        for name, value in given.items()
        if name in CHAT_FLAGS and hasattr(ChatSpec, name)
    }
    if "with_plugins" in given:
        names = (name.strip() for name in ",".join(given["with_plugins"]).split(","))
        if plugins := tuple(filter(None, names)):
            settings["plugins"] = plugins
    for key, value in settings.items():
        if choices := setting_choices(key):
            settings[key] = _one_of(choices, value, key)
    for short, (key, value) in _SHORT_FOR.items():
        if short in given and settings.setdefault(key, value) != value:
            raise StartupError(
                f"--{short} is short for {_spelled(key)} {value}, "
                f"so it cannot go with {settings[key]}."
            )
    return settings


def _one_of(known: list[str], value: str, key: str) -> str:
    if value.lower() not in known:
        raise StartupError(f"{_spelled(key)} takes one of {', '.join(known)}, not {value!r}.")
    return value.lower()


def _spelled(key: str) -> str:
    return "--" + key.replace("_", "-")
