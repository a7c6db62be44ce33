"""Which speech model gets a request that leaves the choice to the service."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from pathlib import Path
from typing import Any, cast

from cachetools import LRUCache

from antiphon.gateway.languages import known_languages
from antiphon.gateway.workers.served_model import ServedModel
from antiphon.link.messages import ModelInfo
from antiphon.speech.types import Task
from antiphon.stored_lms import vocabulary_fit
from antiphon.stored_lms.registry import LmRegistry, LmVersion
from antiphon.stored_lms.vocabulary_fit import FitQuery, Unit, best_fits
from antiphon.system.digests import is_intact
from antiphon.system.subprocesses import ask_process

_REMEMBERED_FITS = 1024


class SpeechRouter:
    """It describes a model only if the request needs it to, and never loads one."""

    def __init__(self, lms: LmRegistry) -> None:
        self._lms = lms
        self._fits: LRUCache[object, asyncio.Task[Unit | None]] = LRUCache(_REMEMBERED_FITS)

    async def capable_models(
        self,
        models: list[ServedModel],
        lm: LmVersion | None,
        languages: Sequence[str] = (),
        task: Task = "transcribe",
    ) -> AsyncGenerator[ServedModel, None]:
        """Those that can, in order. If none can, the nearest, whose refusal then says why."""
        if len(models) > 1 and lm:
            with self._lms.holding(lm):
                models = await self.fitting(models, lm) or models[:1]
        found, nearest = False, models[0]
        for model in models:
            if len(models) > 1 and (languages or task == "translate"):
                info = await model.description()
                if info is None or (task == "translate" and not info.translates):
                    continue
                if languages and not known_languages(languages, info):
                    nearest = model if task == "translate" else nearest
                    continue
            found = True
            yield model
        if not found:
            yield nearest

    async def fitting(self, models: list[ServedModel], lm: LmVersion) -> list[ServedModel]:
        """All of them for a word LM, and for a token LM those whose vocabulary it is over."""
        if lm.path is None or lm.unit == "word":
            return models
        sizes: dict[ServedModel, int] = {}
        for model in models:
            if info := await model.description():
                unit = await self._unit(lm, lm.path, info)
                if unit == "word" and not sizes:
                    return models
                if unit == "token":
                    sizes[model] = len(info.tokens)
        return best_fits(sizes)

    async def _unit(self, lm: LmVersion, path: Path, model: ModelInfo) -> Unit | None:
        key = (lm.ref.digest, lm.ref.unit, hash(model.tokens), model.blank)

        async def try_it() -> Unit | None:
            query = FitQuery(str(path), lm.ref.unit, model.tokens, model.blank)
            unit: Unit | None = None
            try:
                unit = await ask_process(vocabulary_fit.__name__, query, cast(Any, Unit | None))
            finally:
                if unit is None and not await asyncio.to_thread(is_intact, path, lm.ref.digest):
                    self._fits.pop(key, None)  # it was given up or is damaged, and may come again
            return unit

        if key not in self._fits:
            self._fits[key] = asyncio.create_task(try_it())
        return await asyncio.shield(self._fits[key])
