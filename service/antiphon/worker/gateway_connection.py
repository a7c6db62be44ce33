"""A worker's connection to one gateway: it says hello, beats, and runs a task for each request."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, assert_never

import msgspec
import zmq
import zmq.asyncio

from antiphon.errors import AntiphonError, StartupError, Unavailable
from antiphon.kinds import KINDS
from antiphon.link import messages as m
from antiphon.link.encryption import encrypt_as_worker
from antiphon.link.flow_control import (
    LARGEST_EVENT_BYTES,
    ReceiveQueue,
    SendCredits,
    open_socket,
    send_now,
)
from antiphon.link.service import WorkerService
from antiphon.system.callers import caller_id, job_id
from antiphon.system.concurrency import first_of
from antiphon.system.logs import request_id
from antiphon.worker.assignment import WorkerSettings
from antiphon.worker.lm_downloads import LmDownloads

log = logging.getLogger(__name__)

_GATEWAY_SILENT_BEATS = 120
_FIRST_WARNING_BEAT = 20
_RETIRING_SECONDS = 2

current_gateway: ContextVar["GatewayConnection"] = ContextVar("current_gateway")  # a job's


@dataclass
class _RunningRequest:
    task: asyncio.Task[None]
    inputs: ReceiveQueue[Any]
    credits: SendCredits


class GatewayConnection:
    def __init__(
        self,
        context: zmq.asyncio.Context,
        address: str,
        settings: WorkerSettings,
        worker_id: str,
        on_kept_lms: Callable[["GatewayConnection"], None],
    ) -> None:
        self.address, self._settings, self._worker_id = address, settings, worker_id
        self._on_kept_lms = on_kept_lms
        # With no identity of its own, a socket that reconnects is a stranger to the gateway.
        # So neither end can mistake a connection that lost messages for a whole one.
        self._socket = open_socket(context, zmq.DEALER, address)
        self._socket.immediate = True
        self._socket.heartbeat_ivl = 5_000  # ends a connection whose other host has vanished
        self._socket.heartbeat_timeout = 30_000
        if settings.encrypt:
            encrypt_as_worker(self._socket, settings.secret)
        self._requests: dict[str, _RunningRequest] = {}
        self.is_joined = self._is_draining = False
        self.refusal: str | None = None
        self._silent_beats = 0
        self._is_retired = asyncio.Event()
        self.lms = LmDownloads(self._send)

    @property
    def is_silent(self) -> bool:
        return not self.is_joined or self._silent_beats >= _FIRST_WARNING_BEAT

    async def serve(self, service: WorkerService) -> None:
        self._dial()
        await first_of(self._beat(service), self._receive(service))

    async def drain(self) -> None:
        """Take no more requests, and wait for those in flight."""
        self._is_draining = True
        if self.is_joined:
            self._send(m.Draining(self._settings.drain_seconds))
            with suppress(TimeoutError):  # until then, requests may be on their way
                await asyncio.wait_for(self._is_retired.wait(), _RETIRING_SECONDS)
        while tasks := [running.task for running in self._requests.values()]:
            await asyncio.wait(tasks)
            await asyncio.sleep(0)  # in which they are forgotten

    def close(self, reason: str) -> list[asyncio.Task[None]]:
        """Gives the requests that it has cancelled."""
        self._send(m.Goodbye(reason))
        self._leave()
        self._socket.close()
        return [running.task for running in self._requests.values()]

    def _dial(self) -> None:
        try:
            self._socket.connect(self.address)
        except zmq.ZMQError as error:
            raise StartupError(f"cannot connect to {self.address}: {error}") from error

    async def _beat(self, service: WorkerService) -> None:
        await asyncio.sleep(0.02)  # so that the first hello is likely to find a connection
        while True:
            if self.is_joined:
                if not self._send(m.Heartbeat(service.ranks())):
                    self._leave()  # nobody waits for its requests any more
            elif not self._is_draining and (
                not self.refusal or self._silent_beats >= _FIRST_WARNING_BEAT
            ):
                identity = (m.PROTOCOL_VERSION, self._settings.secret, self._worker_id)
                self._send(m.Hello(*identity, service.info, service.ranks()))
            self._silent_beats += 1
            if self._silent_beats % _FIRST_WARNING_BEAT == 0 and not self.is_joined:
                self._socket.disconnect(self.address)  # ZeroMQ gives up after a failed handshake
                self._dial()
            if self._silent_beats == _FIRST_WARNING_BEAT and not self.refusal:
                log.warning(
                    "no answer from the gateway at %s; still trying. If it is running, it must "
                    "have the same workers.encrypt, and with that the same secret.",
                    self.address,
                )
            if self._silent_beats == _GATEWAY_SILENT_BEATS:
                # A gateway that was only stuck would wait for ever for the dropped requests.
                self._send(m.Goodbye("the gateway did not answer it for a minute"))
                self._leave()
            await asyncio.sleep(m.BEAT_SECONDS)

    async def _receive(self, service: WorkerService) -> None:
        kind = KINDS[service.info.kind].messages
        decoder = m.message_decoder(m.ToWorker, {m.StartJob: kind.Job, m.JobInput: kind.Input})
        while True:
            frame = await self._socket.recv()
            self._silent_beats = 0
            try:
                message = decoder.decode(frame)
            except (ValueError, RecursionError) as error:
                self._fail_unreadable(frame, error)
            else:
                self._handle(message, service)

    def _fail_unreadable(self, frame: bytes, error: Exception) -> None:
        cause = f"the worker cannot read a message of the gateway's: {error}"
        log.error("%s", cause)
        if request := m.job_of(frame):
            if running := self._requests.get(request):
                running.task.cancel()
            self._send(m.JobFinished(request, m.JobFailure(cause)))

    def _handle(self, message: m.ToWorker, service: WorkerService) -> None:
        match message:
            case m.Welcome(is_retired=is_retired):
                if self._is_draining and not self.is_joined:  # its hello crossed with the drain
                    self._send(m.Draining(self._settings.drain_seconds))
                if is_retired:
                    self._is_retired.set()
                self.is_joined, self.refusal = True, None
                if self._settings.health_file:
                    with suppress(OSError):  # the health check then fails, which says enough
                        Path(self._settings.health_file).touch()
            case m.WorkerRefused(reason):
                refusal = f"the gateway at {self.address} refused this worker: {reason}"
                if refusal != self.refusal:
                    log.warning("%s", refusal)
                self.refusal = refusal
                self._leave()
            case m.UnknownWorker():
                self._leave()
            case m.ThreadLimit(threads):
                service.limit_threads(threads)
            case m.StartJob():
                self._start(message, service)
            case m.KeptLms():
                self.lms.note(message)
                self._on_kept_lms(self)
            case m.LmPiece():
                self.lms.receive(message)
            case m.JobInput() | m.Credit() | m.AbortJob():
                if running := self._requests.get(message.request):
                    _forward(running, message)
            case _:
                assert_never(message)

    def _start(self, start: m.StartJob[Any], service: WorkerService) -> None:
        request = start.request
        inputs = ReceiveQueue[Any](lambda pieces: self._send(m.Credit(request, pieces)))
        credits = SendCredits()
        task = asyncio.create_task(self._relay(start, service.run(start.job, inputs), credits))
        task.add_done_callback(lambda _: self._requests.pop(request, None))
        self._requests[request] = _RunningRequest(task, inputs, credits)

    async def _relay(
        self, start: m.StartJob[Any], events: AsyncGenerator[Any, None], credits: SendCredits
    ) -> None:
        request, failure, began = start.request, None, time.monotonic()
        request_id.set(start.log_id)
        current_gateway.set(self)
        caller_id.set(f"{start.caller} at {self.address}")  # so gateways get fair shares too
        job_id.set(request)
        try:
            async with aclosing(events):
                async for event in events:
                    await credits.take()
                    self._send(m.JobEvent(request, event))
        except AntiphonError as error:
            failure = m.JobFailure(error.message, error.status, error.param, error.code)
        except Exception as error:
            log.exception("a request failed")
            failure = m.JobFailure(
                f"the worker failed with {type(error).__name__}; its log has more"
            )
        self._send(m.JobFinished(request, failure))
        outcome = f"failed with {failure.status}" if failure else "done"
        log.info("%s %s in %.3f s", type(start.job).__name__, outcome, time.monotonic() - began)

    def _leave(self) -> None:
        """Drop what the gateway no longer waits for. The next beat says hello again."""
        self.is_joined = False
        for running in self._requests.values():
            running.task.cancel()
        self.lms.interrupt(Unavailable("the connection to the gateway was lost"))

    def _send(self, message: m.ToGateway) -> bool:
        frame = msgspec.msgpack.encode(message)
        if len(frame) > LARGEST_EVENT_BYTES:  # the gateway would close the connection
            raise AntiphonError(f"the result is larger than {LARGEST_EVENT_BYTES >> 20} MiB")
        # With no connection this is lost, but the gateway has then failed our requests already.
        return not self._socket.closed and send_now(self._socket, frame)


def _forward(running: _RunningRequest, message: m.JobInput[Any] | m.Credit | m.AbortJob) -> None:
    if isinstance(message, m.AbortJob):
        running.task.cancel()
    elif isinstance(message, m.Credit):
        running.credits.add(message.pieces)
    elif message.input is None:
        running.inputs.close()
    else:
        running.inputs.put(message.input)
