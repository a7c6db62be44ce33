"""Responses in the data folder, each as `responses/v1/OWNER/ID.json`.

Any number of processes may share the folder. A file appears in one rename, so readers take no lock.
Writers take one, and add to the total in `usage.json` before they write. So one that dies can only
leave that too high, and the next sweep, which counts the files themselves, puts it right.
"""

import heapq
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from filelock import FileLock

from antiphon.errors import TooLarge, Unavailable
from antiphon_kernels.files import atomic_write, remove_unfinished

FORMAT_VERSION = 1

_ID = re.compile(r"resp_[0-9a-f]{32}")
_BLOCK_BYTES = 4096  # a file takes whole blocks of the disk
_FULL_AFTER_SWEEP = 0.9  # so that a full store is not counted again at every write
_SWEEP_SECONDS = 3600
_LOCK_SECONDS = 30


class _Usage(msgspec.Struct):
    bytes: int = 0
    swept_at: float = 0


class _File(NamedTuple):
    written_at: float
    size: int
    path: Path


class ResponseStore:
    """Its methods block. The folder is made for the first response."""

    def __init__(self, data_dir: Path, most_bytes: int, seconds: float) -> None:
        self._folder = data_dir / "responses" / f"v{FORMAT_VERSION}"
        self._usage_file = self._folder / "usage.json"
        self._most_bytes, self._seconds = most_bytes, seconds

    def size(self, owner: str, response_id: str) -> int | None:
        """None if the owner has no such response, or it has expired."""
        if not _ID.fullmatch(response_id):
            return None
        with _reported("read"), suppress(FileNotFoundError, NotADirectoryError):
            status = self._path(owner, response_id).stat()
            return status.st_size if time.time() - status.st_mtime < self._seconds else None
        return None

    def get(self, owner: str, response_id: str) -> bytes | None:
        if self.size(owner, response_id) is not None:
            with _reported("read"), suppress(FileNotFoundError):
                return self._path(owner, response_id).read_bytes()
        return None

    def delete(self, owner: str, response_id: str) -> bool:
        """Whether there was one."""
        if self.size(owner, response_id) is not None:
            with _reported("deleted"), suppress(FileNotFoundError):
                self._path(owner, response_id).unlink()
                return True
        return False

    def put(self, owner: str, response_id: str, content: bytes) -> int:
        """Gives the bytes that the store then holds, at most."""
        size, path = _on_disk(len(content)), self._path(owner, response_id)
        if size > self._most_bytes // 4:
            raise TooLarge(
                f"the response takes {size:,} bytes, which is more than a quarter of "
                f"{self._most_bytes:,} (limits.stored_response_bytes)"
            )
        with _reported("stored"):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(self._folder / ".lock", timeout=_LOCK_SECONDS):
                usage = self._usage()
                is_due = abs(time.time() - usage.swept_at) > min(self._seconds, _SWEEP_SECONDS)
                if is_due or usage.bytes + size > self._most_bytes:
                    usage = _Usage(self._sweep(owner, size), time.time())
                usage.bytes += size
                with atomic_write(self._usage_file) as file:
                    file.write(msgspec.json.encode(usage))
                path.parent.mkdir(exist_ok=True)
                with atomic_write(path) as file:
                    file.write(content)
        return usage.bytes

    def _path(self, owner: str, response_id: str) -> Path:
        return self._folder / owner / f"{response_id}.json"

    def _usage(self) -> _Usage:
        try:
            return msgspec.json.decode(self._usage_file.read_bytes(), type=_Usage)
        except (FileNotFoundError, ValueError):
            return _Usage()

    def _sweep(self, writer: str, needed: int) -> int:
        """Make room, at the cost of whoever holds most, and give the bytes that are left."""
        remove_unfinished([self._usage_file])
        owners = (path for path in self._folder.iterdir() if path.is_dir())
        files = {owner.name: sorted(self._unexpired(owner), reverse=True) for owner in owners}
        held = {owner: sum(file.size for file in own) for owner, own in files.items()}
        total = sum(held.values())
        largest = [(-size - needed * (owner == writer), owner) for owner, size in held.items()]
        heapq.heapify(largest)
        while largest and total + needed > _FULL_AFTER_SWEEP * self._most_bytes:
            minus_held, owner = heapq.heappop(largest)
            if files[owner]:
                oldest = files[owner].pop()
                oldest.path.unlink(missing_ok=True)
                total -= oldest.size
                heapq.heappush(largest, (minus_held + oldest.size, owner))
        return total

    def _unexpired(self, folder: Path) -> Iterator[_File]:
        """It removes the others, and what writers left when they died."""
        for entry in list(os.scandir(folder)):
            with suppress(FileNotFoundError):  # deleting takes no lock
                status, path = entry.stat(), Path(entry.path)
                if path.suffix == ".partial" or time.time() - status.st_mtime >= self._seconds:
                    path.unlink()
                else:
                    yield _File(status.st_mtime, _on_disk(status.st_size), path)


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES


@contextmanager
def _reported(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:  # a lock's timeout is one too
        raise Unavailable(
            f"the response could not be {action}: {error.strerror or error}"
        ) from error
