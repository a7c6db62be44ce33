"""The open connections: which have run out of time, and which gives way to a new one.

uvicorn times a connection only between a response and the next byte. Its `limit_concurrency`
counts silent connections and closes none, so that they would lock everyone out, `/health` too.
"""

import asyncio
import logging
import resource
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from antiphon.config import Limits
from antiphon.gateway.resources.budget import Budget

log = logging.getLogger(__name__)

KEEP_ALIVE_SECONDS = 75  # longer than clients keep an idle connection

_SPARE_DESCRIPTORS = 192  # for workers, LMs, and connections that have just been accepted
_DESCRIPTORS_EACH = 2  # a socket, and a spooled upload
_RESET = struct.pack("ii", 1, 0)  # a linger of no time


@dataclass(eq=False)
class Connection:
    transport: asyncio.Transport
    requests: int = 0  # that are running; a socket is one
    unsent: int = 0  # bytes, when its reader was last seen to take some


class ConnectionTable:
    def __init__(self, limits: Limits, budget: Budget) -> None:
        self._limits, self._budget = limits, budget
        self._open: dict[asyncio.BaseTransport, Connection] = {}
        # Each of these says since when, and so has the oldest first.
        self._arriving: dict[Connection, float] = {}  # new, or part of a request has come
        self._idle: dict[Connection, float] = {}  # between requests
        self._blocked: dict[Connection, float] = {}  # its reader is behind

    def __getitem__(self, transport: asyncio.BaseTransport) -> Connection:
        return self._open.get(transport) or Connection(transport)  # type: ignore[arg-type]

    def add(self, transport: asyncio.Transport) -> None:
        """With no room, one that does no work gives way. If there is none, this one is closed."""
        most = self._budget.total = self._most()
        if len(self._open) >= most:
            setting = "limits.connections" if most == self._limits.connections else "ulimit -n"
            log.warning("closing surplus connections: %d are open (%s)", most, setting)
            if not (spare := max(self._arriving, self._idle, key=len) or self._blocked):
                transport.abort()
                return
            self._close(next(iter(spare)))
        connection = self._open[transport] = Connection(transport)
        self._arriving[connection] = time.monotonic()

    def remove(self, connection: Connection) -> None:
        self._open.pop(connection.transport, None)
        for group in (self._arriving, self._idle, self._blocked):
            group.pop(connection, None)

    def note_data(self, connection: Connection) -> None:
        """Only the first byte starts the clock, so that a trickle cannot keep it open."""
        if self._idle.pop(connection, None) is not None:
            self._arriving[connection] = time.monotonic()

    def note_idle(self, connection: Connection) -> None:
        if not connection.requests and connection.transport in self._open:
            self._arriving.pop(connection, None)
            self._idle.setdefault(connection, time.monotonic())

    def note_writing(self, connection: Connection) -> None:
        """Start the wait for its reader afresh, if anything is still to be sent."""
        self._blocked.pop(connection, None)
        connection.unsent = connection.transport.get_write_buffer_size()
        if connection.unsent and connection.transport in self._open:
            self._blocked[connection] = time.monotonic()

    @contextmanager
    def serving(self, connection: Connection) -> Iterator[None]:
        self._arriving.pop(connection, None)
        self._idle.pop(connection, None)
        connection.requests += 1
        try:
            yield
        finally:
            connection.requests -= 1
            self.note_idle(connection)

    def close_overdue(self) -> None:
        seconds = self._limits.stall_seconds
        for connection in _older_than(self._idle, KEEP_ALIVE_SECONDS):
            if connection not in self._blocked:
                self._close(connection)
        for connection in _older_than(self._arriving, seconds):
            message = "closing connections that send no request in %g s (limits.stall_seconds)"
            log.warning(message, seconds)
            self._close(connection)
        for connection in _older_than(self._blocked, seconds):
            if connection.transport.get_write_buffer_size() < connection.unsent:
                self.note_writing(connection)
                continue
            message = "closing connections whose reader stalls for %g s (limits.stall_seconds)"
            log.warning(message, seconds)
            self._close(connection)

    def _close(self, connection: Connection) -> None:
        if connection in self._blocked:  # or the kernel would keep what it has not sent
            with suppress(OSError):
                endpoint = connection.transport.get_extra_info("socket")
                endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
        self.remove(connection)
        connection.transport.abort()

    def _most(self) -> int:
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if descriptors == resource.RLIM_INFINITY:
            return self._limits.connections
        spare = min(_SPARE_DESCRIPTORS, descriptors // 2)
        return min(self._limits.connections, (descriptors - spare) // _DESCRIPTORS_EACH)


def raise_descriptor_limit(connections: int) -> None:
    """As far as they need, if the hard limit allows it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _SPARE_DESCRIPTORS + _DESCRIPTORS_EACH * connections
    wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _older_than(group: dict[Connection, float], seconds: float) -> list[Connection]:
    latest = time.monotonic() - seconds
    return [connection for connection, since in group.items() if since < latest]
