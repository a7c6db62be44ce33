"""What each gateway of a data folder may be using, so that no other removes it.

    lms/leases/ID.lock    locked for as long as that gateway lives
    lms/leases/ID.json    its `Lease`

The system frees the lock of a process that dies, so no lease depends on a clock.
"""

import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from filelock import FileLock

from antiphon_kernels.files import atomic_write


class Lease(msgspec.Struct, frozen=True):
    uploads: frozenset[str] = frozenset()  # each as NAME.SHA256, which is its file's name
    configured: frozenset[str] = frozenset()  # hashes, for the sake of their copies in caches

    @property
    def digests(self) -> frozenset[str]:
        return self.configured | {upload.rpartition(".")[2] for upload in self.uploads}


def merged(leases: Iterable[Lease]) -> Lease:
    total = Lease()
    for lease in leases:
        total = Lease(total.uploads | lease.uploads, total.configured | lease.configured)
    return total


class Leases(NamedTuple):
    own: Lease | None
    live: dict[str, Lease]  # those of other gateways, by id
    dead: dict[str, Lease]


class LeaseFolder:
    """Its methods block. `take`, `write` and `remove` need the store's lock."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.id = secrets.token_hex(8)
        self._lock = self._lock_of(self.id)

    def read(self) -> Leases:
        ids = {name.lstrip(".").partition(".")[0] for name in names_in(self._folder)}
        leases = Leases(self._read(self.id), {}, {})
        for other in filter(_is_id, ids - {self.id}):
            group = leases.live if self._is_alive(other) else leases.dead
            group[other] = self._read(other) or Lease()
        return leases

    def take(self) -> None:
        if not Path(self._lock.lock_file).exists():  # someone may have emptied the folder
            self.release()
        if not self._lock.is_locked:
            self._folder.mkdir(exist_ok=True)
            self._lock.acquire(timeout=10)

    def write(self, lease: Lease) -> None:
        self.take()
        with atomic_write(self._folder / f"{self.id}.json") as file:
            file.write(msgspec.json.encode(lease))

    def release(self) -> None:
        """The next gateway to look takes this one for dead, and clears up after it."""
        self._lock.release(force=True)

    def remove(self, dead: str) -> None:
        for path in self._folder.glob(f"*{dead}.*"):
            path.unlink(missing_ok=True)

    def _read(self, holder: str) -> Lease | None:
        with suppress(FileNotFoundError, NotADirectoryError, ValueError):
            return msgspec.json.decode((self._folder / f"{holder}.json").read_bytes(), type=Lease)
        return None

    def _is_alive(self, holder: str) -> bool:
        """When in doubt it is, as while a third gateway is asking the same."""
        with suppress(OSError), self._lock_of(holder).acquire(timeout=0):
            return False
        return True

    def _lock_of(self, holder: str) -> FileLock:
        return FileLock(self._folder / f"{holder}.lock", mode=0o666, thread_local=False)


def holder_of(workspace: str) -> str | None:
    """The id that an upload's folder is named after. Release 0.1.0 gave them none."""
    holder = workspace.partition(".")[0]
    return holder if _is_id(holder) else None


def names_in(folder: Path) -> list[str]:
    """Unlike a glob, it does not take a folder that cannot be read for an empty one."""
    try:
        return sorted(path.name for path in folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def _is_id(name: str) -> bool:
    return len(name) == 16 and not name.strip("0123456789abcdef")
