"""Gets LM files from the gateway, by their content hash."""

import asyncio
import hashlib
import logging
import re
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from antiphon.errors import AntiphonError, Unavailable
from antiphon.link.messages import FetchLm, KeptLms, LmPiece
from antiphon.link.service import LmDamaged
from antiphon.system.digests import is_intact
from antiphon.worker.lm_copies import claim, fetched_dir, remove_copies
from antiphon_kernels.disk_cache import remove, trim

log = logging.getLogger(__name__)


class LmDownloads:
    def __init__(self, send: Callable[[FetchLm], object]) -> None:
        self._send = send
        self._folder = fetched_dir()
        self.owner = ""
        self.digests: set[str] | None = set()  # that its gateway has; None if it removes nothing
        self._downloads: dict[str, asyncio.Task[Path]] = {}
        self._awaited: dict[tuple[str, int], asyncio.Future[bytes | None]] = {}
        self._removal: asyncio.Future[None] | None = None
        self._uncached: dict[str, IO[bytes]] = {}  # files with no name, which end with the process

    async def fetch(self, digest: str) -> Path:
        """The local file with this SHA-256. Callers that ask at once share one download."""
        if not re.fullmatch(r"[0-9a-f]{64}", digest):
            raise AntiphonError(f"{digest!r} is not the hash of an LM")
        if self.digests is not None:
            self.digests.add(digest)
        if digest not in self._downloads:
            self._downloads[digest] = asyncio.create_task(self._checked_copy(digest))
            self._downloads[digest].add_done_callback(lambda _: self._downloads.pop(digest))
        return await asyncio.shield(self._downloads[digest])

    def note(self, kept: KeptLms) -> None:
        self.owner, self.digests = kept.owner, None if kept.digests is None else set(kept.digests)

    def remove_all_but(self, digests: frozenset[str]) -> None:
        for digest in self._downloads.keys() - digests:
            self._downloads[digest].cancel()
        for digest in self._uncached.keys() - digests:
            self._uncached.pop(digest).close()
        kept = KeptLms(self.owner, digests)
        self._removal = asyncio.get_running_loop().run_in_executor(None, remove_copies, kept)

    def receive(self, piece: LmPiece) -> None:
        awaited = self._awaited.pop((piece.digest, piece.offset), None)
        if awaited and not awaited.done():
            awaited.set_result(piece.data)

    def interrupt(self, error: Exception) -> None:
        while self._awaited:
            if not (awaited := self._awaited.popitem()[1]).done():
                awaited.set_exception(error)

    async def _checked_copy(self, digest: str) -> Path:
        if self._removal:
            await asyncio.wait([self._removal])  # which knows nothing of a later upload
        if digest not in self._uncached:
            try:
                return await self._in_cache(digest)
            except OSError as error:
                cause = error.strerror
                log.warning(
                    "LMs cannot be kept in %s, so each start fetches them: %s", self._folder, cause
                )
            self._uncached[digest] = await self._in_temporary_file(digest)
        return Path(f"/proc/self/fd/{self._uncached[digest].fileno()}")

    async def _in_cache(self, digest: str) -> Path:
        path = self._folder / digest
        await asyncio.to_thread(self._folder.mkdir, parents=True, exist_ok=True)
        await asyncio.to_thread(claim, path, self.owner)
        if await asyncio.to_thread(path.exists):
            if await asyncio.to_thread(is_intact, path, digest):
                return path
            log.warning("%s is damaged, so it is fetched again", path)
            await asyncio.to_thread(remove, [path])
        with tempfile.NamedTemporaryFile(dir=self._folder, prefix=f"{digest}.") as file:
            await self._download(digest, file)
            with suppress(FileExistsError):  # a replica on this host was quicker
                await asyncio.to_thread(path.hardlink_to, file.name)
        await asyncio.to_thread(trim, path)
        return path

    async def _in_temporary_file(self, digest: str) -> IO[bytes]:
        try:
            with ExitStack() as unless_whole:
                file = unless_whole.enter_context(tempfile.TemporaryFile())
                await self._download(digest, file)
                unless_whole.pop_all()
        except OSError as error:
            places = f"in {self._folder} or in TMPDIR"
            raise Unavailable(
                f"the worker cannot store the LM {places}: {error.strerror}"
            ) from error
        return file

    async def _download(self, digest: str, file: IO[bytes]) -> None:
        checksum = hashlib.sha256()
        while data := await self._piece(digest, file.tell()):
            checksum.update(data)
            await asyncio.to_thread(file.write, data)
        file.flush()
        if checksum.hexdigest() != digest:
            raise LmDamaged("the gateway's file is damaged or has changed")

    async def _piece(self, digest: str, offset: int) -> bytes:
        awaited = self._awaited[digest, offset] = asyncio.get_running_loop().create_future()
        self._send(FetchLm(digest, offset))
        data: bytes | None = await awaited
        if data is None:
            raise LmDamaged("the gateway can no longer read its file")
        return data
