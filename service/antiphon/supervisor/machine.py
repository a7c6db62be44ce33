"""Supervises every model of `antiphon serve`, within the cores and memory that the machine has."""

import asyncio
import logging
import os
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

from antiphon.config import Settings
from antiphon.errors import StartupError, Unavailable
from antiphon.kinds import KINDS
from antiphon.supervisor.assignments import supervised_workers
from antiphon.supervisor.budget import (
    HOST,
    Memory,
    ResidentModel,
    estimate_memory,
    models_to_unload,
    thread_limit,
)
from antiphon.supervisor.model_supervisor import LoadRecorder, ModelSupervisor
from antiphon.supervisor.replica_supervisor import WorkerRegistry
from antiphon.system.checkpoints import checkpoint_bytes
from antiphon.system.memory import free_gpu_memory, process_memory
from antiphon.system.resources import usable_cores, usable_memory

log = logging.getLogger(__name__)


class MachineSupervisor:
    def __init__(
        self,
        settings: Settings,
        gateway: str,
        secret: str,
        registry: WorkerRegistry,
        recorder: LoadRecorder,
    ) -> None:
        assignments = supervised_workers(settings, gateway, secret)
        self._models = [
            ModelSupervisor(
                spec,
                [each for each in assignments if (each.kind, each.name) == (kind, name)],
                registry,
                recorder,
                self._reserve_memory,
                self._share_cores,
                is_default=kind in settings.kinds_with_defaults,
            )
            for kind, name, spec in settings.models()
        ]
        self._reserved: dict[ModelSupervisor, Memory] = {}  # for the loads in progress
        self._measured: dict[ModelSupervisor, Memory] = {}  # at the end of each one's latest load
        self._planning = asyncio.Lock()
        self._cores = usable_cores()

    def __iter__(self) -> Iterator[ModelSupervisor]:
        return iter(self._models)

    async def start(self) -> None:
        """Load the models that load at start, or raise `StartupError`."""
        at_start = [model for model in self if model.spec.load == "at_start"]
        at_start.sort(key=lambda model: model.is_default)  # named ones have first call on memory
        await asyncio.gather(*map(self._start, at_start))

    async def close(self) -> None:
        await asyncio.gather(*(model.close() for model in self))

    def stays_loaded(self, model: ModelSupervisor) -> bool:
        """Whether it loads at start, or serves in place of a default that should have."""
        return any(
            model is next((each for each in self._stand_ins(first) if not each.failure), None)
            if first.is_default
            else model is first
            for first in self
            if first.spec.load == "at_start"
        )

    def memory(self, model: ModelSupervisor) -> Memory:
        """What it holds, or has been promised. Blocks."""
        if reserved := self._reserved.get(model):
            return reserved
        if not (pids := model.pids):
            return {}
        return {**self._measured.get(model, {}), HOST: process_memory(pids)}

    def _stand_ins(self, model: ModelSupervisor) -> list[ModelSupervisor]:
        """The model and, if it is a default, the later defaults of its kind."""
        later = self._models[self._models.index(model) :]
        return [each for each in later if each.kind == model.kind] if model.is_default else [model]

    async def _start(self, first: ModelSupervisor) -> None:
        causes = []
        for model in self._stand_ins(first):
            try:
                await model.load()
            except Unavailable as error:
                causes.append(error.message)
                continue
            if model is not first:
                log.warning("%s serves in place of %s", model.name, first.name)
            return
        raise StartupError("; ".join(causes))

    def _share_cores(self) -> None:
        """An open live stream is mostly waiting for audio, so it takes no cores from others."""
        in_use = [each for each in self if each.users and each.state == "loaded" and each.cpu_ranks]
        for model in in_use:
            if model.spec.threads is None:
                others = sum(each.requests > 0 for each in in_use if each is not model)
                model.limit_threads(thread_limit(self._cores, model.cpu_ranks, others))

    @asynccontextmanager
    async def _reserve_memory(self, model: ModelSupervisor) -> AsyncIterator[None]:
        """Make room for a load, keep that room while it runs, and measure what it took."""
        async with self._planning:
            await asyncio.gather(*(each.stopped() for each in self))
            needed = await asyncio.to_thread(self._needed, model)
            # An estimate can be wrong, so it never keeps the service from starting as it was told.
            if model.is_default or model.spec.load == "on_demand" or model in self._measured:
                await self._make_room(needed)
            self._reserved[model] = needed
        try:
            before = await asyncio.to_thread(free_gpu_memory)
            yield
            self._measured[model] = await asyncio.to_thread(_taken, model, needed, before)
        finally:
            del self._reserved[model]

    def _needed(self, model: ModelSupervisor) -> Memory:
        """On a card the estimate stands, since a KV cache grows into whatever room it finds."""
        checkpoint, has_gpu = checkpoint_bytes(model.spec.model), bool(free_gpu_memory())
        estimate = estimate_memory(KINDS[model.kind], model.spec, checkpoint, has_gpu)
        return {**estimate, HOST: self._measured.get(model, estimate)[HOST]}

    async def _make_room(self, needed: Memory) -> None:
        free, held = await asyncio.to_thread(self._survey)
        residents = [
            ResidentModel(
                model.name,
                memory,
                can_unload=model.state == "loaded"
                and not (model.users or self.stays_loaded(model)),
                last_used=model.last_used,
            )
            for model, memory in held.items()
        ]
        names = models_to_unload(needed, free, residents)
        leaving = [model for model in held if model.name in names]
        for model in leaving:
            model.unload("memory")
        await asyncio.gather(*(model.stopped() for model in leaving))

    def _survey(self) -> tuple[Memory, dict[ModelSupervisor, Memory]]:
        """What is free on each device, and what each model holds."""
        held = {model: self.memory(model) for model in self}
        free = free_gpu_memory()
        promised = sum(map(Counter, list(self._reserved.values())), Counter[str]())
        free = {card: size - promised[card] for card, size in free.items()}
        ours = process_memory([os.getpid()], with_children=False)
        free[HOST] = usable_memory() - ours - sum(each.get(HOST, 0) for each in held.values())
        return free, held


def _taken(model: ModelSupervisor, needed: Memory, cards_before: Memory) -> Memory:
    """A container cannot see which process holds a card's memory, so that is told by its fall."""
    cards = free_gpu_memory()
    fallen = {
        card: max(0, cards_before.get(card, 0) - cards[card]) for card in cards.keys() & needed
    }
    return {**fallen, HOST: process_memory(model.pids)}
