"""Which models there are, what each name means, and which replica gets the next request."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

from antiphon.config import Limits, Settings
from antiphon.errors import InvalidRequest, NotFound, Overloaded, Unavailable
from antiphon.gateway import metrics
from antiphon.gateway.workers.crash_guard import CrashGuard
from antiphon.gateway.workers.load import Load, Quota, check_live_streams, check_queue
from antiphon.gateway.workers.replica import Replica
from antiphon.gateway.workers.served_model import ServedModel
from antiphon.kinds import KINDS
from antiphon.link.messages import ModelInfo
from antiphon.stored_adapters import AdapterArchive, AdapterStore
from antiphon.supervisor.machine import MachineSupervisor
from antiphon.system.fair_share import FairSemaphore

log = logging.getLogger(__name__)

_LONGEST_OPENAI_NAME = 100

# Given the models that a name can mean, yields those that can do what a request asks: one at least.
Route = Callable[[list[ServedModel]], AsyncGenerator[ServedModel, None]]


async def _in_order(models: list[ServedModel]) -> AsyncGenerator[ServedModel, None]:
    for model in models:
        yield model


class ModelCatalog:
    def __init__(self, settings: Settings) -> None:
        self._limits: Limits = settings.limits
        self.crash_guard = CrashGuard()
        self.machine: MachineSupervisor | None = None
        self._being_routed = Quota("requests are waiting for a model (limits.queued_requests)")
        self._models: dict[tuple[str, str], ServedModel] = {}
        self.adapters = AdapterStore(settings.data_dir, settings.limits.adapter_bytes)
        self.adapter_dirs: dict[str, Path] = {
            name: Path(folder).expanduser()
            for _, name, spec in settings.models()
            if (folder := getattr(spec, "adapter_dir", None))
        }
        self._adapter_changes = Quota("adapters are waiting to be loaded (limits.queued_requests)")
        self._adapter_turns = FairSemaphore(1)
        for kind, name, spec in settings.models():
            adapters = tuple(KINDS[kind].adapters(spec))
            self._models[kind, name] = ServedModel(
                name, kind, spec.aliases, adapters, required=spec.load == "at_start"
            )

    def __iter__(self) -> Iterator[ServedModel]:
        return iter(self._models.values())

    @property
    def awaited(self) -> list[ServedModel]:
        """The models that should always have a worker, and have none."""
        return [model for model in self if not model.replicas and self._is_needed(model)]

    @property
    def ready(self) -> bool:
        return any(model.replicas or model.supervisor for model in self) and not self.awaited

    def supervise_with(self, machine: MachineSupervisor) -> None:
        self.machine = machine
        for supervisor in machine:
            self._models[supervisor.kind, supervisor.name].supervisor = supervisor

    def conflict(self, info: ModelInfo) -> str | None:
        """Why a worker with this model cannot be one more replica of its name, if it cannot."""
        model = self._models.get((info.kind, info.name))
        if model is None or not model.replicas or model.info == info:
            return None
        differing = [
            f for f in info.__struct_fields__ if getattr(info, f) != getattr(model.info, f)
        ]
        return f"the replicas of {info.name!r} differ from it in: {', '.join(differing)}"

    def add(self, replica: Replica) -> None:
        info = replica.info
        model = self._models.setdefault((info.kind, info.name), ServedModel(info.name, info.kind))
        model.joined_info, model.aliases, model.adapters = info, info.aliases, info.adapters
        model.replicas.append(replica)
        model.serving.set()
        metrics.RESTARTS.labels(model.name).inc(bool(model.vacancies))
        model.vacancies = max(0, model.vacancies - 1)

    def remove(self, replica: Replica, *, lost: bool = False) -> None:
        """A replica that drains is removed before it goes, so its going is no loss."""
        model = self._models[replica.info.kind, replica.info.name]
        if replica in model.replicas:
            model.replicas.remove(replica)
            model.vacancies += lost
        if not model.replicas:
            model.serving.clear()

    def by_preference(self, kind: str) -> list[ServedModel]:
        """What `default` can mean. One that has left, or a default that failed, gives way."""
        models = [model for model in self if model.kind == kind]
        offered = [model for model in models if model.is_offered] or models
        return sorted(offered, key=lambda model: model.is_failed_default)

    def candidates(self, kind: str, name: str) -> list[ServedModel]:
        """The one model of this name, or all that may answer to it. Raises if there is none.

        A stored adapter's name is known only to `open_chat` and `find_chat`.
        """
        if name != "default" and (named := [model for model in self if model.answers_to(name)]):
            if model := next((model for model in named if model.kind == kind), None):
                return [model]
            message = f"{name!r} is a {named[0].kind} model, and this route needs a {kind} model"
            raise InvalidRequest(message, param="model")
        if _means_default(kind, name) and (models := self.by_preference(kind)):
            return models
        raise self._not_found(kind, name)

    async def open_chat(self, name: str) -> tuple[ServedModel, AdapterArchive | None]:
        """With the stored adapter that `name` means. Any gateway may change it: none is cached."""
        is_known = name == "default" or any(model.answers_to(name) for model in self)
        may_be_stored = self.adapter_dirs and not is_known
        if may_be_stored and (archive := await asyncio.to_thread(self.adapters.open, name)):
            if archive.manifest.model in self.adapter_dirs:
                return self._models["chat", archive.manifest.model], archive
            archive.file.close()
        try:
            return self.find("chat", name), None
        except NotFound:
            raise self._not_found("chat", name, await self.stored_adapters()) from None

    async def find_chat(self, name: str) -> ServedModel:
        model, archive = await self.open_chat(name)
        if archive:
            archive.file.close()
        return model

    async def stored_adapters(self) -> dict[str, str]:
        """The name of each one's model."""
        stored = await asyncio.to_thread(self.adapters.models) if self.adapter_dirs else {}
        return {name: model for name, model in stored.items() if model in self.adapter_dirs}

    @asynccontextmanager
    async def changing_adapters(self) -> AsyncIterator[None]:
        """One at a time, which bounds the copies that are not stored yet."""
        with self._adapter_changes.holding(self._limits.queued_requests):
            async with self._adapter_turns.hold(1):
                yield

    def find(self, kind: str, name: str) -> ServedModel:
        return self.candidates(kind, name)[0]

    async def route(self, kind: str, name: str, route: Route) -> ServedModel:
        """The model that `serving` would try first. It may not be loaded."""
        async with aclosing(route(self.candidates(kind, name))) as models:
            model = await self._next(models)
        assert model
        return model

    @asynccontextmanager
    async def serving(
        self,
        kind: str,
        name: str,
        route: Route = _in_order,
        *,
        live: bool = False,
        load: Load | None = None,
    ) -> AsyncIterator[ServedModel]:
        """The model for a request, once it is loaded. It stays loaded within this."""
        failures: list[Unavailable] = []
        async with aclosing(route(self.candidates(kind, name))) as models:
            while model := await self._next(models):
                with model.in_use(live=live):
                    try:
                        await self._wait_for_load(model, load or Load(is_live=live))
                    except Unavailable as failure:
                        if not model.is_failed_default:
                            raise
                        failures.append(failure)
                        continue
                    if failures:
                        log.warning("%s serves in place of a default that failed", model.name)
                    yield model
                    return
        causes = "; ".join(failure.message for failure in failures)
        raise Unavailable(causes, param="model", code=failures[0].code)

    def check_room(
        self, model: ServedModel, load: Load | None = None, *, live: bool = False
    ) -> None:
        if not model.needs_loading:
            model.serving_info()
        if live:
            check_live_streams((each for other in self for each in other.loads), self._limits)
        else:
            check_queue(model.loads, load or Load(), self._limits, model.name)

    def check_any_room(self, kind: str) -> None:
        """Refuse before a body is read, if no model that it could name would take it."""
        refusals = []
        for model in (model for model in self if model.kind == kind):
            try:
                return self.check_room(model)
            except (Overloaded, Unavailable) as refusal:
                refusals.append(refusal)
        if overloads := [refusal for refusal in refusals if isinstance(refusal, Overloaded)]:
            raise overloads[0]
        return None

    def choose(
        self, model: ServedModel, load: Load | None = None, *, live: bool = False
    ) -> Replica:
        """The least loaded replica, or the one that has waited longest among equals."""
        while True:
            model.serving_info()
            self.check_room(model, load, live=live)
            replica = min(
                model.replicas,
                key=lambda each: (sum(load.weight for load in each.loads), each.last_chosen),
            )
            if len(model.replicas) > 1:
                replica.probe()
            if replica in model.replicas:
                break
        replica.last_chosen = time.monotonic()
        return replica

    async def _next(self, models: AsyncIterator[ServedModel]) -> ServedModel | None:
        """Routing waits only while a model is described, or an LM is tried on it."""
        with self._being_routed.holding(self._limits.queued_requests):
            return await anext(models, None)

    async def _wait_for_load(self, model: ServedModel, load: Load) -> None:
        if model.supervisor and model.needs_loading:
            self.check_room(model, load, live=load.is_live)
            model.waiting.append(load)
            try:
                await model.supervisor.load()
            finally:
                model.waiting.remove(load)

    def _not_found(self, kind: str, name: str, others: Iterable[str] = ()) -> NotFound:
        names = [n for model in self if model.kind == kind for n in (model.name, *model.adapters)]
        listed = ", ".join(map(repr, [*names, *others])) or "none"
        message = f"there is no {kind} model named {name[:200]!r}; this service has {listed}"
        return NotFound(message, param="model", code="model_not_found")

    def _is_needed(self, model: ServedModel) -> bool:
        if self.machine and (supervisor := model.supervisor):
            may_idle = supervisor.spec.unload_after_seconds is not None
            return self.machine.stays_loaded(supervisor) and not may_idle
        return model.required


def _means_default(kind: str, name: str) -> bool:
    owners = (each for each, entry in KINDS.items() if re.fullmatch(entry.openai_families, name))
    return name == "default" or (
        0 < len(name) <= _LONGEST_OPENAI_NAME and kind == next(owners, None)
    )
