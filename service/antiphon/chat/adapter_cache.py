"""The stored adapters that a replica holds. Any other comes with the request that needs it."""

import asyncio
import zipfile
from collections import Counter
from collections.abc import AsyncIterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from antiphon.chat.messages import AdapterPiece, stored_name
from antiphon.chat.responder import Responder
from antiphon.errors import InvalidRequest, StartupError, Unavailable
from antiphon.system.concurrency import uninterrupted
from antiphon.system.fair_share import FairSemaphore


class AdapterCache:
    """A key stands for one version for good. So a replacement is only another entry: requests
    finish on the version that they began with, which then ages out.
    """

    def __init__(self, responder: Responder) -> None:
        self._responder = responder
        self._users: Counter[str] = Counter()  # has every key held, the least recently used first
        self._leaving: str | None = None  # takes no new requests, so that its slot must come free
        self._released = asyncio.Event()
        self.loading = FairSemaphore(1)

    def __contains__(self, key: str) -> bool:
        return key in self._users and key != self._leaving

    @contextmanager
    def using(self, key: str) -> Iterator[None]:
        self._users[key] = self._users.pop(key) + 1
        try:
            yield
        finally:
            self._users[key] -= 1
            self._released.set()

    async def load(self, key: str, pieces: AsyncIterable[AdapterPiece]) -> None:
        """Hold `loading` around it. It waits while every slot has requests."""
        try:
            with TemporaryDirectory(prefix="antiphon-adapter-") as folder:
                await self._load(key, pieces, Path(folder))
        except StartupError as error:
            cause = error.message.replace(folder, repr(stored_name(key)))
            raise InvalidRequest(cause, code="invalid_adapter") from error
        except zipfile.BadZipFile as error:
            cause = f"the stored adapter {stored_name(key)!r} is damaged: {error}; load it again"
            raise InvalidRequest(cause, code="invalid_adapter") from error
        except OSError as error:
            raise Unavailable(f"the worker cannot unpack the adapter: {error.strerror}") from error

    async def _load(self, key: str, pieces: AsyncIterable[AdapterPiece], folder: Path) -> None:
        if not (slots := self._responder.spec.adapter_slots):
            raise StartupError("this model's worker was started without adapter_dir")
        with TemporaryFile() as archive:
            async for piece in pieces:
                await asyncio.to_thread(archive.write, piece.data)
            unpacking = asyncio.to_thread(lambda: zipfile.ZipFile(archive).extractall(folder))
            await uninterrupted(unpacking)
        if len(self._users) >= slots:
            await uninterrupted(self._responder.remove_adapter(await self._idle_key()))
        await uninterrupted(self._add(key, folder))

    async def _idle_key(self) -> str:
        self._leaving = min(self._users, key=self._users.__getitem__)
        try:
            while all(self._users.values()):
                self._released.clear()
                await self._released.wait()
        finally:
            self._leaving = None
        key = next(key for key, users in self._users.items() if not users)
        del self._users[key]
        return key

    async def _add(self, key: str, folder: Path) -> None:
        await self._responder.add_adapter(key, folder)
        self._users[key] = 0
