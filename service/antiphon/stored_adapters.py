"""LoRA adapters in the data folder, each as `adapters/NAME.zip`.

An archive holds a copy of PEFT's files, and a manifest as its comment. It is replaced in one
rename and every use opens it, so a change reaches the next request whichever gateway made it, and
a request that has it open keeps its version. Writers take the folder's lock.
"""

import hashlib
import os
import re
import shutil
import stat
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self
from urllib.parse import quote, unquote

import msgspec

from antiphon.errors import InvalidRequest, NotFound, TooLarge, Unavailable
from antiphon.system.folder_lock import locked_folder
from antiphon_kernels.files import atomic_write

FORMAT_VERSION = 1
MOST_ADAPTERS = 256

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._/:-]{0,63}")
_REQUIRED = ("adapter_config.json", "adapter_model.safetensors")
# No code and no pickles.
_TOKENIZER_FILES = (
    "added_tokens.json", "chat_template.jinja", "merges.txt", "special_tokens_map.json",
    "tokenizer.json", "tokenizer.model", "tokenizer_config.json", "vocab.json",
)  # fmt: skip
_PIECE_BYTES = 1 << 20
_LOCK_SECONDS = 300  # another gateway may be copying gigabytes


class UnreadableAdapter(InvalidRequest):
    pass


class Manifest(msgspec.Struct, frozen=True):
    version: int
    model: str  # the name of its table
    sha256: str  # of its files' names and contents


@dataclass(frozen=True)
class AdapterArchive:
    """One version of an adapter, which lasts until it is closed."""

    name: str
    manifest: Manifest
    file: IO[bytes]

    def read(self, offset: int) -> bytes:
        """The piece that starts there. Any number of threads may read at once."""
        return os.pread(self.file.fileno(), _PIECE_BYTES, offset)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.file.close()


