"""One model that requests can name, with or without a worker."""

import asyncio
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from antiphon.errors import Unavailable
from antiphon.gateway.workers.load import Load
from antiphon.gateway.workers.replica import Replica
from antiphon.link.messages import ModelInfo
from antiphon.supervisor.model_supervisor import ModelState, ModelSupervisor


@dataclass(eq=False)
class ServedModel:
    name: str
    kind: str
    aliases: tuple[str, ...] = ()
    adapters: tuple[str, ...] = ()
    required: bool = False  # its table says that it loads at start, here or on another host
    supervisor: ModelSupervisor | None = None  # None: it is served by whatever workers join
    joined_info: ModelInfo | None = None  # what the latest of its workers said
    replicas: list[Replica] = field(default_factory=list)
    created: int = field(default_factory=lambda: int(time.time()))
    serving: asyncio.Event = field(default_factory=asyncio.Event)  # set while it has replicas
    vacancies: int = 0  # replicas that were lost and are not yet replaced
    last_retry: asyncio.Event | None = None  # set when the next retry may start
    waiting: list[Load] = field(default_factory=list)  # for it to be loaded

    @property
    def info(self) -> ModelInfo | None:
        return self.joined_info or (self.supervisor.describer.info if self.supervisor else None)

    @property
    def source(self) -> str | None:
        if self.info:
            return self.info.source
        return self.supervisor.spec.model if self.supervisor else None

    @property
    def default_lm(self) -> str | None:
        if self.info or not self.supervisor:
            return self.info.default_lm if self.info else None
        return getattr(self.supervisor.spec, "default_lm", None)

    @property
    def is_offered(self) -> bool:
        """A model that only joined is no longer offered once its workers have all left."""
        return bool(self.required or self.supervisor or self.replicas)

    @property
    def is_failed_default(self) -> bool:
        supervisor = self.supervisor
        return bool(
            supervisor and supervisor.is_default and supervisor.failure and not self.replicas
        )

    @property
    def needs_loading(self) -> bool:
        return bool(self.supervisor and self.supervisor.state != "loaded" and not self.replicas)

    @property
    def state(self) -> ModelState:
        if self.replicas or not self.supervisor:
            return "loaded" if self.replicas else "unloaded"
        return "loading" if self.supervisor.state == "loaded" else self.supervisor.state

    @property
    def error(self) -> str | None:
        """Why its latest load failed, or why its worker is being started again."""
        if self.replicas or not (supervisor := self.supervisor):
            return None
        if supervisor.state == "loaded":
            return supervisor.restart_reason
        return supervisor.failure.message if supervisor.failure else None

    @property
    def loads(self) -> list[Load]:
        return self.waiting + [load for replica in self.replicas for load in replica.loads]

    @property
    def live_streams(self) -> int:
        return sum(load.is_live for load in self.loads)

    @property
    def queued(self) -> int:
        return sum(load.sequences for load in self.loads if not load.is_live)

    def in_use(self, *, live: bool = False) -> AbstractContextManager[None]:
        """It is not unloaded within this."""
        return self.supervisor.in_use(live=live) if self.supervisor else nullcontext()

    def answers_to(self, name: str) -> bool:
        return name == self.name or name in self.aliases or name in self.adapters

    def serving_info(self) -> ModelInfo:
        """What its replicas serve. Raises if there is none."""
        if self.joined_info is None or not self.replicas:
            state = "has no worker at the moment" if self.joined_info else "is still loading"
            raise Unavailable(f"the model {self.name!r} {state}", code="model_unavailable")
        return self.joined_info

    async def description(self) -> ModelInfo | None:
        """What it can do, without loading it. None if that cannot be told."""
        if self.info or not self.supervisor:
            return self.info
        return await self.supervisor.describer.describe()
