"""The socket that workers dial: admits them, passes their messages on, and notices their loss."""

import asyncio
import logging
import secrets
from functools import partial, reduce
from operator import or_
from typing import assert_never

import msgspec
import zmq
import zmq.asyncio

from antiphon.errors import InvalidRequest, StartupError
from antiphon.gateway.workers.catalog import ModelCatalog
from antiphon.gateway.workers.replica import Replica
from antiphon.kinds import KINDS
from antiphon.link import messages as m
from antiphon.link.encryption import encrypt_as_gateway
from antiphon.link.flow_control import open_socket, send_now
from antiphon.stored_lms.registry import LmRegistry

log = logging.getLogger(__name__)

_ANY_EVENT = reduce(or_, (kind.messages.Event for kind in KINDS.values()))


class _Greeting(msgspec.Struct):
    """The part of `Hello` that every protocol version shares."""

    version: int


class WorkerListener:
    def __init__(self, catalog: ModelCatalog, secret: str, timeout: float, lms: LmRegistry) -> None:
        self._catalog, self._lms = catalog, lms
        lms.on_removal = self._send_to_all
        self._secret, self._timeout = secret, timeout
        self._context = zmq.asyncio.Context()
        self._socket = open_socket(self._context, zmq.ROUTER, "")
        self._socket.router_mandatory = True  # sending to a closed connection raises
        self._decoder = m.message_decoder(m.ToGateway, {m.JobEvent: _ANY_EVENT})
        self._replicas: dict[bytes, Replica] = {}
        self._changed = asyncio.Event()

    def encrypt(self) -> None:
        """Before `listen`."""
        encrypt_as_gateway(self._socket, self._secret)

    def listen(self, address: str) -> str:
        """Wait for workers at one more address. Gives the address with its real port."""
        self._socket.ipv6 = "[" in address
        try:
            self._socket.bind(address)
        except zmq.ZMQError as error:
            cause = zmq.strerror(error.errno or 0)
            raise StartupError(f"cannot wait for workers at {address}: {cause}") from error
        return self._socket.getsockopt_string(zmq.LAST_ENDPOINT)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch())
            while True:
                identity, *frames = await self._socket.recv_multipart()
                self._handle(identity, frames[0], tasks)
                await asyncio.sleep(0)  # a busy socket never suspends the loop by itself

    def close(self) -> None:
        self._context.destroy()

    async def joined(self, worker_id: str) -> Replica:
        """Wait for the worker with this id to be admitted."""
        while True:
            for replica in self._replicas.values():
                if replica.worker_id == worker_id:
                    return replica
            await self._changed.wait()

    async def left(self, replica: Replica) -> str:
        """Wait for a replica to go, and say why it did."""
        while replica.gone is None:
            await self._changed.wait()
        return replica.gone

    def drop(self, replica: Replica, reason: str) -> None:
        """Send it no more work, and fail what it had."""
        if replica.gone is None:
            self._replicas = {key: kept for key, kept in self._replicas.items() if kept != replica}
            self._catalog.remove(replica, lost=True)
            replica.fail(reason)
            log.info("a replica of %s has left: %s", replica.info.name, reason)
            self._notify()

    def retire(self, replica: Replica, *, lost: bool = False) -> None:
        """Send it no more work. Its going is then no further loss."""
        self._catalog.remove(replica, lost=lost)

    def limit_threads(self, replica: Replica, threads: int | None) -> None:
        if replica.gone is None and threads != replica.thread_limit:
            replica.thread_limit = threads
            replica.send(m.ThreadLimit(threads))

    def _handle(self, identity: bytes, frame: bytes, tasks: asyncio.TaskGroup) -> None:
        try:
            message: m.ToGateway = self._decoder.decode(frame)
        except (ValueError, RecursionError) as error:
            if (sender := self._replicas.get(identity)) and (job := m.job_of(frame)):
                cause = f"the gateway cannot read a message of the worker's: {error}"
                log.error("%s", cause)
                sender.receive(m.JobFinished(job, m.JobFailure(cause)))
                sender.send(m.AbortJob(job))
            else:
                self._refuse_unreadable(identity, frame)
            return
        replica = self._replicas.get(identity)
        if replica is None:
            if isinstance(message, m.Hello):
                self._admit(identity, message)
            elif isinstance(message, m.Heartbeat):
                self._send(identity, m.UnknownWorker())
            return
        replica.silent_beats = 0
        match message:
            case m.JobEvent() | m.Credit() | m.JobFinished():
                replica.receive(message)
            case m.Heartbeat() | m.Hello():
                replica.report(message.ranks)
            case m.FetchLm(digest, offset):  # a slow read must not hold up others' heartbeats
                tasks.create_task(self._send_lm_piece(replica, digest, offset))
            case m.Draining(seconds):
                self.retire(replica)
                replica.send(m.Welcome(is_retired=True))
                if not replica.drain_seconds.done():
                    replica.drain_seconds.set_result(seconds)
            case m.Goodbye(reason):
                self.drop(replica, reason)
            case _:
                assert_never(message)

    async def _send_lm_piece(self, replica: Replica, digest: str, offset: int) -> None:
        data = await asyncio.to_thread(self._lms.read, digest, offset)
        replica.send(m.LmPiece(digest, offset, data))

    def _admit(self, identity: bytes, hello: m.Hello) -> None:
        if hello.version != m.PROTOCOL_VERSION:
            self._refuse(identity, _other_version(hello.version))
        elif not secrets.compare_digest(hello.secret.encode(), self._secret.encode()):
            self._refuse(identity, "its secret is not the gateway's (workers.secret)")
        elif conflict := self._catalog.conflict(hello.model):
            self._refuse(identity, conflict)
        else:
            replica = self._replicas[identity] = Replica(hello, partial(self._send, identity))
            self._catalog.add(replica)
            replica.send(m.Welcome())
            replica.send(self._lms.kept())
            devices = ", ".join(rank.device for rank in hello.ranks)
            log.info("%s is serving on %s", hello.model.name, devices)
            self._notify()

    def _refuse_unreadable(self, identity: bytes, frame: bytes) -> None:
        try:
            reason = _other_version(msgspec.msgpack.decode(frame, type=_Greeting).version)
        except (ValueError, RecursionError):
            reason = "it sent a message that the gateway cannot read"
        self._refuse(identity, reason)
        if replica := self._replicas.get(identity):
            self.drop(replica, reason)

    def _refuse(self, identity: bytes, reason: str) -> None:
        log.warning("refused a worker: %s", reason)
        self._send(identity, m.WorkerRefused(reason))

    async def _watch(self) -> None:
        # Silence is counted in beats, so a pause of the gateway itself condemns no worker.
        while True:
            await asyncio.sleep(m.BEAT_SECONDS)
            for replica in list(self._replicas.values()):
                replica.silent_beats += 1
                if replica.silent_beats * m.BEAT_SECONDS > self._timeout:
                    self.drop(replica, f"it was silent for {self._timeout:g} seconds")
                else:
                    replica.send(m.Welcome())

    def _send_to_all(self, message: m.ToWorker) -> None:
        for replica in self._replicas.values() if not self._socket.closed else ():
            replica.send(message)

    def _send(self, identity: bytes, message: m.ToWorker) -> None:
        try:
            frame = msgspec.msgpack.encode(message)
        except (OverflowError, UnicodeEncodeError) as error:
            cause = "a number beyond 64 bits" if isinstance(error, OverflowError) else "broken text"
            raise InvalidRequest(f"the request holds {cause}") from error
        if not send_now(self._socket, identity, frame) and identity in self._replicas:
            self.retire(self._replicas[identity], lost=True)
            # Not at once: the caller may be about to register a call on this replica.
            loop = asyncio.get_running_loop()
            loop.call_soon(self.drop, self._replicas[identity], "its connection closed")

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


def _other_version(version: int) -> str:
    return (
        f"it speaks protocol {version} and the gateway {m.PROTOCOL_VERSION}; "
        "run the same release of Antiphon on both"
    )
