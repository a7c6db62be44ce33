"""All the gateways that one worker serves, as they come and go."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path

import zmq.asyncio

from antiphon.errors import AntiphonError, StartupError, Unavailable
from antiphon.link import messages as m
from antiphon.link.service import LmDamaged, LmHolder, WorkerService
from antiphon.system.concurrency import first_of
from antiphon.worker.addresses import GatewayAddresses
from antiphon.worker.assignment import WorkerSettings
from antiphon.worker.gateway_connection import GatewayConnection, current_gateway

log = logging.getLogger(__name__)

_RESOLVE_SECONDS = 2
_WARNING_ROUND = 5
_IN_TRANSIT_SECONDS = 0.1
_CLEAN_UP_SECONDS = 2


class Gateways:
    def __init__(self, settings: WorkerSettings, worker_id: str) -> None:
        self._settings, self._worker_id = settings, worker_id
        self._addresses = GatewayAddresses(settings.gateway)
        self._context = zmq.asyncio.Context()
        self._serving: dict[GatewayConnection, asyncio.Task[None]] = {}
        self._service: WorkerService | None = None
        self._draining = asyncio.Event()

    async def serve(self, service: WorkerService) -> None:
        """Serve until drained. Raises if every gateway refuses us or the model breaks down."""
        self._service, reason = service, "it was stopped"
        try:
            await first_of(self._follow_addresses(service), self._check(service), self._drained())
        except AntiphonError as error:
            reason = error.message
            raise
        finally:
            await self._disconnect(list(self._serving), reason)

    def drain(self) -> None:
        """Finish the requests in flight, take no more, and let `serve` return."""
        self._draining.set()

    def close(self) -> None:
        self._context.destroy()

    async def fetch_lm(self, digest: str) -> Path:
        """From the job's gateway. If that is lost, others' jobs may wait for the same LM."""
        own = current_gateway.get(None)
        for gateway in sorted(self._serving, key=lambda each: each is not own):
            if gateway.is_joined:
                try:
                    return await gateway.lms.fetch(digest)
                except Unavailable as error:
                    if gateway is own and (gateway.is_joined or isinstance(error, LmDamaged)):
                        raise
        raise Unavailable("the connection to the gateway was lost")

    async def _follow_addresses(self, service: WorkerService) -> None:
        """A gateway that its name no longer stands for is served for as long as it answers."""
        for round_number in count(1):
            addresses = await self._addresses.resolve()
            gone = (each for each in self._serving if each.address not in addresses)
            await self._disconnect([each for each in gone if each.is_silent], "it is not listed")
            for address in addresses - {each.address for each in self._serving}:
                if not self._draining.is_set():
                    gateway = GatewayConnection(
                        self._context, address, self._settings, self._worker_id, self._keep_lms
                    )
                    self._serving[gateway] = asyncio.create_task(gateway.serve(service))
            if round_number == _WARNING_ROUND and not addresses:
                log.warning("%s has no address; still trying", self._settings.gateway)
            await asyncio.sleep(_RESOLVE_SECONDS)

    async def _check(self, service: WorkerService) -> None:
        """One gateway's refusal is tolerated, since it may be the last of an older release."""
        while True:
            service.check()
            for task in self._serving.values():
                if task.done():
                    task.result()
            if self._serving and all(each.refusal for each in self._serving):
                raise StartupError(next(iter(self._serving)).refusal or "")
            await asyncio.sleep(m.BEAT_SECONDS)

    async def _drained(self) -> None:
        await self._draining.wait()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.drain_seconds + _IN_TRANSIT_SECONDS):
                await asyncio.gather(*(gateway.drain() for gateway in self._serving))

    async def _disconnect(self, gateways: Iterable[GatewayConnection], reason: str) -> None:
        tasks = []
        for gateway in gateways:
            tasks += [self._serving.pop(gateway), *gateway.close(reason)]
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=_CLEAN_UP_SECONDS)

    def _keep_lms(self, sender: GatewayConnection) -> None:
        """An LM goes only when no gateway has it: one may be slow to see a change."""
        lists = [each.lms for each in self._serving if each.is_joined]
        if any(each.digests is None for each in lists):
            return
        kept = frozenset().union(*(each.digests or () for each in lists))
        for each in {each.owner: each for each in (*lists, sender.lms)}.values():
            each.remove_all_but(kept)
        if isinstance(self._service, LmHolder):
            self._service.keep_lms(kept)
