"""Finds what the `antiphon lm` commands name: a speech model, and an LM by its name or file."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from antiphon.config import Settings, load_settings
from antiphon.errors import InvalidRequest, NotFound, suggestion
from antiphon.speech.families import describe_model
from antiphon.speech.types import BUILTIN_LM, SpeechSpec
from antiphon.stored_lms.store import LmRecord, LmStore
from antiphon.system.model_hub import use_cache_if_offline
from antiphon_kernels import Vocabulary
from antiphon_kernels.lm import NGramLM, load_builtin
from antiphon_kernels.lm.units import Unit, VocabularyNeeded

NO_MODEL = "none"


@dataclass(frozen=True)
class FoundLm:
    name: str | None  # None for a file that was given by its path
    path: Path | None  # None for the built-in LM
    unit: Unit | None = None
    weight: float | None = None
    word_bonus: float | None = None
    record: LmRecord | None = None  # set for one in the data folder


class LmResolver:
    """Names mean what they would to `antiphon serve` in this folder."""

    def __init__(self, model: str | None, data_dir: Path | None = None) -> None:
        self._model = model
        self._data_dir = data_dir

    @cached_property
    def _settings(self) -> Settings:
        return load_settings()

    @cached_property
    def store(self) -> LmStore:
        return LmStore(self._data_dir or self._settings.data_dir)

    @cached_property
    def spec(self) -> SpeechSpec:
        if self._model == NO_MODEL:
            raise InvalidRequest("this needs a speech model's tokens, so --model cannot be none")
        spec = self._settings.speech_model(self._model)
        use_cache_if_offline(spec.model)
        return spec

    @cached_property
    def vocab(self) -> Vocabulary:
        return describe_model(self.spec.model, self.spec.trust_remote_code).vocab

    def find(self, name: str) -> FoundLm:
        """A file, or else a configured, stored or built-in LM, in the service's own order."""
        if name != BUILTIN_LM and Path(name).is_file():
            return FoundLm(None, Path(name))
        if spec := self._settings.lms.get(name):
            return FoundLm(name, spec.path, spec.unit, spec.weight, spec.word_bonus)
        records = self.store.records()
        if record := records.get(name):
            path = self.store.path(name, record.sha256)
            return FoundLm(name, path, record.unit, record.weight, record.word_bonus, record)
        if name == BUILTIN_LM:
            return FoundLm(name, None)
        known = [BUILTIN_LM, *self._settings.lms, *records]
        hint = suggestion(name, known) or f" The names known here are: {', '.join(known)}."
        raise NotFound(f"{name} is neither a file nor the name of an LM.{hint}")

    def open(self, found: FoundLm, unit: Unit | None = None, *, cache: bool = True) -> NGramLM:
        """The default model's vocabulary takes seconds to load, so it waits until it is needed."""
        if found.path is None:
            return load_builtin()
        load = partial(
            NGramLM.load, found.path, unit=unit or found.unit, max_bytes=self.max_bytes, cache=cache
        )
        if self._model in (None, NO_MODEL) and "vocab" not in vars(self):
            with suppress(VocabularyNeeded):
                return load(None)
        return load(self.vocab)

    @property
    def max_bytes(self) -> int:
        return int(self._settings.limits.lm_bytes)