class AdapterStore:
    """Its methods block. The folder is made for the first adapter."""

    def __init__(self, data_dir: Path, most_bytes: int) -> None:
        self._folder, self._most_bytes = data_dir / "adapters", most_bytes

    def models(self) -> dict[str, str]:
        """The model of each adapter that can be read, by the adapter's name."""
        names = sorted(unquote(path.stem) for path in self._folder.glob("*.zip"))
        return {name: model for name in names if (model := self.model_of(name))}

    def model_of(self, name: str) -> str | None:
        with suppress(InvalidRequest):
            if archive := self.open(name):
                with archive:
                    return archive.manifest.model
        return None

    def open(self, name: str) -> AdapterArchive | None:
        if not _NAME.fullmatch(name):
            return None
        try:
            file = self._path(name).open("rb")
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise _unreadable(name, error.strerror) from error
        try:
            return AdapterArchive(name, _read_manifest(name, file), file)
        except BaseException:
            file.close()
            raise

    def has(self, name: str) -> bool:
        """A damaged one counts. One in a later format raises, and so is left untouched."""
        try:
            archive = self.open(name)
        except UnreadableAdapter:
            return True
        if archive:
            archive.file.close()
        return archive is not None

    def pack(self, name: str, model: str, root: Path, path: str, file: IO[bytes]) -> AdapterArchive:
        """Copy the adapter at `path` below `root` into `file`. It is not stored yet."""
        room, digest = self._room_for(name), hashlib.sha256()
        folder = find_below(root, path)
        try:
            with zipfile.ZipFile(file, "w") as archive:
                for member in (*_REQUIRED, *_TOKENIZER_FILES):
                    if not (folder and os.path.lexists(folder / member)):
                        if member in _REQUIRED:
                            raise _bad_path(f"has no {member}")
                        continue
                    digest.update(f"\0{member}\0".encode())
                    with (
                        _open_below(root, folder / member) as source,
                        archive.open(member, "w", force_zip64=True) as copy,
                    ):
                        while piece := source.read(_PIECE_BYTES):
                            if (room := room - len(piece)) < 0:
                                raise self._full()
                            digest.update(piece)
                            copy.write(piece)
                manifest = Manifest(FORMAT_VERSION, model, digest.hexdigest())
                archive.comment = msgspec.json.encode(manifest)
            file.flush()
        except OSError as error:
            raise Unavailable(f"the adapter could not be copied: {error.strerror}") from error
        return AdapterArchive(name, manifest, file)

    def check_replaceable(self, name: str, in_place: bool) -> bool:
        """Whether there is one to replace."""
        if (is_loaded := self.has(name)) and not in_place:
            message = f"the adapter {name!r} is loaded already; set load_inplace to replace it"
            raise InvalidRequest(message, param="lora_name", code="adapter_exists")
        return is_loaded

    def put(self, archive: AdapterArchive, in_place: bool = True) -> bool:
        """Whether it replaced one. Since `pack`, another gateway may have taken name or room."""
        try:
            with locked_folder(self._folder, _LOCK_SECONDS):
                is_replaced = self.check_replaceable(archive.name, in_place)
                members = zipfile.ZipFile(archive.file).infolist()
                if sum(member.file_size for member in members) > self._room_for(archive.name):
                    raise self._full()
                with atomic_write(self._path(archive.name)) as file:
                    archive.file.seek(0)
                    shutil.copyfileobj(archive.file, file, _PIECE_BYTES)
        except OSError as error:
            raise Unavailable(f"the adapter could not be stored: {error.strerror}") from error
        return is_replaced

    def delete(self, name: str) -> None:
        try:
            if self.has(name):
                with locked_folder(self._folder, _LOCK_SECONDS), suppress(FileNotFoundError):
                    self._path(name).unlink()
                    return
        except OSError as error:
            raise Unavailable(f"the adapter could not be deleted: {error.strerror}") from error
        message = f"no adapter named {name[:200]!r} is loaded"
        raise NotFound(message, param="lora_name", code="adapter_not_found")

    def _path(self, name: str) -> Path:
        return self._folder / f"{quote(name, safe='')}.zip"

    def _room_for(self, name: str) -> int:
        sizes = []
        for path in set(self._folder.glob("*.zip")) - {self._path(name)}:
            with suppress(FileNotFoundError):  # another gateway has just removed it
                sizes.append(path.stat().st_size)
        if len(sizes) >= MOST_ADAPTERS:
            raise InvalidRequest(f"{MOST_ADAPTERS} adapters are loaded, which is the most")
        return self._most_bytes - sum(sizes)

    def _full(self) -> TooLarge:
        return TooLarge(
            f"with it, the adapters would take more than {self._most_bytes:,} bytes "
            "(limits.adapter_bytes)",
            param="lora_path",
        )


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name) or name == "default":
        raise InvalidRequest(
            "an adapter's name is 1 to 64 letters, digits and any of `._-/:`, starts with a "
            "letter or a digit, and is not `default`",
            param="lora_name",
        )


def find_below(root: Path, path: str | Path) -> Path | None:
    """Where `path` really is, from `root`. None alike if that is outside it or does not exist."""
    with suppress(OSError, ValueError, RuntimeError):
        real = (root / path).resolve(strict=True)
        return real if real.is_relative_to(root.resolve()) else None
    return None


def _open_below(root: Path, path: Path) -> IO[bytes]:
    """Looked up again once it is open, in case a link was put in its way meanwhile."""
    if real := find_below(root, path):
        try:
            descriptor = os.open(real, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError as error:
            raise _bad_path(f"has a {path.name} that cannot be read: {error.strerror}") from error
        status = os.fstat(descriptor)
        is_same = find_below(root, path) == real and os.path.samestat(status, real.stat())
        if is_same and stat.S_ISREG(status.st_mode):
            return os.fdopen(descriptor, "rb")
        os.close(descriptor)
    raise _bad_path(f"has a {path.name} that is not a file below the model's adapter_dir")


def _read_manifest(name: str, file: IO[bytes]) -> Manifest:
    try:
        content = msgspec.json.decode(zipfile.ZipFile(file).comment, type=dict)
        if (version := content.get("version")) != FORMAT_VERSION:
            message = f"the adapter {name!r} is stored in format {version}, which is unknown"
            raise InvalidRequest(message, code="invalid_adapter")
        return msgspec.convert(content, Manifest)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise _unreadable(name, error) from error


def _unreadable(name: str, cause: object) -> UnreadableAdapter:
    message = f"the stored adapter {name!r} cannot be read: {cause}; load it again"
    return UnreadableAdapter(message, code="invalid_adapter")


def _bad_path(what: str) -> InvalidRequest:
    return InvalidRequest(f"lora_path {what}", param="lora_path", code="invalid_adapter")
