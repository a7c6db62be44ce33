"""What a model can do, known before it is loaded."""

import asyncio
import hashlib
import logging
import time
from contextlib import suppress
from typing import Any, cast

import msgspec

from antiphon import __version__
from antiphon.link.messages import ModelInfo
from antiphon.system.checkpoints import local_folder
from antiphon.system.subprocesses import ask_process
from antiphon.worker.assignment import WorkerAssignment
from antiphon_kernels.disk_cache import trim
from antiphon_kernels.files import atomic_write, cache_dir

log = logging.getLogger(__name__)

_RETRY_SECONDS = 60  # a try can take many seconds, and requests wait for it


class _CacheEntry(msgspec.Struct):
    stamp: str
    info: ModelInfo


class ModelDescriber:
    """Asks the cache, and then a process that reads the model's small files."""

    def __init__(self, assignment: WorkerAssignment) -> None:
        self._assignment = assignment
        identity = f"{assignment.kind} {assignment.name} {assignment.spec.model}"
        self._file = cache_dir() / "descriptions" / f"{_digest(identity)}.json"
        self._reading: asyncio.Task[None] | None = None
        self._retry_at = 0.0
        self.info: ModelInfo | None = None

    async def describe(self) -> ModelInfo | None:
        """None if its files cannot be read. Callers that ask at once share one process."""
        if self.info is None and time.monotonic() >= self._retry_at:
            if self._reading is None or self._reading.done():
                self._reading = asyncio.create_task(self._read())
            await asyncio.shield(self._reading)
        return self.info

    async def remember(self, info: ModelInfo) -> None:
        """Keep it for later starts too. What a loaded worker says replaces what was read."""
        self.info = info
        await asyncio.to_thread(self._store, info)

    async def close(self) -> None:
        if self._reading:
            self._reading.cancel()
            await asyncio.wait([self._reading])

    async def _read(self) -> None:
        outcome = await asyncio.to_thread(self._cached)
        if outcome is None:
            reply = cast(Any, ModelInfo | str)
            outcome = await ask_process("antiphon.worker.describe", self._assignment, reply)
        if not isinstance(outcome, ModelInfo):
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            cause = outcome or "the process that reads its files died"
            log.warning("cannot tell what %s can do: %s", self._assignment.name, cause)
        elif self.info is None:
            await self.remember(outcome)

    def _cached(self) -> ModelInfo | None:
        with suppress(OSError, ValueError):
            entry = msgspec.json.decode(self._file.read_bytes(), type=_CacheEntry)
            return entry.info if entry.stamp == self._stamp() else None
        return None

    def _store(self, info: ModelInfo) -> None:
        with suppress(OSError):  # the next start reads the files again
            if self._cached() != info:
                self._file.parent.mkdir(parents=True, exist_ok=True)
                with atomic_write(self._file) as file:
                    file.write(msgspec.json.encode(_CacheEntry(self._stamp(), info)))
                trim(self._file)

    def _stamp(self) -> str:
        """Changes with the model's table, its revision on the hub, and the files in its folder."""
        folder = local_folder(self._assignment.spec.model)
        files = sorted(folder.glob("*.json")) if folder else []
        times = [(str(file), file.stat().st_mtime_ns) for file in files]
        return _digest(
            f"{__version__} {ModelInfo.__struct_fields__} {self._assignment.spec} {times}"
        )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
