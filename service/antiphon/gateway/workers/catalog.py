"""Which models there are, what each name means, and which replica gets the next request."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from antiphon.config import Limits, Settings
from antiphon.errors import InvalidRequest, NotFound, Overloaded, Unavailable
from antiphon.gateway import metrics
from antiphon.gateway.workers.crash_guard import CrashGuard
from antiphon.gateway.workers.replica import Replica
from antiphon.kinds import KINDS
from antiphon.link.messages import ModelInfo


@dataclass
class ServedModel:
    name: str
    kind: str
    aliases: tuple[str, ...] = ()
    adapters: tuple[str, ...] = ()
    required: bool = False  # named in the configuration, so the service is not ready without it
    info: ModelInfo | None = None
    replicas: list[Replica] = field(default_factory=list)
    created: int = field(default_factory=lambda: int(time.time()))
    serving: asyncio.Event = field(default_factory=asyncio.Event)  # set while it has replicas
    vacancies: int = 0  # replicas that were lost and are not yet replaced
    last_retry: asyncio.Event | None = None  # set when the next retry may start

    @property
    def live_streams(self) -> int:
        return sum(replica.live_streams for replica in self.replicas)

    @property
    def queued(self) -> int:
        return sum(replica.load for replica in self.replicas) - self.live_streams

    def answers_to(self, name: str) -> bool:
        return name == self.name or name in self.aliases or name in self.adapters

    def serving_info(self) -> ModelInfo:
        """What its replicas serve. Raises if there is none."""
        if self.info is None or not self.replicas:
            state = "has no worker at the moment" if self.info else "is still loading"
            raise Unavailable(f"the model {self.name!r} {state}", code="model_unavailable")
        return self.info


class Catalog:
    def __init__(self, settings: Settings) -> None:
        self._limits: Limits = settings.limits
        self.crash_guard = CrashGuard()
        self._models: dict[tuple[str, str], ServedModel] = {}
        for kind, name, spec in settings.models():
            adapters = tuple(KINDS[kind].adapters(spec))
            self._models[kind, name] = ServedModel(
                name, kind, spec.aliases, adapters, required=True
            )

    def __iter__(self) -> Iterator[ServedModel]:
        return iter(self._models.values())

    @property
    def ready(self) -> bool:
        serving = any(model.replicas for model in self)
        return serving and all(model.replicas for model in self if model.required)

    def conflict(self, info: ModelInfo) -> str | None:
        """Why a worker with this model cannot be one more replica of its name, if it cannot."""
        model = self._models.get((info.kind, info.name))
        if model is None or model.info is None or not model.replicas or model.info == info:
            return None
        differing = [
            f for f in info.__struct_fields__ if getattr(info, f) != getattr(model.info, f)
        ]
        return f"the replicas of {info.name!r} differ from it in: {', '.join(differing)}"

    def add(self, replica: Replica) -> None:
        info = replica.info
        model = self._models.setdefault((info.kind, info.name), ServedModel(info.name, info.kind))
        model.info, model.aliases, model.adapters = info, info.aliases, info.adapters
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

    def first(self, kind: str) -> ServedModel | None:
        """What `default` means. A model whose workers have all left gives way to the next."""
        models = [model for model in self if model.kind == kind]
        return next(iter([m for m in models if m.required or m.replicas] or models), None)

    def find(self, kind: str, name: str) -> ServedModel:
        if name != "default" and (named := [model for model in self if model.answers_to(name)]):
            if model := next((model for model in named if model.kind == kind), None):
                return model
            message = f"{name!r} is a {named[0].kind} model, and this route needs a {kind} model"
            raise InvalidRequest(message, param="model")
        means_first = name == "default" or name in KINDS[kind].openai_names
        if means_first and (model := self.first(kind)):
            return model
        names = _listed(n for m in self if m.kind == kind for n in (m.name, *m.adapters))
        message = f"there is no {kind} model named {name[:200]!r}; this service has {names}"
        raise NotFound(message, param="model", code="model_not_found")

    def check_room(self, model: ServedModel, *, live: bool = False) -> None:
        model.serving_info()
        if live:
            streams = sum(other.live_streams for other in self)
            if streams >= self._limits.live_streams:
                raise Overloaded(f"{streams} live streams are open (limits.live_streams)")
        else:
            if (queued := model.queued) >= self._limits.queued_requests:
                raise Overloaded(
                    f"{queued} requests are waiting for {model.name!r} (limits.queued_requests)"
                )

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

    def choose(self, model: ServedModel, *, live: bool = False) -> Replica:
        """The least loaded replica, or the one that has waited longest among equals."""
        self.check_room(model, live=live)
        replica = min(model.replicas, key=lambda replica: (replica.load, replica.last_chosen))
        replica.last_chosen = time.monotonic()
        return replica


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "none"
