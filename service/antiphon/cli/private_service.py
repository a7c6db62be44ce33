"""A private service for commands that are given no `--url`, so that they have one code path."""

import asyncio
import secrets
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from pydantic import SecretStr

from antiphon.config import LmSpec, Settings, load_settings
from antiphon.errors import InvalidRequest
from antiphon.gateway.server import GatewayServer
from antiphon.kinds import KINDS, ModelSpec
from antiphon.synthesis.types import OPENAI_VOICES
from antiphon.system.lm_sources import is_local_lm, is_repository
from antiphon.system.logs import configure_logging
from antiphon_client import Client, TranscribeOptions
from antiphon_client.types.transcription import DecodingFields, Task

Preparation = Callable[[GatewayServer], Awaitable[None]]


def connect(
    url: str | None, api_key: str | None = None, **models: ModelSpec
) -> AbstractContextManager[Client]:
    """A client of the service at `url`, or of a private one that runs one model of each kind."""
    if url:
        return Client(url, api_key=api_key)
    tables = {kind: {spec.model: spec} for kind, spec in models.items()}
    return private_service(_with_only(load_settings(), tables))


def connect_to_defaults(
    url: str | None, api_key: str | None, *kinds: str
) -> AbstractContextManager[Client]:
    """Likewise, with the default models of these kinds, whatever the configuration names."""
    if url:
        return Client(url, api_key=api_key)
    settings = load_settings()
    settings.kinds_with_defaults.update(kinds)
    tables = {kind: {spec.model: spec for spec in KINDS[kind].defaults} for kind in kinds}
    return private_service(_with_only(settings, tables))


def connect_for_speech(
    url: str | None,
    model: str | None,
    lm: str | None,
    language: str | None = None,
    api_key: str | None = None,
    task: Task = "transcribe",
    speaker_model: str | None = None,
) -> tuple[AbstractContextManager[Client], TranscribeOptions]:
    """Likewise, with the options that name this model and this LM, which may be a path.

    A private service loads only the model that the LM, the language and the task call for.
    """
    is_file = lm is not None and is_local_lm(lm)
    if url and is_file:
        raise InvalidRequest(f"{lm} is a file here; store it at {url} with `antiphon lm upload`")
    if url and speaker_model:
        raise InvalidRequest(f"--speaker-model is for a model that runs here; {url} has its own")
    if url:
        return Client(url, api_key=api_key), TranscribeOptions(model=model or "default", lm=lm)
    settings = _on_demand(speech=model, speakers=speaker_model)
    if lm and (is_file or (is_repository(lm) and lm not in settings.lms)):
        settings.lms |= {lm: LmSpec(Path(lm))}
    fields = DecodingFields(lm=lm, language=language)
    load = partial(GatewayServer.load_model_for, kind="speech", fields=fields, task=task)
    return private_service(settings, load), TranscribeOptions(lm=lm)


def connect_for(
    url: str | None, api_key: str | None, **models: str | None
) -> tuple[AbstractContextManager[Client], dict[str, str]]:
    """Likewise, given a name or None for each kind. Also gives the names for requests."""
    if url:
        names = {kind: name or "default" for kind, name in models.items()}
        return Client(url, api_key=api_key), names

    if models.get("voice") in OPENAI_VOICES:
        models["voice"] = None

    async def load(server: GatewayServer) -> None:
        for kind in models:
            await server.load_model_for(kind)

    return private_service(_on_demand(**models), load), dict.fromkeys(models, "default")


def _on_demand(**models: str | None) -> Settings:
    """Settings with only what these names, one for each kind, can mean."""
    settings = load_settings()
    settings.kinds_with_defaults.update(kind for kind in models if not getattr(settings, kind))
    tables = {
        kind: {
            table: replace(spec, load="on_demand", unload_after_seconds=None)
            for table, spec in settings.tables(kind, name).items()
        }
        for kind, name in models.items()
    }
    return _with_only(settings, tables)


def most_keywords(url: str | None) -> int | None:
    """A private service's limit, to refuse a list before a model loads. Others state their own."""
    return None if url else load_settings().limits.keywords


def _with_only(settings: Settings, tables: Mapping[str, Mapping[str, ModelSpec]]) -> Settings:
    for kind in KINDS:
        setattr(settings, kind, tables.get(kind, {}))
        if len(tables.get(kind, {})) < 2:  # with nothing to stand in for it
            settings.kinds_with_defaults.discard(kind)
    return settings


@contextmanager
def private_service(settings: Settings, prepare: Preparation | None = None) -> Iterator[Client]:
    """Serve on a free loopback port, behind a key that only the client has, after `prepare`."""
    key = secrets.token_hex()
    settings.api_key, settings.admin_key = None, SecretStr(key)
    settings.api_keys = {"local": settings.admin_key}
    settings.log_level, settings.log_format, settings.drain_seconds = "warning", "text", 0
    settings.unready_seconds = 0
    settings.limits.requests_per_minute = None
    settings.http.host, settings.http.port, settings.workers.listen = "127.0.0.1", 0, None
    configure_logging("antiphon", settings.log_level)
    server = GatewayServer(settings, supervise=True, is_private=True)
    started: Future[None] = Future()
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=_run, args=(server, prepare, started, loop), daemon=True)
    thread.start()
    try:
        started.result()
        with Client(server.url, api_key=key, admin_key=key) as client:
            yield client
    finally:
        with suppress(RuntimeError):  # it has ended by itself
            loop.call_soon_threadsafe(server.stop)
        thread.join()


def _run(
    server: GatewayServer,
    prepare: Preparation | None,
    started: Future[None],
    loop: asyncio.AbstractEventLoop,
) -> None:
    async def announce() -> None:
        if prepare:
            await prepare(server)
        started.set_result(None)

    try:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(server.run(announce))
    except Exception as error:
        if started.done():
            raise
        started.set_exception(error)
