"""Every LM by name: the built-in one, those of the configuration, and uploaded ones."""

import asyncio
import logging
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
from antiphon.speech.types import BUILTIN_LM, NO_LM, STORED_NAME, LmRef
from antiphon.stored_lms.leases import Lease, merged
from antiphon.stored_lms.store import LmRecord, LmStore, check_case, check_name
from antiphon.stored_lms.sweeper import LmSweeper, Snapshot
from antiphon.stored_lms.weights import configured_model_weights, weights_for
from antiphon.system.concurrency import uninterrupted
from antiphon.system.digests import file_digest
from antiphon.system.lm_sources import find_lm_file
from antiphon.worker.lm_copies import remove_copies
from antiphon_client.types.service import Lm, ModelWeights

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_PIECE_BYTES = 1 << 20
_REFRESH_SECONDS = 1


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
    """The data folder has the truth about uploads. This is what was last seen of it, and leased."""

    def __init__(self, settings: Settings) -> None:
        """Reads every configured file once, for its hash. Configured names win over stored ones."""
        self.store = LmStore(settings.data_dir)
        self.sweeper = LmSweeper(self.store)
        self._current = {BUILTIN_LM: LmVersion(LmRef(BUILTIN_LM), "builtin")}
        for name, spec in settings.lms.items():
            self._current[name] = _configured(name, spec, settings)
        self._held: Counter[tuple[LmRef, Path | None]] = Counter()
        self._seen = Snapshot("", {}, Lease())
        try:
            self._adopt(self.sweeper.sweep(self._in_use()))
        except OSError as error:
            log.error("the LMs in %s cannot be read: %s", self.store.folder, error.strerror)
        self._announced = self._seen.owner, self._in_use_anywhere().uploads
        self._refreshing = asyncio.Lock()
        self._release: asyncio.Task[None] | None = None
        self._removal: asyncio.Task[None] | None = None
        self.on_removal: Callable[[KeptLms], None] = lambda kept: None
        self.is_private = False  # a command's private service, which knows only some of the LMs

    def __iter__(self) -> Iterator[LmVersion]:
        """Each as it is when its turn comes, so that it can still be held."""
        return (self._current[name] for name in list(self._current) if name in self._current)

    def get(self, name: str) -> LmVersion:
        """As it was last seen. A request asks for the `latest`."""
        if name not in self._current:
            raise self._missing(name)
        return self._current[name]

    async def latest(self, name: str) -> LmVersion:
        """As it is now, whoever changed it. To keep it, hold it before the next `await`."""
        if STORED_NAME.fullmatch(name) and not self._is_fixed(name):
            record = await asyncio.to_thread(self.store.record, name)
            if record != self._seen.records.get(name):
                await self.refresh()
        return self.get(name)

    async def refresh(self) -> None:
        """Take in what any gateway has changed, and let go of what is no longer in use."""
        async with self._refreshing:
            try:
                await uninterrupted(self._refresh(), log_failure=True)
            except OSError as error:
                raise Unavailable(f"the stored LMs cannot be read: {error.strerror}") from error

    async def watch(self) -> None:
        """Notice the others' deletions and deaths without a request, until it is cancelled."""
        try:
            while True:
                await asyncio.sleep(_REFRESH_SECONDS)
                await self._try_refresh()
        finally:
            self.sweeper.close()

    @contextmanager
    def holding(self, version: LmVersion | None) -> Iterator[None]:
        """Keep this version's file for workers to fetch, even if it is replaced meanwhile."""
        keys = Counter([(version.ref, version.path)] if version else [])
        self._held += keys
        try:
            yield
        finally:
            self._held -= keys
            if version and not keys & self._held and not self._is_current(version):
                self._release = asyncio.create_task(self._try_refresh())

    def kept(self) -> KeptLms:
        """By any gateway of the folder, since they may share workers and caches."""
        digests = None if self.is_private else self._in_use_anywhere().digests
        return KeptLms(self._seen.owner, digests)

    async def remove_copies(self) -> None:
        """From this machine's cache, which is also that of the workers that are not loaded."""
        await asyncio.to_thread(remove_copies, self.kept())

    async def removal_ended(self) -> None:
        if self._release:
            await asyncio.wait([self._release])
        if self._removal:  # which that may have begun
            await asyncio.wait([self._removal])

    def read(self, digest: str, offset: int) -> bytes | None:
        """A piece of an LM's file, for a worker. Safe to call from another thread."""
        for path in (path for ref, path in self._files() if ref.digest == digest and path):
            with suppress(OSError), path.open("rb") as file:
                file.seek(offset)
                return file.read(_PIECE_BYTES)
        return None

    def remember_info(self, version: LmVersion, lm_info: LmInfo) -> None:
        if self._current.get(version.ref.name) == version:
            self._current[version.ref.name] = replace(version, lm_info=lm_info)

    def check_changeable(self, name: str) -> None:
        check_name(name)
        uploads = self._seen.records  # which only the store can compare, under its lock
        check_case(name, [NO_LM, *(known for known in self._current if known not in uploads)])
        version = self._current.get(name)
        if name == NO_LM or self._is_fixed(name):
            owner = "the configuration" if version and version.source == "config" else "Antiphon"
            message = f"the name {name!r} belongs to {owner}, so it cannot be changed here"
            raise InvalidRequest(message, param="name")

    async def put(self, name: str, record: LmRecord, file: Path) -> LmVersion:
        self.check_changeable(name)
        await self._change(self.store.put, name, record, file)
        return self._stored(name, record)

    async def set_defaults(
        self, name: str, sha256: str, change: Callable[[LmRecord], LmRecord]
    ) -> LmVersion:
        """Raises `LmChanged` unless that is still the LM's hash."""
        self.check_changeable(name)
        return self._stored(name, await self._change(self.store.update, name, sha256, change))

    async def delete(self, name: str) -> LmVersion:
        self.check_changeable(name)
        if (record := await self._change(self.store.delete, name)) is None:
            raise self._missing(name)
        await self.removal_ended()
        return self._stored(name, record)

    async def _change(self, change: Callable[..., Result], *arguments: object) -> Result:
        try:
            result = await asyncio.to_thread(change, *arguments)
        except OSError as error:
            raise Unavailable(f"the change could not be stored: {error.strerror}") from error
        await self._try_refresh()
        return result

    async def _try_refresh(self) -> None:
        with suppress(Unavailable):  # requests report it, and `watch` tries again
            await self.refresh()

    async def _refresh(self) -> None:
        """Requests get the old versions until the new are adopted, so those go in a second step."""
        leased = self._in_use()
        self._adopt(await asyncio.to_thread(self.sweeper.sweep, leased))
        if leased.uploads - (in_use := self._in_use()).uploads:
            self._adopt(await asyncio.to_thread(self.sweeper.sweep, leased := in_use))
        owner, uploads = self._announced
        self._announced = self._seen.owner, self._in_use_anywhere().uploads
        if owner != self._seen.owner or (uploads | leased.uploads) - self._announced[1]:
            self.on_removal(self.kept())
            self._removal = asyncio.create_task(self.remove_copies())

    def _adopt(self, seen: Snapshot) -> None:
        if seen.records != self._seen.records:
            fixed = {name: lm for name, lm in self._current.items() if self._is_fixed(name)}
            stored = {name: self._stored(name, record) for name, record in seen.records.items()}
            self._current = {BUILTIN_LM: fixed[BUILTIN_LM]} | stored | fixed
        self._seen = seen

    def _is_fixed(self, name: str) -> bool:
        return name in self._current and self._current[name].source != "upload"

    def _is_current(self, version: LmVersion) -> bool:
        current = self._current.get(version.ref.name)
        return current is not None and current.path == version.path

    def _files(self) -> list[tuple[LmRef, Path | None]]:
        """The latest held comes first: it may be the upload that mends a damaged file."""
        held = reversed(list(self._held))
        return [*held, *((lm.ref, lm.path) for lm in list(self._current.values()))]

    def _in_use(self) -> Lease:
        refs = [ref for ref, _ in self._files()]
        return Lease(
            uploads=frozenset(f"{ref.name}.{ref.digest}" for ref in refs if ref.is_upload),
            configured=frozenset(ref.digest for ref in refs if ref.digest and not ref.is_upload),
        )

    def _in_use_anywhere(self) -> Lease:
        return merged([self._in_use(), self._seen.leased])

    def _missing(self, name: str) -> NotFound:
        if cause := self.store.unreadable.get(name):
            message = f"the LM {name!r} cannot be used: {cause}"
        else:
            known = [each for each in (*self._current, NO_LM) if each != name]
            hint = suggestion(name, known) or f" The choices are: {', '.join(known)}."
            message = f"there is no LM named {name[:200]!r}.{hint}"
        return NotFound(message, param="lm", code="lm_not_found")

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
