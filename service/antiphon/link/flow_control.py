"""Flow control for one request, the same at both ends of the socket.

At its high-water mark ZeroMQ drops messages or blocks every request. So the sockets have no
mark, and credits bound what each request has in flight: a slow reader holds back only itself.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Generic, Self, TypeVar

import zmq
import zmq.asyncio

from antiphon.link.messages import WINDOW

Piece = TypeVar("Piece")

# To a gateway, which anyone may dial. The other way, the gateway's `[limits]` are the only bound.
LARGEST_EVENT_BYTES = 256 << 20


def open_socket(context: zmq.asyncio.Context, kind: int, address: str) -> zmq.asyncio.Socket:
    """A socket for `address`, not yet bound or connected, on which sending never blocks."""
    socket = context.socket(kind)
    socket.sndhwm = socket.rcvhwm = 0
    socket.maxmsgsize = LARGEST_EVENT_BYTES if kind == zmq.ROUTER else -1
    socket.linger = 500
    socket.ipv6 = "[" in address
    return socket


def send_now(socket: zmq.asyncio.Socket, *frames: bytes) -> bool:
    """Queue a message without waiting. False if there is no connection to take it."""
    sent = asyncio.ensure_future(socket.send_multipart(frames, zmq.DONTWAIT))
    return sent.exception() is None


class SendCredits:
    """How many more pieces the other end has room for."""

    def __init__(self) -> None:
        self._room = asyncio.Semaphore(WINDOW)

    async def take(self) -> None:
        await self._room.acquire()

    def add(self, pieces: int) -> None:
        for _ in range(min(pieces, WINDOW)):
            self._room.release()


class ReceiveQueue(Generic[Piece]):
    """The pieces that have arrived. Reading them sends credit back, half a window at a time."""

    def __init__(self, send_credit: Callable[[int], object]) -> None:
        self._send_credit = send_credit
        self._pieces: deque[Piece] = deque()
        self._changed = asyncio.Event()
        self._owed = 0
        self._end: Exception | None = None

    def put(self, piece: Piece) -> None:
        self._pieces.append(piece)
        self._changed.set()

    def close(self, error: Exception | None = None) -> None:
        """End the stream after what has arrived, with an error if one is given."""
        self._end = self._end or error or StopAsyncIteration()
        self._changed.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Piece:
        while not self._pieces:
            if self._end:
                raise self._end
            self._changed.clear()
            await self._changed.wait()
        self._owed += 1
        if self._owed == WINDOW // 2:
            self._send_credit(self._owed)
            self._owed = 0
        return self._pieces.popleft()
