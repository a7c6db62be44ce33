"""A worker's connection to the gateway: it says hello, beats, and runs a task for each request."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, assert_never

import msgspec
import zmq
import zmq.asyncio

from antiphon.errors import AntiphonError, StartupError, Unavailable
from antiphon.kinds import KINDS
from antiphon.link import messages as m
from antiphon.link.flow_control import (
    LARGEST_EVENT_BYTES,
    ReceiveQueue,
    SendCredits,
    open_socket,
    send_now,
)
from antiphon.link.service import LmHolder, WorkerService
from antiphon.system.callers import caller_id, job_id
from antiphon.system.concurrency import first_of
from antiphon.system.logs import request_id
from antiphon.worker.assignment import WorkerSettings
from antiphon.worker.lm_downloads import LmDownloads

log = logging.getLogger(__name__)

_GATEWAY_SILENT_BEATS = 120
_FIRST_WARNING_BEAT = 20
_CLEAN_UP_SECONDS = 2


@dataclass
class _RunningRequest:
    task: asyncio.Task[None]
    inputs: ReceiveQueue[Any]
    credits: SendCredits


class GatewayConnection:
    def __init__(self, settings: WorkerSettings, worker_id: str) -> None:
        self._settings, self._worker_id = settings, worker_id
        self._address = address = settings.gateway
        self._context = zmq.asyncio.Context()
        # With no identity of its own, a socket that reconnects is a stranger to the gateway.
        # So neither end can mistake a connection that lost messages for a whole one.
        self._socket = open_socket(self._context, zmq.DEALER, address)
        self._socket.immediate = True
        self._socket.heartbeat_ivl = 5_000  # ends a connection whose other host has vanished
        self._socket.heartbeat_timeout = 30_000
        try:
            self._socket.connect(address)
        except zmq.ZMQError as error:
            self.close()
            raise StartupError(
                f"{address!r} is not a gateway's worker address, such as tcp://HOST:8001"
            ) from error
        self._requests: dict[str, _RunningRequest] = {}
        self._joined = False
        self._silent_beats = 0
        self._draining = asyncio.Event()
        self.lms = LmDownloads(self._send)

    async def serve(self, service: WorkerService) -> None:
        """Serve until drained. Raises if the gateway refuses us or the model breaks down."""
        reason = "it was stopped"
        try:
            await first_of(self._beat(service), self._receive(service), self._drained())
        except AntiphonError as error:
            reason = error.message
            raise
        finally:
            self._send(m.Goodbye(reason))
            self._leave()
            await self._requests_ended(_CLEAN_UP_SECONDS)

    def drain(self) -> None:
        """Finish the requests in flight, take no more, and let `serve` return."""
        self._draining.set()

    def close(self) -> None:
        self._context.destroy()

    async def _drained(self) -> None:
        await self._draining.wait()
        self._send(m.Draining())
        await asyncio.sleep(0.1)  # for requests that were already on their way
        await self._requests_ended(self._settings.drain_seconds)

    async def _requests_ended(self, seconds: float) -> None:
        if tasks := [running.task for running in self._requests.values()]:
            await asyncio.wait(tasks, timeout=seconds)

    async def _beat(self, service: WorkerService) -> None:
        await asyncio.sleep(0.02)  # so that the first hello is likely to find a connection
        while True:
            service.check()
            if self._joined:
                self._send(m.Heartbeat(service.ranks()))
            else:
                identity = (m.PROTOCOL_VERSION, self._settings.secret, self._worker_id)
                self._send(m.Hello(*identity, service.info, service.ranks()))
            self._silent_beats += 1
            if self._silent_beats == _FIRST_WARNING_BEAT:
                log.warning("no answer from the gateway at %s; still trying", self._address)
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
            case m.Welcome():
                self._joined = True
                if self._settings.health_file:
                    with suppress(OSError):  # the health check then fails, which says enough
                        Path(self._settings.health_file).touch()
            case m.WorkerRefused(reason):
                raise StartupError(f"the gateway at {self._address} refused this worker: {reason}")
            case m.UnknownWorker():
                self._leave()
            case m.ThreadLimit(threads):
                service.limit_threads(threads)
            case m.StartJob():
                self._start(message, service)
            case m.KeptLms(digests=digests):
                self.lms.keep(message)
                if digests is not None and isinstance(service, LmHolder):
                    service.keep_lms(digests)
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
        caller_id.set(start.caller)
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
        self._joined = False
        for running in self._requests.values():
            running.task.cancel()
        self.lms.interrupt(Unavailable("the connection to the gateway was lost"))

    def _send(self, message: m.ToGateway) -> None:
        frame = msgspec.msgpack.encode(message)
        if len(frame) > LARGEST_EVENT_BYTES:  # the gateway would close the connection
            raise AntiphonError(f"the result is larger than {LARGEST_EVENT_BYTES >> 20} MiB")
        # With no connection this is lost, but the gateway has then failed our requests already.
        send_now(self._socket, frame)


def _forward(running: _RunningRequest, message: m.JobInput[Any] | m.Credit | m.AbortJob) -> None:
    if isinstance(message, m.AbortJob):
        running.task.cancel()
    elif isinstance(message, m.Credit):
        running.credits.add(message.pieces)
    elif message.input is None:
        running.inputs.close()
    else:
        running.inputs.put(message.input)
