"""`antiphon chat`: talk to a model in the terminal, or have it answer a file."""

import hashlib
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from antiphon.chat.types import ChatRequest, ChatSpec, Generation, Image, JsonSchema, Message
from antiphon.cli.flags.chat_model import CHAT_FLAGS, chat_settings
from antiphon.cli.flags.groups import flag_group, option, switch, takes
from antiphon.cli.flags.service import ApiKey, Url
from antiphon.errors import StartupError
from antiphon.kinds import KINDS
from antiphon.system.model_hub import use_cache_if_offline

if TYPE_CHECKING:
    from antiphon.chat.library.batch import StreamingModel

_GENERATION_FLAGS = flag_group(
    "Generation",
    max_tokens=(int, option("N", "The longest answer.", "--max-tokens", "--max-new-tokens")),
    temperature=(float, option("X", "0 takes the likeliest token.")),
    top_p=(float, option("X", "Sample from this much probability.")),
    top_k=(int, option("N", "Sample from this many tokens; 0 is all.")),
    repetition_penalty=(float, option("X", "Above 1, repeats are less likely.")),
    presence_penalty=(float, option("X", "Taken off the logit of a token used before.")),
    frequency_penalty=(float, option("X", "Taken off its logit for each use of a token.")),
    seed=(int, option("N", "Makes sampling repeatable.")),
    stop=(list[str], option("TEXT", "End the answer at this text. Repeat for more.")),
    logit_bias=(list[str], option("ID=BIAS", "Add to a token's logit. Repeatable.")),
    ignore_eos=switch("--ignore-eos", "Go on to --max-tokens."),
)
_for_files = partial(option, rich_help_panel="Answering a file")


@takes(_GENERATION_FLAGS, CHAT_FLAGS)
def chat(
    model: Annotated[
        str | None,
        typer.Argument(
            help=f"A model's id or folder, {KINDS['chat'].defaults[0].model} by default. "
            "With --url, its name on the server."
        ),
    ] = None,
    *,
    url: Url = None,
    api_key: ApiKey = None,
    image: Annotated[str | None, option("PATH|URL", "An image to talk about.")] = None,
    chat_template_kwargs: Annotated[
        str | None, option("JSON", "A Jinja template's variables.")
    ] = None,
    predict: Annotated[
        Path | None, _for_files("FILE", "Prompts: lines of text, JSON Lines, or CSV.")
    ] = None,
    output: Annotated[
        Path | None,
        _for_files("FILE", "JSON Lines or CSV; NAME.answers.* by default.", "--output", "-o"),
    ] = None,
    row_template: Annotated[
        str | None,
        _for_files("TEXT|FILE", "The prompt, with each {column} filled in from the row."),
    ] = None,
    json_schema: Annotated[
        str | None, _for_files("JSON|FILE", "A schema that each answer must fit.")
    ] = None,
    batch_size: Annotated[
        int | None, _for_files("N", "Prompts to answer at once; 8 by default.", min=1, max=256)
    ] = None,
    predict_repeat: Annotated[int | None, _for_files("N", "Answers to each prompt.", min=1)] = None,
    logprobs: Annotated[
        int | None, _for_files("N", "Record log-probabilities, with this many runners-up.")
    ] = None,
    **flags: Any,
) -> None:
    """Talk to a model, or have it answer a file of prompts."""
    from antiphon.chat.image_sources import read_image
    from antiphon.chat.templates.system_prompts import find_system_prompt

    loading = chat_settings(flags)
    system_prompt = loading.pop("system_prompt", None)  # it goes with each request
    bot_name = loading.get("bot_name", ChatSpec.bot_name)
    asked = {name: flags[name] for name in _GENERATION_FLAGS}
    asked["stop"] = tuple(asked["stop"] or ()) or None
    asked["logit_bias"] = _parse_biases(asked["logit_bias"] or []) or None
    settings = _given(**asked, logprobs=logprobs)
    Generation(**settings).check_ranges()
    variables = _parse_variables(chat_template_kwargs or "{}")
    if url:
        loading.pop("bot_name", None)
        for name in ("tp", "pp"):  # a server's own shell may well have their variables
            if str(loading.get(name)) == os.environ.get(f"ANTIPHON_{name.upper()}"):
                del loading[name]
        _refuse(loading, "is for a model loaded here. With --url, give it to `antiphon serve`.")
    picture = None if image is None else read_image(image)  # before the wait for the model
    opening: tuple[Message, ...] = ()
    if system_prompt is not None:
        text = find_system_prompt(system_prompt, bot_name)
        opening = (Message("system", text),)

    if predict is None:
        from antiphon.chat.library.conversation import Chat
        from antiphon.cli.chat.terminal import Terminal

        for_files = _given(
            output=output, batch_size=batch_size, predict_repeat=predict_repeat, logprobs=logprobs
        )
        for_files |= _given(row_template=row_template, json_schema=json_schema)
        _refuse(for_files, "needs --predict FILE.")
        with _open_model(model or _default_model(url, loading), url, api_key, loading) as loaded:
            conversation = Chat(
                loaded,
                system_prompt=system_prompt,
                bot_name=bot_name,
                image=picture,
                chat_template_kwargs=variables,
            )
            Terminal(conversation, settings, bot_name).run()
    else:
        from antiphon.cli.chat.predict import answer_file, is_begun
        from antiphon.cli.chat.prompt_file import read_prompt_file
        from antiphon.cli.chat.row_template import RowTemplate
        from antiphon.cli.chat.run_identity import RunIdentity
        from antiphon.cli.chat.table_file import CSV_SUFFIXES

        template = None if row_template is None else _text_or_file(row_template)
        schema = None if json_schema is None else _parse_schema(_text_or_file(json_schema))
        base = ChatRequest(
            opening,
            generation=Generation(**settings),
            template_kwargs=variables,
            json_schema=schema,
        )
        shown = [hashlib.sha256(picture).hexdigest()] if picture else []
        shaping = [settings, [each.content for each in opening], variables, *shown]
        shaping += _given(row_template=template, json_schema=schema).items()
        run = partial(RunIdentity, loading=loading, request=shaping, remote=bool(url))
        suffix = predict.suffix.lower() if predict.suffix.lower() in CSV_SUFFIXES else ".jsonl"
        output = output or predict.with_name(f"{predict.stem}.answers{suffix}")
        # A file goes on with the default that began it, which need not be today's first.
        defaults = [] if url else [spec.model for spec in KINDS["chat"].defaults]
        begun = (each for each in defaults if is_begun(output, run(each)))
        source = model or next(begun, None) or _default_model(url, loading)
        answer_file(
            _open_model(source, url, api_key, loading),
            base,
            read_prompt_file(predict, None if template is None else RowTemplate(template), source),
            output,
            batch_size=batch_size or 8,
            repeats=predict_repeat or 1,
            run=run(source),
            image=Image(picture) if picture else None,
        )


