"""Uploaded LMs in the data folder.

    lms/NAME.json             the record: the file's hash, its size and its default weights
    lms/files/NAME.SHA256     the file
    lms/incoming/             uploads that are not stored yet

A file is whole on disk before a record names it, and a record is replaced in one rename. So a
crash at any point leaves either the old version or the new one.
"""

import hashlib
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, Self

import msgspec
from filelock import BaseFileLock, FileLock

from antiphon.config import LmWeights
from antiphon.errors import InvalidRequest
from antiphon.link.messages import ModelInfo
from antiphon.speech.messages import LmInfo
from antiphon.speech.types import DEFAULT_SPEECH_MODEL, STORED_NAME
from antiphon.stored_lms.weights import takes_general_weights
from antiphon_kernels.files import atomic_write, decode_text, move_durably

log = logging.getLogger(__name__)

# Version 2 binds weights to speech models. A record with no such weights is written as 1.
FORMAT_VERSIONS = (1, 2)

_ABANDONED_SECONDS = 3600


class LmRecord(msgspec.Struct, frozen=True, kw_only=True):
    sha256: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]
    unit: Literal["word", "token"]
    order: int
    ngrams: int
    weight: float | None = None
    word_bonus: float | None = None
    model_weights: dict[str, LmWeights] = {}  # by the speech model's id or folder
    # The model whose weights `weight` and `word_bonus` report. With None, they are general ones.
    weights_model: str | None = None

    @property
    def general_weights(self) -> LmWeights:
        return LmWeights() if self.weights_model else LmWeights(self.weight, self.word_bonus)

    @property
    def lm_info(self) -> LmInfo:
        return LmInfo(self.unit, self.order, self.ngrams)

    def with_weights(
        self, changes: Mapping[str, float | None], model: ModelInfo | None, *, is_named: bool
    ) -> Self:
        """With `weight`, `word_bonus` or both changed, for the model that would use the LM.

        The top-level ones follow, unless the caller named a model and they are not that model's.
        General ones that are so replaced pass to the model that they were most likely tuned on.
        """
        source = model.source if model else self.weights_model
        by_model, reported = dict(self.model_weights), LmWeights(self.weight, self.word_bonus)
        record = self
        if not is_named or source == self.weights_model or reported == LmWeights():
            if model:
                heir = model.source if takes_general_weights(model) else DEFAULT_SPEECH_MODEL
                by_model[heir] = by_model.get(heir, LmWeights()).over(self.general_weights)
            reported = replace(reported, **changes)
            owner = None if reported == LmWeights() else source
            record = msgspec.structs.replace(self, **changes, weights_model=owner)
        if source:
            by_model[source] = replace(by_model.get(source, LmWeights()), **changes)
        kept = {name: weights for name, weights in by_model.items() if weights != LmWeights()}
        return msgspec.structs.replace(record, model_weights=kept)


def check_name(name: str) -> None:
    if not STORED_NAME.fullmatch(name):
        raise InvalidRequest(
            "an LM's name is 1 to 64 letters, digits, dots, dashes and underscores, "
            "and starts with a letter or a digit",
            param="name",
        )


class LmStore:
    """Its methods block. The folder is made at the first upload."""

    def __init__(self, data_dir: Path) -> None:
        self._folder = data_dir / "lms"
        self.owner = hashlib.sha256(bytes(self._folder.resolve())).hexdigest()[:16]
        self.unreadable: dict[str, str] = {}  # the records that were left out, and why

    def records(self) -> dict[str, LmRecord]:
        """Every record that can be read. Others are reported and left as they are."""
        records = {}
        for path in sorted(self._folder.glob("*.json")):
            try:
                records[path.stem] = _read_record(path)
            except (OSError, ValueError) as error:
                cause = error.strerror if isinstance(error, OSError) else error
                self.unreadable[path.stem] = f"its record cannot be read ({cause}); upload it again"
                log.error("the stored LM %s is left out: %s", path, self.unreadable[path.stem])
        return records

    def path(self, name: str, sha256: str) -> Path:
        return self._folder / "files" / f"{name}.{sha256}"

    def files(self, name: str) -> list[Path]:
        return list(self._folder.glob(f"files/{name}.{'[0-9a-f]' * 64}"))

    def workspace(self) -> Path:
        """A new folder for one upload, on the same file system as the store."""
        incoming = self._folder / "incoming"
        incoming.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(dir=incoming))

    def put(self, name: str, record: LmRecord, file: Path) -> None:
        """Move a file into the store, and write its record."""
        (self._folder / "files").mkdir(parents=True, exist_ok=True)
        move_durably(file, self.path(name, record.sha256))
        with self._locked():
            self._write(name, record)

    def update(self, name: str, sha256: str, change: Callable[[LmRecord], LmRecord]) -> LmRecord:
        """Change a record as it is now, unless its LM is no longer the one with this hash."""
        with self._locked():
            try:
                record = _read_record(self._folder / f"{name}.json")
            except (FileNotFoundError, ValueError):
                record = None
            if record is None or record.sha256 != sha256:
                fate = "replaced" if record else "deleted or damaged"
                message = f"the LM {name!r} has been {fate} meanwhile, so no weights were stored"
                raise InvalidRequest(message, param="sha256", code="lm_changed")
            self._write(name, record := change(record))
        return record

    def delete(self, name: str) -> None:
        with self._locked():
            (self._folder / f"{name}.json").unlink(missing_ok=True)

    def abandon(self, file: Path) -> None:
        """Leave a file to the next sweep, in case this process ends while a request has it."""
        with suppress(OSError):
            os.utime(file, (0, 0))

    def sweep(self) -> None:
        """Remove what a crash left behind. Recent things may be another gateway's."""
        for path in (*self._folder.glob("incoming/*"), *self._folder.glob("files/*")):
            with suppress(OSError):
                newest = max(item.stat().st_mtime for item in (path, *path.glob("*")))
                if time.time() - newest > _ABANDONED_SECONDS and not self._is_named(path):
                    shutil.rmtree(path) if path.is_dir() else path.unlink()

    def _locked(self) -> BaseFileLock:
        """`lm tune --save` writes records too."""
        return FileLock(self._folder / ".lock", mode=0o666)

    def _write(self, name: str, record: LmRecord) -> None:
        version = 2 if record.model_weights or record.weights_model else 1
        content = {"version": version, **msgspec.to_builtins(record)}
        with atomic_write(self._folder / f"{name}.json") as written:
            written.write(msgspec.json.format(msgspec.json.encode(content)) + b"\n")
        self.unreadable.pop(name, None)

    def _is_named(self, file: Path) -> bool:
        name, _, sha256 = file.name.rpartition(".")
        try:
            return _read_record(self._folder / f"{name}.json").sha256 == sha256
        except FileNotFoundError:
            return False
        except ValueError:
            return True  # a record that we cannot read may still name it


def _read_record(path: Path) -> LmRecord:
    content = msgspec.json.decode(decode_text(path.read_bytes(), path), type=dict)
    if content.get("version") not in FORMAT_VERSIONS:
        raise ValueError(f"its format is version {content.get('version')}, which is unknown")
    return msgspec.convert(content, LmRecord)
