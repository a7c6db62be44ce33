"""Uploaded LMs in the data folder.

    lms/NAME.json             the record: the file's hash, its size and its default weights
    lms/files/NAME.SHA256     the file
    lms/incoming/             uploads that are not stored yet

A file is whole on disk before a record names it, and a record is replaced in one rename. So a
crash at any point leaves either the old version or the new one.
"""

import logging
import re
import shutil
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, Self

import msgspec

from antiphon.config import LmWeights
from antiphon.errors import InvalidRequest
from antiphon.link.messages import ModelInfo
from antiphon.speech.messages import LmInfo
from antiphon.stored_lms.weights import takes_general_weights
from antiphon_kernels.files import atomic_write, decode_text, move_durably

log = logging.getLogger(__name__)

# Version 2 adds `model_weights`. A record with none is written as 1, which every release reads.
FORMAT_VERSIONS = (1, 2)

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_ABANDONED_SECONDS = 3600


class LmRecord(msgspec.Struct, frozen=True, kw_only=True):
    sha256: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]
    unit: Literal["word", "token"]
    order: int
    ngrams: int
    weight: float | None = None
    word_bonus: float | None = None
    model_weights: dict[str, LmWeights] = {}  # by the speech model's id or folder

    @property
    def lm_info(self) -> LmInfo:
        return LmInfo(self.unit, self.order, self.ngrams)

    def with_weights(
        self, changes: Mapping[str, float | None], model: ModelInfo | None, *, is_named: bool
    ) -> Self:
        """With `weight`, `word_bonus` or both changed, for the model that would use the LM.

        The general weights change too, unless the caller named a model that does not take them.
        """
        record = self
        if model is None or not is_named or takes_general_weights(model):
            record = msgspec.structs.replace(record, **changes)
        if model and (
            is_named or model.source in self.model_weights or not takes_general_weights(model)
        ):
            own = replace(self.model_weights.get(model.source, LmWeights()), **changes)
            by_model = self.model_weights | {model.source: own}
            kept = {name: weights for name, weights in by_model.items() if weights != LmWeights()}
            record = msgspec.structs.replace(record, model_weights=kept)
        return record


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InvalidRequest(
            "an LM's name is 1 to 64 letters, digits, dots, dashes and underscores, "
            "and starts with a letter or a digit",
            param="name",
        )


class LmStore:
    """Its methods block. The folder is made at the first upload."""

    def __init__(self, data_dir: Path) -> None:
        self._folder = data_dir / "lms"

    def records(self) -> dict[str, LmRecord]:
        """Every record that can be read. Others are reported and left as they are."""
        records = {}
        for path in sorted(self._folder.glob("*.json")):
            try:
                records[path.stem] = _read_record(path)
            except (OSError, ValueError) as error:
                log.error("the stored LM %s is left out: %s", path, error)
        return records

    def path(self, name: str, sha256: str) -> Path:
        return self._folder / "files" / f"{name}.{sha256}"

    def workspace(self) -> Path:
        """A new folder for one upload, on the same file system as the store."""
        incoming = self._folder / "incoming"
        incoming.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(dir=incoming))

    def put(self, name: str, record: LmRecord, file: Path | None = None) -> None:
        """Write a record, after moving its file into the store if one is given."""
        if file is not None:
            (self._folder / "files").mkdir(parents=True, exist_ok=True)
            move_durably(file, self.path(name, record.sha256))
        content = {"version": 2 if record.model_weights else 1, **msgspec.to_builtins(record)}
        with atomic_write(self._folder / f"{name}.json") as written:
            written.write(msgspec.json.format(msgspec.json.encode(content)) + b"\n")

    def delete(self, name: str) -> None:
        (self._folder / f"{name}.json").unlink(missing_ok=True)

    def sweep(self) -> None:
        """Remove what a crash left behind. Recent things may be another gateway's."""
        for path in (*self._folder.glob("incoming/*"), *self._folder.glob("files/*")):
            with suppress(OSError):
                newest = max(item.stat().st_mtime for item in (path, *path.glob("*")))
                if time.time() - newest > _ABANDONED_SECONDS and not self._is_named(path):
                    shutil.rmtree(path) if path.is_dir() else path.unlink()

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