def _default_model(url: str | None, loading: dict[str, Any]) -> str:
    from antiphon.cli.default_models import first_available

    if url:
        return "default"
    specs: list[ChatSpec] = KINDS["chat"].defaults_with(loading) or [ChatSpec()]
    return first_available("chat", specs).model


@contextmanager
def _open_model(
    model: str, url: str | None, api_key: str | None, loading: dict[str, Any]
) -> Iterator["StreamingModel"]:
    from antiphon.chat.library.model import ChatModel, needs_processes
    from antiphon.cli.chat.remote_model import RemoteModel
    from antiphon_client import Client

    if url:
        with Client(url, api_key=api_key) as client:
            yield RemoteModel(client, model)
        return
    spec = ChatSpec(model, **loading)
    print(f"Loading {spec.model}...", file=sys.stderr)
    if needs_processes(spec):
        from antiphon.cli.private_service import connect

        with connect(None, chat=spec) as client:
            yield RemoteModel(client, "default")
        return
    try:
        use_cache_if_offline(spec.model)
        loaded = ChatModel(spec.model, **loading)
    except KeyboardInterrupt:
        os._exit(130)  # an orderly exit would wait for the thread that is downloading the model
    with loaded:
        yield loaded


def _given(**values: Any) -> dict[str, Any]:
    return {name: v for name, v in values.items() if v is not None and v is not False}


def _refuse(given: dict[str, Any], reason: str) -> None:
    if given:
        flag = next(iter(given)).replace("plugins", "with-plugins").replace("_", "-")
        raise StartupError(f"--{flag} {reason}")


def _parse_biases(pairs: list[str]) -> dict[int, float]:
    try:
        return {int(id_): float(bias) for id_, _, bias in (pair.partition("=") for pair in pairs)}
    except ValueError:
        raise StartupError("--logit-bias takes a token's id and a number, as in 42=-100.") from None


def _text_or_file(given: str) -> str:
    from antiphon_kernels.files import read_text

    is_file = os.path.exists(given)  # noqa: PTH110 (Path's raises on a long text)
    return read_text(Path(given)).strip() if is_file else given


def _parse_schema(text: str) -> JsonSchema:
    """A schema, or OpenAI's `response_format` or `text.format` around one."""
    try:
        given = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise StartupError(f"--json-schema takes JSON, or a file that holds it: {error}.") from None
    match given:
        case {"json_schema": {"schema": dict(schema)}} | {"schema": dict(schema)} | dict(schema):
            return schema
    raise StartupError('--json-schema takes a JSON object, as in {"type": "object"}.')


def _parse_variables(text: str) -> dict[str, Any]:
    try:
        variables = json.loads(text)
    except ValueError:
        variables = None
    if not isinstance(variables, dict):
        raise StartupError(
            '--chat-template-kwargs takes a JSON object, as in {"enable_thinking": false}.'
        )
    return variables
