"""Supervises every model of `antiphon serve`, within the cores and memory that the machine has."""

import asyncio
import logging
import os
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any

from antiphon.config import Settings
from antiphon.errors import StartupError, Unavailable
from antiphon.kinds import KINDS
from antiphon.supervisor.assignments import supervised_workers
from antiphon.supervisor.budget import (
    HOST,
    Memory,
    ResidentModel,
    estimate_memory,
    model_devices,
    models_to_unload,
    thread_limit,
)
from antiphon.supervisor.cards import Card, CardLedger, Neighbour, bytes_to_leave, claim
from antiphon.supervisor.model_supervisor import LoadRecorder, ModelSupervisor
from antiphon.supervisor.replica_supervisor import SpecAdjustment, WorkerRegistry
from antiphon.system.checkpoints import checkpoint_size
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
        self._claims: dict[ModelSupervisor, Memory] = {}  # on cards, while each one is loaded
        self._ledger = CardLedger()
        self._planning = asyncio.Lock()
        self._card_turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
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
            model is next((each for each in self._with_fallbacks(first) if not each.failure), None)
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

    def _with_fallbacks(self, model: ModelSupervisor) -> list[ModelSupervisor]:
        """The model and, if it is a default, the later defaults of its kind."""
        later = self._models[self._models.index(model) :]
        return [each for each in later if each.kind == model.kind] if model.is_default else [model]

    async def _start(self, first: ModelSupervisor) -> None:
        causes = []
        for model in self._with_fallbacks(first):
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
    async def _reserve_memory(self, model: ModelSupervisor) -> AsyncIterator[SpecAdjustment]:
        """Make room for a load, keep that room while it runs, and measure what it took."""
        async with self._turn_on_cards(model):
            async with self._planning:
                await asyncio.gather(*(each.stopped() for each in self))
                self._claims.pop(model, None)
                cards = await asyncio.to_thread(self._cards)
                needed = await asyncio.to_thread(self._needed, model, cards)
                # An estimate can be wrong, so it never keeps the service from starting as told.
                if model.is_default or model.spec.load == "on_demand" or model in self._measured:
                    await self._make_room(needed)
                cards = await asyncio.to_thread(self._cards)
                self._reserved[model] = needed
            try:
                yield await self._leaving_room(model, needed, cards)
                taken = await asyncio.to_thread(_taken, model, needed, cards)
                self._measured[model] = taken
                self._claims[model] = {
                    card: claim(needed[card], size) for card, size in taken.items() if card != HOST
                }
            finally:
                del self._reserved[model]

    @asynccontextmanager
    async def _turn_on_cards(self, model: ModelSupervisor) -> AsyncIterator[None]:
        """Loads on one card take turns, since each sizes its caches by what is free."""
        async with self._planning:  # which keeps them in order
            cards = await asyncio.to_thread(free_gpu_memory)
        async with AsyncExitStack() as turns:
            for card in sorted(_devices(model) & cards.keys()):
                await turns.enter_async_context(self._card_turns[card])
            yield

    def _needed(self, model: ModelSupervisor, cards: Mapping[str, Card]) -> Memory:
        """On a card the estimate stands, since a KV cache grows into whatever room it finds."""
        checkpoint = checkpoint_size(model.spec.model)
        estimate = estimate_memory(KINDS[model.kind], model.spec, checkpoint, cards)
        return {**estimate, HOST: self._measured.get(model, estimate)[HOST]}

    async def _leaving_room(
        self, model: ModelSupervisor, needed: Memory, cards: Mapping[str, Card]
    ) -> SpecAdjustment:
        """Tells each replica whose cache would fill a shared card how much to leave free."""
        kind, own = KINDS[model.kind], needed.keys() & cards
        others = [each for each in self if each is not model and _devices(each) & own]
        if not others or not kind.fills_card(model.spec):
            return lambda spec: spec
        shared = own & set().union(*map(_devices, others))
        waiting = [each for each in others if not self._claim(each)]
        needs = await asyncio.gather(*(asyncio.to_thread(self._needed, m, cards) for m in waiting))

        def reserve(card: str) -> int:
            neighbours = [
                Neighbour(need[card], self.stays_loaded(m), KINDS[m.kind].fills_card(m.spec))
                for m, need in zip(waiting, needs, strict=True)
                if card in need
            ]
            return bytes_to_leave(cards[card], needed[card], neighbours)

        def adjusted(spec: Any) -> Any:
            its_own = shared.intersection(model_devices(kind, spec, has_gpu=True))
            if not its_own or spec.gpu_reserve_bytes is not None:
                return spec
            return replace(spec, gpu_reserve_bytes=max(map(reserve, its_own)))

        return adjusted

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
        """What is left on each device, and what each model holds or has a claim to."""
        held: dict[ModelSupervisor, Memory] = {
            m: {**self.memory(m), **self._claim(m)} for m in self
        }
        free = {name: card.unclaimed for name, card in self._cards().items()}
        ours = process_memory([os.getpid()], with_children=False)
        free[HOST] = usable_memory() - ours - sum(each.get(HOST, 0) for each in held.values())
        return free, held

    def _claim(self, model: ModelSupervisor) -> Memory:
        """It stands while a worker is being started again, and holds nothing."""
        return self._reserved.get(model) or (self._claims.get(model, {}) if _is_up(model) else {})

    def _cards(self) -> dict[str, Card]:
        held: Counter[str] = Counter()
        claimed: Counter[str] = Counter()
        for model in self:
            claimed.update(self._claim(model))
            if model.state == "loaded" and not model.restart_reason:
                held.update(self._measured[model])
        return self._ledger.cards(free_gpu_memory(), held, claimed)


def _devices(model: ModelSupervisor) -> set[str]:
    """On a machine that has GPUs."""
    return set(model_devices(KINDS[model.kind], model.spec, has_gpu=True))


def _is_up(model: ModelSupervisor) -> bool:
    return model.state == "loaded" or bool(model.pids)


def _taken(model: ModelSupervisor, needed: Memory, before: Mapping[str, Card]) -> Memory:
    """A container cannot see which process holds a card's memory, so that is told by its fall."""
    free = free_gpu_memory()
    cards = free.keys() & before.keys() & needed.keys()
    fallen = {card: max(0, before[card].free - free[card]) for card in cards}
    return {**fallen, HOST: process_memory(model.pids)}
