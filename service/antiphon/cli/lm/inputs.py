"""Finds what the `antiphon lm` commands name: a speech model, and an LM by its name or file."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from antiphon.cli.default_models import first_available
from antiphon.config import LmWeights, Settings, load_settings
from antiphon.errors import InvalidRequest, NotFound, StartupError, suggestion
from antiphon.link.messages import ModelInfo
from antiphon.link.service import LmDamaged
from antiphon.speech.describe import describe
from antiphon.speech.types import BUILTIN_LM, NO_LM, SpeechSpec
from antiphon.stored_lms.store import LmRecord, LmStore
from antiphon.stored_lms.vocabulary_fit import best_fits
from antiphon.stored_lms.weights import configured_model_weights
from antiphon.system.digests import is_intact
from antiphon.system.lm_sources import find_lm_file, is_local_lm, is_repository
from antiphon.system.model_hub import use_cache_if_offline
from antiphon_kernels import LmError, Vocabulary
from antiphon_kernels.lm import NGramLM, load_builtin
from antiphon_kernels.lm.units import Unit, VocabularyNeeded

NO_MODEL = "none"


@dataclass(frozen=True)
class FoundLm:
    name: str | None  # None for a file that was given by its path
    path: Path | None  # None for the built-in LM
    unit: Unit | None = None
    general_weights: LmWeights = field(default_factory=LmWeights)
    model_weights: Mapping[str, LmWeights] = field(default_factory=dict)
    record: LmRecord | None = None  # set for one in the data folder


class LmResolver:
    """Names mean what they would to `antiphon serve` in this folder.

    With no model named, a token LM that is opened chooses the model, as it does in a request.
    """

    def __init__(
        self, model: str | None, data_dir: Path | None = None, served: Sequence[str] = ()
    ) -> None:
        """`served` are a service's speech models, which take the place of the defaults."""
        self._model, self._served = model, served
        self._data_dir = data_dir
        self._chosen: str | None = None  # one of `_tables`
        self._described: dict[str, ModelInfo] = {}

    @cached_property
    def _settings(self) -> Settings:
        return load_settings()

    @cached_property
    def store(self) -> LmStore:
        return LmStore(self._data_dir or self._settings.data_dir)

    @cached_property
    def _tables(self) -> dict[str, SpeechSpec]:
        if self._model == NO_MODEL:
            raise InvalidRequest("this needs a speech model's tokens, so --model cannot be none")
        here = [each for each in self._served if Path(each).is_dir() or each[0] not in "/."]
        if here and self._means_defaults:
            return {source: SpeechSpec(source) for source in here}
        return self._settings.speech_tables(self._model)

    @property
    def _means_defaults(self) -> bool:
        named = self._settings.speech and "speech" not in self._settings.kinds_with_defaults
        return self._model in (None, "default") and not named

    @property
    def names_several_models(self) -> bool:
        return len(self._settings.speech) > 1 and "speech" not in self._settings.kinds_with_defaults

    @property
    def spec(self) -> SpeechSpec:
        return self._tables[self._table()]

    @property
    def info(self) -> ModelInfo:
        return self._describe(self._table())

    @property
    def vocab(self) -> Vocabulary:
        return Vocabulary(self.info.tokens, self.info.blank)

    def default_lm(self) -> str | None:
        """That of the first model that has one, which is then the model."""
        for table, spec in self._tables.items():
            if spec.default_lm != NO_LM:
                self._chosen = table
                return spec.default_lm
        return None

    def find(self, name: str) -> FoundLm:
        """A path, or else a name in the service's own order, or else a hub repository."""
        if name != BUILTIN_LM and is_local_lm(name):
            return FoundLm(None, find_lm_file(Path(name)))
        if spec := self._settings.lms.get(name):
            general = LmWeights(spec.weight, spec.word_bonus)
            by_model = configured_model_weights(name, self._settings)
            return FoundLm(name, find_lm_file(spec.path), spec.unit, general, by_model)
        records = self.store.records()
        if record := records.get(name):
            path = self.store.path(name, record.sha256)
            general = record.general_weights
            return FoundLm(name, path, record.unit, general, record.model_weights, record)
        if name == BUILTIN_LM:
            return FoundLm(name, None)
        if is_repository(name):
            return FoundLm(None, find_lm_file(Path(name)))
        if cause := self.store.unreadable.get(name):
            raise NotFound(f"the LM {name!r} cannot be used: {cause}")
        known = [BUILTIN_LM, *self._settings.lms, *records]
        hint = suggestion(name, known) or f" The names known here are: {', '.join(known)}."
        raise NotFound(f"{name} is neither a file nor the name of an LM.{hint}")

    def open(self, found: FoundLm, unit: Unit | None = None, *, cache: bool = True) -> NGramLM:
        """The default model's vocabulary takes seconds to load, so it waits until it is needed."""
        if found.path is None:
            return load_builtin()
        if found.record and not is_intact(found.path, found.record.sha256):
            raise LmDamaged(f"{found.path} is damaged").explained(found.name or "", is_upload=True)
        load = partial(
            NGramLM.load, found.path, unit=unit or found.unit, max_bytes=self.max_bytes, cache=cache
        )
        if self._model in (None, NO_MODEL) and self._chosen is None:
            lm = None
            with suppress(VocabularyNeeded):
                lm = load(None)
            if lm and lm.unit == "word":
                return lm
            self._choose_for(load)
            if lm:
                return lm
        return load(self.vocab)

    @property
    def max_bytes(self) -> int:
        return int(self._settings.limits.lm_bytes)

    def _choose_for(self, load: Callable[[Vocabulary], NGramLM]) -> None:
        """The first model whose tokens this LM is over, if there is a choice."""
        if self._model == NO_MODEL or len(self._tables) == 1:
            return
        sizes = {}
        for table in self._tables:
            with suppress(StartupError, LmError):
                info = self._describe(table)
                load(Vocabulary(info.tokens, info.blank))
                sizes[table] = len(info.tokens)
        self._chosen = next(iter(best_fits(sizes)), None)

    def _table(self) -> str:
        if self._chosen is None:
            tables = list(self._tables)
            if self._means_defaults:
                tables = [first_available("speech", list(self._tables.values())).model]
            self._chosen = tables[0]
        return self._chosen

    def _describe(self, table: str) -> ModelInfo:
        if table not in self._described:
            use_cache_if_offline(self._tables[table].model)
            self._described[table] = describe(table, self._tables[table])
        return self._described[table]
