"""What a chat request's `model` means: a model, and perhaps one version of an adapter."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from antiphon.chat import messages as m
from antiphon.gateway import metrics
from antiphon.gateway.resources.accounts import in_thread
from antiphon.gateway.workers.catalog import ModelCatalog
from antiphon.gateway.workers.load import Load
from antiphon.gateway.workers.replica import Replica
from antiphon.stored_adapters import AdapterArchive


@dataclass(frozen=True)
class ChatTarget:
    model: str  # a name for `ModelCatalog.serving`
    adapter_name: str | None = None
    archive: AdapterArchive | None = None  # unless the adapter is in the model's table

    @classmethod
    def of_archive(cls, archive: AdapterArchive) -> Self:
        return cls(archive.manifest.model, archive.name, archive)

    @classmethod
    @asynccontextmanager
    async def resolve(cls, catalog: ModelCatalog, name: str) -> AsyncIterator[Self]:
        """Within this, replacing or unloading the adapter changes nothing."""
        model, archive = await catalog.open_chat(name)
        if archive:
            with archive:
                yield cls.of_archive(archive)
        else:
            yield cls(name, name if name in model.adapters else None)

    @property
    def adapter(self) -> str | None:
        """As a job names it."""
        if self.archive:
            return m.stored_key(self.archive.name, self.archive.manifest.sha256)
        return self.adapter_name

    @asynccontextmanager
    async def call(
        self, replica: Replica, job: m.Job, load: Load | None = None
    ) -> AsyncIterator[AsyncIterator[Any]]:
        """As `Replica.call`, sending the adapter if the worker asks for it."""
        if not self.archive:
            async with replica.call(job, load=load) as events:
                yield events
            return
        wanted = asyncio.Event()

        async def other_events(events: AsyncIterator[m.Event]) -> AsyncGenerator[m.Event, None]:
            async for event in events:
                if isinstance(event, m.AdapterWanted):
                    metrics.ADAPTER_TRANSFERS.labels(self.model).inc()
                    wanted.set()
                else:
                    yield event

        async with (
            replica.call(job, _pieces(self.archive, wanted), load) as events,
            aclosing(other_events(events)) as others,
        ):
            yield others


async def _pieces(archive: AdapterArchive, wanted: asyncio.Event) -> AsyncIterator[m.AdapterPiece]:
    await wanted.wait()
    offset = 0
    while data := await in_thread(partial(archive.read, offset)):
        offset += len(data)
        yield m.AdapterPiece(data)
