"""The messages that a live stream has sent ahead of its worker.

They cannot be left in the socket: the client's keepalive pings would wait behind them, and it
would hang up on a server that is only busy.
"""

import asyncio
import struct
import tempfile
from collections import deque
from contextlib import suppress
from typing import IO

_SIZE = struct.Struct("<Q")
_IN_MEMORY = 1 << 20
_OVERHEAD = 64  # of a message in memory, so that empty ones count too


class MessageBacklog:
    """A queue whose oldest megabyte is in memory, and the rest in a file that has no name."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._oldest: deque[bytes] = deque()
        self._bytes_in_memory = 0
        self._file: IO[bytes] | None = None
        self._read = self._written = 0
        self._changed = asyncio.Condition()

    async def put(self, message: bytes) -> None:
        """Waits only while the file is at its limit, or the disk is full."""
        async with self._changed:
            await self._changed.wait_for(lambda: self._keep(message) or self._spool(message))
            self._changed.notify_all()

    async def get(self) -> bytes:
        async with self._changed:
            await self._changed.wait_for(lambda: self._oldest or self._written)
            self._changed.notify_all()
            if not self._oldest:
                return self._unspool()
            self._bytes_in_memory -= _OVERHEAD + len(self._oldest[0])
            return self._oldest.popleft()

    def close(self) -> None:
        """Give up the file. Another is opened if there is need."""
        if self._file:
            self._file.close()
        self._file, self._read, self._written = None, 0, 0

    def _keep(self, message: bytes) -> bool:
        if self._written or self._bytes_in_memory >= _IN_MEMORY:
            return False
        self._oldest.append(message)
        self._bytes_in_memory += _OVERHEAD + len(message)
        return True

    def _spool(self, message: bytes) -> bool:
        record = _SIZE.pack(len(message)) + message
        if self._written + len(record) <= self._most_bytes:
            with suppress(OSError):
                self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                self._file.seek(self._written)
                if self._file.write(record) == len(record):
                    self._written += len(record)
                    return True
        return False

    def _unspool(self) -> bytes:
        assert self._file
        self._file.seek(self._read)
        (size,) = _SIZE.unpack(self._file.read(_SIZE.size))
        message = self._file.read(size)
        self._read += _SIZE.size + size
        if self._read == self._written:
            self.close()
        return message
