"""`antiphon bench`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from antiphon.cli.flags.groups import option
from antiphon.cli.flags.service import ApiKey
from antiphon.clips import WALK
from antiphon.errors import InvalidRequest, suggestion


def bench(
    service: Annotated[
        str, typer.Argument(metavar="URL", help="A running service.")
    ] = "http://127.0.0.1:8000",
    url: Annotated[
        str | None, option("URL", "The same, as other commands take it.", "--url")
    ] = None,
    api_key: ApiKey = None,
    only: Annotated[
        list[str] | None,
        option("speech|live|chat", "The kind of load. Repeatable; all by default."),
    ] = None,
    concurrency: Annotated[
        int, option("N", "How many callers at once.", "--concurrency", "-c", min=1)
    ] = 4,
    seconds: Annotated[float, option("X", "How long to run each kind of load.", min=0)] = 20,
    audio: Annotated[
        Path, option("FILE", "What to send; a bundled clip by default.", show_default=False)
    ] = WALK.path,
    max_tokens: Annotated[int, option("N", "The length of each answer.", min=1)] = 64,
    speech_model: Annotated[
        str, option("NAME", "The speech model's name at the service.")
    ] = "default",
    chat_model: Annotated[str, option("NAME", "The chat model's name at the service.")] = "default",
) -> None:
    """Put a service under load, and print latency percentiles for speech, live and chat."""
    from antiphon.cli.bench.load_generator import KINDS, LoadSettings, run_loads

    for kind in only or ():
        if kind not in KINDS:
            raise InvalidRequest(f"--only takes {', '.join(KINDS)}.{suggestion(kind, KINDS)}")
    load = LoadSettings(concurrency, seconds, audio, max_tokens, speech_model, chat_model)
    if not asyncio.run(run_loads(url or service, api_key, only, load)):
        raise typer.Exit(1)
