"""Every LM by name: the built-in one, those of the configuration, and uploaded ones."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

from antiphon.config import LmSpec, LmWeights, Settings
from antiphon.errors import InvalidRequest, NotFound, StartupError, Unavailable, suggestion
from antiphon.link.messages import ModelInfo
from antiphon.speech.messages import LmInfo
from antiphon.speech.types import BUILTIN_LM, NO_LM, LmRef
from antiphon.stored_lms.store import LmRecord, LmStore, check_name
from antiphon.stored_lms.weights import configured_model_weights, weights_for
from antiphon_client.types.service import Lm, ModelWeights

_PIECE_BYTES = 1 << 20


@dataclass(frozen=True)
class LmVersion:
    ref: LmRef
    source: Literal["builtin", "config", "upload"]
    path: Path | None = None
    weight: float | None = None
    word_bonus: float | None = None
    lm_info: LmInfo | None = None
    model_weights: Mapping[str, LmWeights] = field(default_factory=dict)

    @property
    def unit(self) -> Literal["word", "token"] | None:
        return self.lm_info.unit if self.lm_info else self.ref.unit

    def weights_for(self, model: ModelInfo) -> LmWeights:
        return weights_for(model, LmWeights(self.weight, self.word_bonus), self.model_weights)

    def describe(self) -> Lm:
        lm_info = self.lm_info
        return Lm(
            name=self.ref.name,
            source=self.source,
            sha256=self.ref.digest,
            unit=self.unit,
            order=lm_info.order if lm_info else None,
            ngrams=lm_info.ngrams if lm_info else None,
            weight=self.weight,
            word_bonus=self.word_bonus,
            model_weights={
                model: ModelWeights(**asdict(weights))
                for model, weights in self.model_weights.items()
            },
        )


class LmRegistry:
    """A change writes the disk and then this, so it must not be cancelled between the two."""

    def __init__(self, settings: Settings) -> None:
        """Reads every configured file once, for its hash. Configured names win over stored ones."""
        self.store = LmStore(settings.data_dir)
        self.store.sweep()
        self._current = {BUILTIN_LM: LmVersion(LmRef(BUILTIN_LM), "builtin")}
        for name, record in self.store.records().items():
            self._current[name] = self._stored(name, record)
        for name, spec in settings.lms.items():
            self._current[name] = _configured(name, spec, settings)
        self._held: Counter[tuple[str | None, Path | None]] = Counter()
        self._retired: set[Path] = set()
        self._changing = asyncio.Lock()

    def __iter__(self) -> Iterator[LmVersion]:
        return iter(list(self._current.values()))

    def get(self, name: str) -> LmVersion:
        if name not in self._current:
            known = [*self._current, NO_LM]
            hint = suggestion(name, known) or f" The choices are: {', '.join(known)}."
            message = f"there is no LM named {name[:200]!r}.{hint}"
            raise NotFound(message, param="lm", code="lm_not_found")
        return self._current[name]

    @contextmanager
    def holding(self, version: LmVersion | None) -> Iterator[None]:
        """Keep this version's file for workers to fetch, even if it is replaced meanwhile."""
        key = (version.ref.digest, version.path) if version else (None, None)
        self._held[key] += 1
        try:
            yield
        finally:
            self._held -= Counter([key])
            self._delete_retired()

    def read(self, digest: str, offset: int) -> bytes | None:
        """A piece of an LM's file, for a worker. Safe to call from another thread."""
        files = [*self._held, *((version.ref.digest, version.path) for version in self)]
        for path in (path for found, path in files if found == digest and path):
            with suppress(OSError), path.open("rb") as file:
                file.seek(offset)
                return file.read(_PIECE_BYTES)
        return None

    def remember_info(self, version: LmVersion, lm_info: LmInfo) -> None:
        if self._current.get(version.ref.name) == version:
            self._current[version.ref.name] = replace(version, lm_info=lm_info)

    def check_changeable(self, name: str) -> None:
        check_name(name)
        taken = {known.lower(): known for known in (*self._current, NO_LM)}.get(name.lower(), name)
        if taken != name:  # some file systems would take the two for one
            raise InvalidRequest(f"{name!r} differs only in case from {taken!r}", param="name")
        version = self._current.get(name)
        if name == NO_LM or (version and version.source != "upload"):
            owner = "the configuration" if version and version.source == "config" else "Antiphon"
            message = f"the name {name!r} belongs to {owner}, so it cannot be changed here"
            raise InvalidRequest(message, param="name")

    async def put(self, name: str, record: LmRecord, file: Path) -> LmVersion:
        async with self._changing:
            self.check_changeable(name)
            self._retired.discard(self.store.path(name, record.sha256))
            await _on_disk(self.store.put, name, record, file)
            return self._set(name, self._stored(name, record))

    async def set_defaults(self, name: str, change: Callable[[LmRecord], LmRecord]) -> LmVersion:
        async with self._changing:
            version = self.get(name)
            self.check_changeable(name)
            assert version.ref.digest and version.lm_info
            record = LmRecord(
                sha256=version.ref.digest,
                unit=version.lm_info.unit,
                order=version.lm_info.order,
                ngrams=version.lm_info.ngrams,
                weight=version.weight,
                word_bonus=version.word_bonus,
                model_weights=dict(version.model_weights),
            )
            record = change(record)
            await _on_disk(self.store.put, name, record)
            return self._set(name, self._stored(name, record))

    async def delete(self, name: str) -> LmVersion:
        async with self._changing:
            version = self.get(name)
            self.check_changeable(name)
            await _on_disk(self.store.delete, name)
            self._retire(self._current.pop(name))
            return version

    def _set(self, name: str, version: LmVersion) -> LmVersion:
        old = self._current.get(name)
        self._current[name] = version
        if old and old.path != version.path:
            self._retire(old)
        return version

    def _retire(self, version: LmVersion) -> None:
        if version.path:
            self._retired.add(version.path)
            self._delete_retired()

    def _delete_retired(self) -> None:
        for path in self._retired - {path for _, path in self._held}:
            self._retired.remove(path)
            with suppress(OSError):
                path.unlink()

    def _stored(self, name: str, record: LmRecord) -> LmVersion:
        ref = LmRef(name, record.sha256, record.unit, filename=name)
        path = self.store.path(name, record.sha256)
        return LmVersion(
            ref,
            "upload",
            path,
            record.weight,
            record.word_bonus,
            record.lm_info,
            record.model_weights,
        )


async def _on_disk(change: Callable[..., None], *arguments: object) -> None:
    try:
        await asyncio.to_thread(change, *arguments)
    except OSError as error:
        raise Unavailable(f"the change could not be stored: {error.strerror}") from error


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _configured(name: str, spec: LmSpec, settings: Settings) -> LmVersion:
    try:
        ref = LmRef(name, file_digest(spec.path), spec.unit, filename=str(spec.path))
    except OSError as error:
        raise StartupError(
            f"cannot read the LM {name!r} at {spec.path}: {error.strerror}"
        ) from error
    by_model = configured_model_weights(name, settings)
    return LmVersion(ref, "config", spec.path, spec.weight, spec.word_bonus, None, by_model)
