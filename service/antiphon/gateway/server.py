"""Runs the gateway's parts together, from the first bind to the last worker's exit."""

import asyncio
import ipaddress
import logging
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager

import uvicorn

from antiphon.config import Settings
from antiphon.errors import AntiphonError, StartupError
from antiphon.gateway.app import create_app
from antiphon.gateway.state import Gateway
from antiphon.gateway.workers.catalog import ServedModel
from antiphon.gateway.workers.listener import WorkerListener
from antiphon.speech.types import NO_LM
from antiphon.stored_lms.registry import LmVersion
from antiphon.supervisor.assignments import supervised_workers
from antiphon.supervisor.replica_supervisor import ReplicaSupervisor
from antiphon.system.concurrency import first_of

log = logging.getLogger(__name__)


class _HttpServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # signals belong to the command, which also has workers to stop


class GatewayServer:
    """The gateway and, with `supervise`, the workers of every configured model."""

    def __init__(self, settings: Settings, *, supervise: bool) -> None:
        self._settings, self._supervise = settings, supervise
        self._gateway = Gateway(settings)
        self._http_socket = _listen(settings)
        host, port = self._http_socket.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self.started = asyncio.Event()
        self._impatient = asyncio.Event()
        self._http = _HttpServer(
            uvicorn.Config(
                create_app(self._gateway),
                lifespan="off",
                log_config=None,
                access_log=False,
                server_header=False,
                ws_max_size=settings.limits.socket_message_bytes,
                ws_per_message_deflate=False,
                # A live stream that is held back cannot answer pings; idle ones have a limit.
                ws_ping_timeout=None,
                timeout_keep_alive=75,  # longer than clients keep an idle connection
                timeout_graceful_shutdown=1,
            )
        )

    async def run(self) -> None:
        """Serve until `stop`. Raises `StartupError` if a model or an LM cannot be loaded."""
        with self._http_socket, closing(self._listen_for_workers()) as listener:
            supervisors = self._supervisors(listener)
            async with self._serving_http():
                await first_of(
                    self._drained(),
                    listener.run(),
                    self._start(supervisors),
                    *(supervisor.run() for supervisor in supervisors),
                )

    def stop(self) -> None:
        """Finish the requests in flight and stop. A second call does not wait for them."""
        drain = self._gateway.drain
        (self._impatient if drain.begun.is_set() else drain.begun).set()

    async def _drained(self) -> None:
        drain, seconds = self._gateway.drain, self._settings.drain_seconds
        await drain.begun.wait()
        log.info("stopping, with %d requests in flight", drain.in_flight)
        await first_of(drain.finished(), self._impatient.wait(), asyncio.sleep(seconds))
        for model in self._gateway.catalog:
            for replica in model.replicas:
                replica.abort_all(drain.refusal())  # so that streams end with an error event
        await first_of(drain.finished(), asyncio.sleep(1))

    @asynccontextmanager
    async def _serving_http(self) -> AsyncIterator[None]:
        http = asyncio.create_task(self._http.serve([self._http_socket]))
        log.info("listening on %s", self.url)
        try:
            yield
        finally:
            self._http.should_exit = True
            await http

    def _listen_for_workers(self) -> WorkerListener:
        workers = self._settings.workers
        address = workers.listen or (None if self._supervise else "tcp://127.0.0.1:8001")
        if address and not workers.secret:
            raise StartupError(
                "workers that join need a shared secret: set ANTIPHON_WORKERS_SECRET "
                "to the same value for the gateway and for each of them"
            )
        self._secret = workers.secret.get_secret_value() if workers.secret else secrets.token_hex()
        gateway = self._gateway
        listener = WorkerListener(
            gateway.catalog, self._secret, workers.timeout_seconds, gateway.lms.read
        )
        if address:
            log.info("waiting for workers at %s", listener.listen(address))
        return listener

    def _supervisors(self, listener: WorkerListener) -> list[ReplicaSupervisor]:
        if not self._supervise:
            return []
        for name, spec in self._settings.speech.items():
            if spec.default_lm not in (NO_LM, *(lm.ref.name for lm in self._gateway.lms)):
                raise StartupError(
                    f"the model {name!r} has lm = {spec.lm!r}, but no such LM is stored "
                    f"and there is no [lms.{spec.lm}] table"
                )
        assignments = supervised_workers(
            self._settings, listener.listen("tcp://127.0.0.1:*"), self._secret
        )
        if not assignments and not self._settings.workers.listen:
            raise StartupError("there is no model to serve")
        return [ReplicaSupervisor(each, listener) for each in assignments]

    async def _start(self, supervisors: list[ReplicaSupervisor]) -> None:
        for supervisor in supervisors:
            await supervisor.has_served.wait()
        speech = [model for model in self._gateway.catalog if model.kind == "speech"]
        for lm in self._gateway.lms if supervisors else ():
            names = self._gateway.users_of_lm(lm.ref.name)
            users = [model for model in speech if model.name in names]
            if users or lm.source == "config":
                await self._prepare(lm, speech, users)
        self._gateway.started = True
        self.started.set()
        if supervisors:
            log.info("ready at %s", self.url)
        await asyncio.Future()

    async def _prepare(
        self, lm: LmVersion, speech: list[ServedModel], users: list[ServedModel]
    ) -> None:
        """An LM must load for the models whose default it is, and else for at least one."""
        errors: list[AntiphonError] = []
        for model in users or speech:
            try:
                for replica in list(model.replicas):
                    await self._gateway.prepare_lm(lm, replica)
            except AntiphonError as error:
                errors.append(error)
        if errors and (users or len(errors) == len(speech)):
            raise StartupError(f"the LM {lm.ref.name!r} cannot be used: {errors[0].message}")


def _listen(settings: Settings) -> socket.socket:
    host, port = settings.http.host, settings.http.port
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        is_loopback = ipaddress.ip_address(address[0]).is_loopback
        if not (is_loopback or settings.api_keys or settings.allow_unauthenticated):
            raise StartupError(
                f"{host} can be reached from other machines, and no API key is set: "
                "set ANTIPHON_API_KEY, or pass --allow-unauthenticated"
            )
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise StartupError(f"cannot listen on {host}:{port}: {cause}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener
