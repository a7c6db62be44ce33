"""The worker's copies of LM files, fetched from the gateway by their content hash."""

import asyncio
import hashlib
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from antiphon.errors import AntiphonError, Unavailable
from antiphon.link.messages import FetchLm, LmPiece
from antiphon_kernels.files import cache_dir

_KEPT_BYTES = 8 << 30


class LmDownloads:
    def __init__(self, send: Callable[[FetchLm], None]) -> None:
        self._send = send
        self._folder = cache_dir() / "fetched"
        self._downloads: dict[str, asyncio.Task[Path]] = {}
        self._awaited: dict[tuple[str, int], asyncio.Future[bytes | None]] = {}

    async def fetch(self, digest: str) -> Path:
        """The local file with this SHA-256. Callers that ask at once share one download."""
        if not re.fullmatch(r"[0-9a-f]{64}", digest):
            raise AntiphonError(f"{digest!r} is not the hash of an LM")
        if (path := self._folder / digest).exists():
            return path
        if digest not in self._downloads:
            self._downloads[digest] = asyncio.create_task(self._download(digest, path))
            self._downloads[digest].add_done_callback(lambda _: self._downloads.pop(digest))
        return await asyncio.shield(self._downloads[digest])

    def receive(self, piece: LmPiece) -> None:
        if awaited := self._awaited.pop((piece.digest, piece.offset), None):
            awaited.set_result(piece.data)

    def interrupt(self, error: Exception) -> None:
        while self._awaited:
            self._awaited.popitem()[1].set_exception(error)

    async def _download(self, digest: str, path: Path) -> Path:
        try:
            await asyncio.to_thread(self._make_room)
            with tempfile.NamedTemporaryFile(dir=self._folder, suffix=".part") as file:
                await self._copy(digest, file)
                file.flush()
                with suppress(FileExistsError):  # a replica on this host was quicker
                    await asyncio.to_thread(path.hardlink_to, file.name)
        except OSError as error:
            raise Unavailable(f"the worker could not store the LM: {error.strerror}") from error
        return path

    async def _copy(self, digest: str, file: IO[bytes]) -> None:
        checksum = hashlib.sha256()
        while data := await self._piece(digest, file.tell()):
            checksum.update(data)
            await asyncio.to_thread(file.write, data)
        if checksum.hexdigest() != digest:
            raise Unavailable("the LM's file has changed since the gateway read it; restart it")

    async def _piece(self, digest: str, offset: int) -> bytes:
        awaited = self._awaited[digest, offset] = asyncio.get_running_loop().create_future()
        self._send(FetchLm(digest, offset))
        data: bytes | None = await awaited
        if data is None:
            raise Unavailable("the gateway can no longer read the LM's file")
        return data

    def _make_room(self) -> None:
        """Delete the oldest copies beyond the budget. Any of them can be fetched again."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # another worker is at it too
            copies = [(copy.stat(), copy) for copy in self._folder.iterdir()]
            kept = 0
            for stat, copy in sorted(copies, key=lambda entry: -entry[0].st_mtime):
                kept += stat.st_size
                if kept > _KEPT_BYTES:
                    copy.unlink()
