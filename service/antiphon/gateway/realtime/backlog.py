"""The messages that a live stream has sent ahead of its worker.

They cannot be left in the socket: the client's keepalive pings would wait behind them, and it
would hang up on a server that is only busy.
"""

import asyncio
import os
import struct
import tempfile
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from antiphon.gateway.resources.accounts import Account, in_thread

Result = TypeVar("Result")

_SIZE = struct.Struct("<Q")
_IN_MEMORY = 1 << 20
_OVERHEAD = 64  # of a message in memory, so that empty ones count too
_RETRY_SECONDS = 0.2  # others make room on the disk without a word to this stream


class _SpoolFile:
    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.read = self.written = 0


class MessageBacklog:
    """A queue whose oldest megabyte is in memory, and the rest in files that have no name.

    Once a file is being read, a second one takes the writing, so that the first can be given up.
    One task may put and one may get. Cancelling a `get` loses nothing.
    """

    def __init__(self, most_bytes: int, account: Account) -> None:
        """`account` is its own."""
        self._most_bytes, self._account = most_bytes, account
        self._oldest: deque[bytes] = deque()
        self._files: deque[_SpoolFile] = deque()
        self._writing: _SpoolFile | None = None
        self._has_more, self._has_room = asyncio.Event(), asyncio.Event()
        self._unkept: bytes | None = None  # the newest, while its sender waits

    def __bool__(self) -> bool:
        return bool(self._oldest or self._unread) or self._unkept is not None

    @property
    def _unread(self) -> int:
        return sum(spool.written - spool.read for spool in self._files)

    async def put(self, message: bytes) -> None:
        """Waits only while the unread bytes are at their limit, or the disk has no room."""
        while not (self._keep(message) or await self._spool(message)):
            self._unkept = message
            self._has_more.set()
            self._has_room.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_SECONDS):
                    await self._has_room.wait()
            if self._unkept is None:  # it was taken as it is
                return
            self._unkept = None
        self._has_more.set()

    async def arrival(self) -> None:
        while not self:
            self._has_more.clear()
            await self._has_more.wait()

    async def get(self) -> bytes:
        await self.arrival()
        if self._oldest:
            message = self._oldest.popleft()
            self._account.memory.add(-_OVERHEAD - len(message))
        elif self._unread:
            message = await self._unspool()
        else:
            message, self._unkept = self._unkept or b"", None
        self._has_room.set()
        return message

    def close(self) -> None:
        while self._files:
            self._files.pop().file.close()
        self._oldest.clear()
        self._account.release()

    def _keep(self, message: bytes) -> bool:
        memory, size = self._account.memory, _OVERHEAD + len(message)
        if self._unread or memory.size + size > _IN_MEMORY or not memory.can_add(size):
            return False
        memory.add(size)
        self._oldest.append(message)
        return True

    async def _spool(self, message: bytes) -> bool:
        disk, size = self._account.disk, _SIZE.size + len(message)
        if self._unread + size > self._most_bytes or not disk.can_add(size):
            return False
        disk.add(size)
        try:
            if not self._files or self._files[-1].read >= _IN_MEMORY:
                self._files.append(_SpoolFile())
            spool = self._writing = self._files[-1]
            record, descriptor = [_SIZE.pack(len(message)), message], spool.file.fileno()
            if await _io(size, lambda: os.pwritev(descriptor, record, spool.written)) == size:
                spool.written += size
                return True
        except OSError:
            pass
        finally:
            self._writing = None
        disk.add(-size)
        return False

    async def _unspool(self) -> bytes:
        self._close_finished()
        spool = self._files[0]
        descriptor, start = spool.file.fileno(), spool.read + _SIZE.size
        (size,) = _SIZE.unpack(os.pread(descriptor, _SIZE.size, spool.read))
        message = await _io(size, lambda: os.pread(descriptor, size, start))
        spool.read = start + size
        self._close_finished()
        return message

    def _close_finished(self) -> None:
        while self._files and (spool := self._files[0]) is not self._writing:
            if spool.read < spool.written:
                return
            self._files.popleft().file.close()
            self._account.disk.add(-spool.written)


async def _io(size: int, call: Callable[[], Result]) -> Result:
    return call() if size <= _IN_MEMORY else await in_thread(call)
