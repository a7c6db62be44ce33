"""Every LM by name: the built-in one, those of the configuration, and uploaded ones."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeVar

from antiphon.config import LmSpec, LmWeights, Settings
from antiphon.errors import InvalidRequest, NotFound, StartupError, Unavailable, suggestion
from antiphon.link.messages import KeptLms, ModelInfo
from antiphon.speech.messages import LmInfo
from antiphon.speech.types import BUILTIN_LM, NO_LM, LmRef
from antiphon.stored_lms.store import LmRecord, LmStore, check_name
from antiphon.stored_lms.weights import configured_model_weights, weights_for
from antiphon.system.lm_sources import find_lm_file
from antiphon.worker.lm_copies import file_digest, remove_copies
from antiphon_client.types.service import Lm, ModelWeights

Result = TypeVar("Result")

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
    weights_model: str | None = None

    @property
    def unit(self) -> Literal["word", "token"] | None:
        return self.lm_info.unit if self.lm_info else self.ref.unit

    def weights_for(self, model: ModelInfo) -> LmWeights:
        general = LmWeights() if self.weights_model else LmWeights(self.weight, self.word_bonus)
        return weights_for(model, general, self.model_weights)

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
            weights_model=self.weights_model,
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
        self._removal: asyncio.Future[None] | None = None
        self.on_removal: Callable[[KeptLms], None] = lambda kept: None
        self.is_guest = False  # a command's private service, which knows only some of the LMs

    def __iter__(self) -> Iterator[LmVersion]:
        return iter(list(self._current.values()))

    def get(self, name: str) -> LmVersion:
        if name not in self._current:
            if cause := self.store.unreadable.get(name):
                message = f"the LM {name!r} cannot be used: {cause}"
                raise NotFound(message, param="lm", code="lm_not_found")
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
            if self._delete_retired() or (key[0] and key[0] not in self._digests()):
                self._announce_removal()

    def kept(self) -> KeptLms:
        return KeptLms(self.store.owner, None if self.is_guest else self._digests())

    async def remove_copies(self) -> None:
        """From this machine's cache, which is also that of the workers that are not loaded."""
        await asyncio.to_thread(remove_copies, self.kept())

    async def removal_ended(self) -> None:
        if self._removal:
            await asyncio.wait([self._removal])

    def read(self, digest: str, offset: int) -> bytes | None:
        """A piece of an LM's file, for a worker. Safe to call from another thread."""
        for path in (path for found, path in self._files() if found == digest and path):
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
            replaced = self._files_of(name, self._current.get(name))
            self._current[name] = version = self._stored(name, record)
            self._retire(replaced - {version.path})
            return version

    async def set_defaults(
        self, name: str, sha256: str | None, change: Callable[[LmRecord], LmRecord]
    ) -> LmVersion:
        """With `sha256`, only if that is still the LM's hash."""
        async with self._changing:
            digest = self.get(name).ref.digest
            self.check_changeable(name)
            record = await _on_disk(self.store.update, name, sha256 or digest, change)
            self._current[name] = self._stored(name, record)
            return self._current[name]

    async def delete(self, name: str) -> LmVersion:
        async with self._changing:
            version = self.get(name)
            self.check_changeable(name)
            await _on_disk(self.store.delete, name)
            del self._current[name]
            self._retire(self._files_of(name, version))
        await self.removal_ended()
        return version

    def _files(self) -> list[tuple[str | None, Path | None]]:
        """The latest held comes first: it may be the upload that mends a damaged file."""
        held = reversed(list(self._held))
        return [*held, *((version.ref.digest, version.path) for version in self)]

    def _files_of(self, name: str, version: LmVersion | None) -> set[Path]:
        """With any that a crash or a damaged record has left."""
        return {*self.store.files(name), *([version.path] if version and version.path else [])}

    def _digests(self) -> frozenset[str]:
        return frozenset(digest for digest, _ in self._files() if digest)

    def _retire(self, files: set[Path]) -> None:
        for file in files:
            self.store.abandon(file)
        self._retired |= files
        if self._delete_retired():
            self._announce_removal()

    def _delete_retired(self) -> bool:
        unused = self._retired - {path for _, path in self._held}
        self._retired -= unused
        for path in unused:
            with suppress(OSError):
                path.unlink()
        return bool(unused)

    def _announce_removal(self) -> None:
        self.on_removal(self.kept())
        self._removal = asyncio.get_running_loop().run_in_executor(None, remove_copies, self.kept())

    def _stored(self, name: str, record: LmRecord) -> LmVersion:
        ref = LmRef(name, record.sha256, record.unit, filename=name, is_upload=True)
        path = self.store.path(name, record.sha256)
        return LmVersion(
            ref,
            "upload",
            path,
            record.weight,
            record.word_bonus,
            record.lm_info,
            record.model_weights,
            record.weights_model,
        )


async def _on_disk(change: Callable[..., Result], *arguments: object) -> Result:
    try:
        return await asyncio.to_thread(change, *arguments)
    except OSError as error:
        raise Unavailable(f"the change could not be stored: {error.strerror}") from error


def _configured(name: str, spec: LmSpec, settings: Settings) -> LmVersion:
    try:
        path = find_lm_file(spec.path)
        ref = LmRef(name, file_digest(path), spec.unit, filename=str(spec.path))
    except StartupError as error:
        raise StartupError(f"cannot find the LM {name!r}: {error}") from error
    except OSError as error:
        raise StartupError(
            f"cannot read the LM {name!r} at {spec.path}: {error.strerror}"
        ) from error
    by_model = configured_model_weights(name, settings)
    return LmVersion(ref, "config", path, spec.weight, spec.word_bonus, None, by_model)
