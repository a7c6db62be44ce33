"""Uploaded LMs in the data folder, which any number of processes may share.

    lms/NAME.json             the record: the file's hash, its size and its default weights
    lms/files/NAME.SHA256     the file
    lms/incoming/             uploads that are not stored yet
    lms/leases/               what each gateway may be using
    lms/.owner                the name of this folder in the workers' caches

A file is whole on disk before a record names it, and a record is replaced in one rename. So a
crash at any point leaves either the old version or the new one, and readers take no lock. Each
change is made under the folder's lock. None removes a file: `LmSweeper` does that.
"""

import hashlib
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, Self

import msgspec

from antiphon.config import LmWeights
from antiphon.errors import InvalidRequest
from antiphon.link.messages import ModelInfo
from antiphon.speech.messages import LmInfo
from antiphon.speech.types import DEFAULT_SPEECH_MODEL, STORED_NAME
from antiphon.stored_lms.leases import names_in
from antiphon.stored_lms.weights import takes_general_weights
from antiphon.system.folder_lock import locked_folder
from antiphon.system.stored_formats import LaterFormat, parse_versioned, refuse_later_format
from antiphon_kernels.errors import TextError
from antiphon_kernels.files import atomic_write, move_durably

log = logging.getLogger(__name__)

# Version 2 binds weights to speech models. A record with no such weights is written as 1.
FORMAT_VERSION = 2


class LmChanged(InvalidRequest):
    pass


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
                tuned_on = model.source if takes_general_weights(model) else DEFAULT_SPEECH_MODEL
                by_model[tuned_on] = by_model.get(tuned_on, LmWeights()).over(self.general_weights)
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


def check_case(name: str, known: Iterable[str]) -> None:
    """Some file systems would take two such names for one."""
    taken = {each.lower(): each for each in known}.get(name.lower(), name)
    if taken != name:
        raise InvalidRequest(f"{name!r} differs only in case from {taken!r}", param="name")


def lm_changed(name: str, fate: str = "replaced") -> LmChanged:
    message = f"the LM {name!r} has been {fate} meanwhile, so no weights were stored"
    return LmChanged(message, param="sha256", code="lm_changed")


class LmStore:
    """Its methods block. The folder is made at the first upload."""

    def __init__(self, data_dir: Path) -> None:
        self.folder = data_dir / "lms"
        self.unreadable: dict[str, str] = {}  # the records that were left out, and why
        self._parsed: dict[str, tuple[bytes, LmRecord]] = {}

    def owner(self) -> str:
        """The same wherever the folder is mounted, from `fix_owner` on."""
        with suppress(FileNotFoundError, NotADirectoryError, ValueError):
            return (self.folder / ".owner").read_text()
        return hashlib.sha256(bytes(self.folder.resolve())).hexdigest()[:16]

    def fix_owner(self) -> None:
        """Under the lock."""
        if not (path := self.folder / ".owner").exists():
            with atomic_write(path) as file:
                file.write(self.owner().encode())

    def record(self, name: str) -> LmRecord | None:
        """As it is now. None if there is none, or if it is `unreadable`."""
        path = self._record_path(name)
        try:
            content, known = path.read_bytes(), self._parsed.get(name)
            record = known[1] if known and known[0] == content else _parse(content, path)
            self._parsed[name] = content, record
        except (FileNotFoundError, NotADirectoryError):
            record = None
        except (OSError, ValueError, TextError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            remedy = "" if isinstance(error, LaterFormat) else "; upload it again"
            message = f"its record cannot be read ({cause}){remedy}"
            if self.unreadable.get(name) != message:
                log.error("the stored LM %s is left out: %s", path, message)
            self.unreadable[name] = message
            return None
        self.unreadable.pop(name, None)
        return record

    def records(self) -> dict[str, LmRecord]:
        """Every record that can be read. Others are reported and left as they are."""
        names = self._names()
        for gone in set(self._parsed).difference(names):
            self._parsed.pop(gone, None)
        return {name: record for name in names if (record := self.record(name))}

    def path(self, name: str, sha256: str) -> Path:
        return self.folder / "files" / f"{name}.{sha256}"

    def put(self, name: str, record: LmRecord, file: Path) -> None:
        """Move a file into the store, and write its record."""
        with file.open("rb") as written:
            os.fsync(written.fileno())  # the slow part, which is better done without the lock
        with self.locked():
            check_case(name, self._names())
            refusal = f"the LM {name!r} cannot be replaced"
            refuse_later_format(self._record_path(name), FORMAT_VERSION, refusal)
            (self.folder / "files").mkdir(exist_ok=True)
            move_durably(file, self.path(name, record.sha256))
            self._write(name, record)

    def update(self, name: str, sha256: str, change: Callable[[LmRecord], LmRecord]) -> LmRecord:
        """Change a record as it is now, unless its LM is no longer the one with this hash."""
        with self.locked():
            record = self.record(name)
            if record is None or record.sha256 != sha256:
                raise lm_changed(name, "replaced" if record else "deleted or damaged")
            self._write(name, record := change(record))
        return record

    def delete(self, name: str) -> LmRecord | None:
        """Gives what it was. One that cannot be read is left as it is."""
        with self.locked():
            if record := self.record(name):
                self._record_path(name).unlink()
        return record

    def locked(self) -> AbstractContextManager[None]:
        return locked_folder(self.folder)

    def _record_path(self, name: str) -> Path:
        return self.folder / f"{name}.json"

    def _names(self) -> list[str]:
        return [n.removesuffix(".json") for n in names_in(self.folder) if n.endswith(".json")]

    def _write(self, name: str, record: LmRecord) -> None:
        version = 2 if record.model_weights or record.weights_model else 1
        content = {"version": version, **msgspec.to_builtins(record)}
        with atomic_write(self._record_path(name)) as written:
            written.write(msgspec.json.format(msgspec.json.encode(content)) + b"\n")


def _parse(raw: bytes, path: Path) -> LmRecord:
    return msgspec.convert(parse_versioned(raw, path, FORMAT_VERSION), LmRecord)
