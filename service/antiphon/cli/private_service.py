"""A private service for commands that are given no `--url`, so that they have one code path."""

import asyncio
import secrets
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from pydantic import SecretStr

from antiphon.config import LmSpec, Settings, load_settings
from antiphon.errors import InvalidRequest
from antiphon.gateway.server import GatewayServer
from antiphon.kinds import KINDS, ModelSpec
from antiphon.system.concurrency import first_of
from antiphon.system.logs import configure_logging
from antiphon_client import Client, TranscribeOptions


def connect(url: str | None, **models: ModelSpec) -> AbstractContextManager[Client]:
    """A client of the service at `url`, or of a private one that runs one model of each kind."""
    return Client(url) if url else private_service(_with_only(load_settings(), models))


def connect_for_speech(
    url: str | None, model: str | None, lm: str | None
) -> tuple[AbstractContextManager[Client], TranscribeOptions]:
    """Likewise, with the options that name this model and this LM, which may be a file."""
    is_file = lm is not None and Path(lm).is_file()
    if url and is_file:
        raise InvalidRequest(f"{lm} is a file here; store it at {url} with PUT /v1/lms/NAME")
    if url:
        return Client(url), TranscribeOptions(model=model or "default", lm=lm)
    settings = load_settings()
    settings = _with_only(settings, {"speech": settings.speech_model(model)})
    if lm and is_file:
        settings.lms |= {lm: LmSpec(Path(lm))}
    return private_service(settings), TranscribeOptions(lm=lm)


def _with_only(settings: Settings, models: dict[str, ModelSpec]) -> Settings:
    for kind in KINDS:
        setattr(settings, kind, {models[kind].model: models[kind]} if kind in models else {})
    return settings


@contextmanager
def private_service(settings: Settings) -> Iterator[Client]:
    """Serve on a free loopback port, behind a key that only the client has."""
    key = secrets.token_hex()
    settings.api_key = settings.admin_key = SecretStr(key)
    settings.log_level, settings.log_format, settings.drain_seconds = "warning", "text", 0
    settings.limits.requests_per_minute = None
    settings.http.host, settings.http.port, settings.workers.listen = "127.0.0.1", 0, None
    configure_logging("antiphon", settings.log_level)
    server = GatewayServer(settings, supervise=True)
    started: Future[None] = Future()
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=_run, args=(server, started, loop), daemon=True)
    thread.start()
    try:
        started.result()
        with Client(server.url, api_key=key, admin_key=key) as client:
            yield client
    finally:
        with suppress(RuntimeError):  # it has ended by itself
            loop.call_soon_threadsafe(server.stop)
        thread.join()


def _run(server: GatewayServer, started: Future[None], loop: asyncio.AbstractEventLoop) -> None:
    async def announce() -> None:
        await server.started.wait()
        started.set_result(None)
        await asyncio.Future()

    try:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(first_of(server.run(), announce()))
    except Exception as error:
        if started.done():
            raise
        started.set_exception(error)
