"""Runs the gateway's parts together, from the first bind to the last worker's exit."""

import asyncio
import ipaddress
import logging
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress

from antiphon.config import Settings
from antiphon.errors import AntiphonError, StartupError, Unavailable
from antiphon.gateway import metrics
from antiphon.gateway.app import create_app
from antiphon.gateway.http.server import BACKLOG, HttpServer
from antiphon.gateway.state import GatewayState
from antiphon.gateway.workers.listener import WorkerListener
from antiphon.gateway.workers.served_model import ServedModel
from antiphon.link.service import LmDamaged
from antiphon.speech.types import NO_LM
from antiphon.stored_lms.registry import LmVersion
from antiphon.supervisor.machine import MachineSupervisor
from antiphon.system.concurrency import first_of
from antiphon_client.types.transcription import DecodingFields, Task

log = logging.getLogger(__name__)


class GatewayServer:
    """The gateway and, with `supervise`, the workers of every configured model."""

    def __init__(self, settings: Settings, *, supervise: bool, is_private: bool = False) -> None:
        self._settings, self._supervise = settings, supervise
        self._gateway = GatewayState(settings)
        self._gateway.lms.is_private = is_private
        self._http_socket = _listen(settings)
        host, port = self._http_socket.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self._stop_forced = asyncio.Event()
        connections = self._gateway.resources.connections
        self._http = HttpServer(create_app(self._gateway), settings.limits, connections)

    async def run(self, once_started: Callable[[], Awaitable[None]] | None = None) -> None:
        """Serve until `stop`. Raises `StartupError` if a model or an LM cannot be loaded.

        `once_started` runs when they have, while requests are served. Its failure ends this too.
        """
        with self._http_socket, closing(self._listen_for_workers()) as listener:
            machine = self._machine(listener) if self._supervise else None
            async with self._serving_http():
                try:
                    starting = self._start(machine, once_started)
                    await first_of(
                        self._drained(), listener.run(), self._gateway.lms.watch(), starting
                    )
                finally:
                    if machine:
                        await machine.close()

    async def describe_models(self) -> None:
        """Learn what the unloaded models can do, so that no request waits for that."""
        for model in list(self._gateway.catalog):
            if model.state == "unloaded":
                await model.description()

    async def load_each_model(self) -> None:
        """In turn, with its LMs, which fills every cache that a later start reads."""
        for model in list(self._gateway.catalog):
            if model.state == "unloaded":
                with suppress(Unavailable):  # the status says why
                    async with self._gateway.catalog.serving(model.kind, model.name):
                        await self._prepare_lms()

    async def load_model_for(
        self, kind: str, fields: DecodingFields | None = None, task: Task = "transcribe"
    ) -> None:
        """The one that a request with these fields would get: with none, the kind's default."""
        fields = fields or DecodingFields()
        route = await self._gateway.speech_route(fields, task)
        async with self._gateway.catalog.serving(kind, fields.model, route):
            pass

    def drain(self) -> None:
        """Turn unready, serve on for `unready_seconds`, finish the requests in flight and stop."""
        drain, seconds = self._gateway.drain, self._settings.unready_seconds
        if seconds and not drain.is_requested:
            log.info("unready, and stopping in %g seconds", seconds)
            asyncio.get_running_loop().call_later(seconds, drain.begun.set)
        elif not seconds:
            drain.begun.set()
        drain.is_requested = True

    def stop(self) -> None:
        """Likewise, but once that has begun it does not wait for them."""
        if not self._gateway.drain.is_requested:
            self.drain()
        else:
            self._gateway.drain.begun.set()
            self._stop_forced.set()

    async def _drained(self) -> None:
        drain, seconds = self._gateway.drain, self._settings.drain_seconds
        await drain.begun.wait()
        log.info("stopping, with %d requests in flight", drain.in_flight)
        await first_of(drain.finished(), self._stop_forced.wait(), asyncio.sleep(seconds))
        for model in self._gateway.catalog:
            for replica in model.replicas:
                replica.abort_all(drain.refusal())  # so that streams end with an error event
            if model.supervisor and self._gateway.started:
                model.supervisor.end_waits(drain.refusal())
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
            gateway.catalog, self._secret, workers.timeout_seconds, gateway.lms
        )
        if workers.encrypt:
            listener.encrypt()
        if address:
            log.info("waiting for workers at %s", listener.listen(address))
        return listener

    def _machine(self, listener: WorkerListener) -> MachineSupervisor:
        for name, spec in self._settings.speech.items():
            if spec.default_lm not in (NO_LM, *(lm.ref.name for lm in self._gateway.lms)):
                raise StartupError(
                    f"the model {name!r} has lm = {spec.lm!r}, but no such LM is stored "
                    f"and there is no [lms.{spec.lm}] table; to upload it, start without that `lm`"
                )
        if not self._settings.models() and not self._settings.workers.listen:
            raise StartupError("there is no model to serve")
        address = listener.listen("tcp://127.0.0.1:*")
        machine = MachineSupervisor(self._settings, address, self._secret, listener, metrics)
        self._gateway.catalog.supervise_with(machine)
        return machine

    async def _start(
        self, machine: MachineSupervisor | None, once_started: Callable[[], Awaitable[None]] | None
    ) -> None:
        await self._gateway.lms.remove_copies()  # of what went while the service was stopped
        has_models = machine is not None and any(machine)
        if machine and has_models:
            await machine.start()
            await self._prepare_lms()
        self._gateway.started = True
        if has_models:
            log.info("ready at %s", self.url)
        if once_started:
            await once_started()
        await asyncio.Future()

    async def _prepare_lms(self) -> None:
        speech = self._gateway.catalog.by_preference("speech")
        for lm in self._gateway.lms:
            names = self._gateway.users_of_lm(lm.ref.name)
            users = [model for model in speech if model.name in names and model.replicas]
            if users or lm.source == "config":
                await self._prepare(lm, speech, users)

    async def _prepare(
        self, lm: LmVersion, speech: list[ServedModel], users: list[ServedModel]
    ) -> None:
        """An LM must load for the models whose default it is, and else for at least one."""
        errors: list[AntiphonError] = []
        loaded = [model for model in speech if model.replicas]
        for model in users or loaded:
            try:
                with model.in_use():
                    for replica in list(model.replicas):
                        await self._gateway.prepare_lm(lm, replica)
            except AntiphonError as error:
                if lm.source == "upload" and error.code == LmDamaged.CODE:
                    log.error("%s", error)  # the service must run, to take that upload
                    return
                errors.append(error)
        if not errors or (not users and len(errors) < len(loaded)):
            return
        unloaded = [model for model in speech if model not in loaded]
        if users or lm.unit == "word" or not await self._gateway.router.fitting(unloaded, lm):
            raise StartupError(f"the LM {lm.ref.name!r} cannot be used: {errors[0].message}")


def _listen(settings: Settings) -> socket.socket:
    host, port = settings.http.host, settings.http.port
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        is_loopback = ipaddress.ip_address(address[0]).is_loopback
        if not (is_loopback or settings.caller_keys or settings.allow_unauthenticated):
            raise StartupError(
                f"{host} can be reached from other machines, and no API key is set: "
                "set ANTIPHON_API_KEY, or pass --allow-unauthenticated"
            )
        listener = socket.create_server(address, family=family, backlog=BACKLOG)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise StartupError(f"cannot listen on {host}:{port}: {cause}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener
