"""The routes that describe the service."""

import asyncio
from contextlib import suppress
from dataclasses import asdict
from typing import get_args

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from antiphon import __version__
from antiphon.errors import InvalidRequest, NotFound, Unavailable
from antiphon.gateway import metrics
from antiphon.gateway.state import CurrentGateway
from antiphon.gateway.workers.catalog import ModelCatalog
from antiphon.gateway.workers.served_model import ServedModel
from antiphon.kinds import KINDS
from antiphon.supervisor.budget import Memory
from antiphon.supervisor.model_supervisor import ModelState
from antiphon_client.types.service import (
    Model,
    ModelKindName,
    ModelList,
    ModelStatus,
    Rank,
    Replica,
    Status,
)

router = APIRouter(tags=["service"])

# Released clients refuse a list that holds any other kind, so another needs a field of its own.
_FIRST_KINDS = ("speech", "chat")
_NAMED_KINDS: dict[str, ModelKindName] = {kind: kind for kind in get_args(ModelKindName)}


@router.get("/health")
async def health() -> dict[str, str]:
    """The gateway is alive."""
    return {"status": "ok"}


@router.get("/ready")
async def ready(gateway: CurrentGateway) -> dict[str, str]:
    """Every model that stays loaded has a worker. Otherwise 503."""
    if gateway.drain.is_requested:
        raise gateway.drain.refusal()
    if not gateway.ready:
        absent = [model.name for model in gateway.catalog.awaited]
        awaited = ", ".join(absent) or ("a worker" if gateway.started else "the LMs")
        raise Unavailable(f"waiting for {awaited}", code="not_ready")
    return {"status": "ready"}


@router.get("/metrics", response_class=PlainTextResponse)
async def prometheus(gateway: CurrentGateway) -> PlainTextResponse:
    """Metrics in Prometheus's text format."""
    for model in gateway.catalog:
        metrics.declare_model(model.name, model.kind)
        metrics.QUEUE_DEPTH.labels(model.name).set(model.queued)
        metrics.QUEUED_AUDIO.labels(model.name).set(sum(load.audio_seconds for load in model.loads))
        metrics.LIVE_STREAMS.labels(model.name).set(model.live_streams)
        metrics.REPLICAS.labels(model.name).set(len(model.replicas))
        for state in get_args(ModelState):
            metrics.MODEL_STATE.labels(model.name, state).set(state == model.state)
    memory = await _memory(gateway.catalog)
    metrics.MODEL_MEMORY.clear()
    for model, held in memory.items():
        for device, size in held.items():
            metrics.MODEL_MEMORY.labels(model.name, device).set(size)
    return PlainTextResponse(generate_latest(), media_type=CONTENT_TYPE_LATEST)


@router.get("/v1/status")
async def status(gateway: CurrentGateway) -> Status:
    """Each model's state, each replica's load, and each rank's process, device and code paths."""
    memory = await _memory(gateway.catalog)
    models = [
        ModelStatus(
            name=model.name,
            kind=model.kind,
            source=model.source,
            state=model.state,
            error=model.error,
            load=model.supervisor.spec.load if model.supervisor else None,
            memory_bytes=dict(memory.get(model, {})),
            replicas=[
                Replica(
                    requests=len(replica.loads) - replica.live_streams,
                    live_streams=replica.live_streams,
                    ranks=[Rank(**asdict(rank)) for rank in replica.ranks],
                )
                for replica in model.replicas
            ],
        )
        for model in gateway.catalog
    ]
    return Status(
        version=__version__,
        ready=gateway.ready,
        models=[model for model in models if model.kind in _FIRST_KINDS],
        other_models=[model for model in models if model.kind not in _FIRST_KINDS],
    )


@router.get("/v1/models")
async def list_models(gateway: CurrentGateway) -> ModelList:
    """Models, then their adapters and aliases."""
    models = await _models(gateway.catalog)
    return ModelList(
        data=[model for model in models if model.kind in _FIRST_KINDS],
        voices=[model for model in models if model.kind == "voice"],
    )


@router.get("/v1/models/{name:path}")
async def get_model(name: str, gateway: CurrentGateway) -> Model:
    """Any name that a request may give. `default` is the chat model, if there is one."""
    listed = {model.id: model for model in reversed(await _models(gateway.catalog))}
    if name in listed:
        return listed[name]
    for kind in ("chat", "speech", "voice"):
        with suppress(InvalidRequest):
            if model := listed.get(gateway.catalog.find(kind, name).name):
                return model.model_copy(update={"id": name, "parent": model.id})
    raise NotFound(f"there is no model named {name[:200]!r}", param="model", code="model_not_found")


async def _memory(catalog: ModelCatalog) -> dict[ServedModel, Memory]:
    if not (machine := catalog.machine):
        return {}
    models = {model: model.supervisor for model in catalog if model.supervisor}
    return await asyncio.to_thread(lambda: {m: machine.memory(each) for m, each in models.items()})


async def _models(catalog: ModelCatalog) -> list[Model]:
    stored = await catalog.stored_adapters()
    served = [model for model in catalog if model.is_offered]
    served.sort(key=lambda model: model.is_failed_default)  # clients often take the first
    names = [(model.name, model) for model in served]
    for model in served:
        own = [name for name in stored if model.kind == "chat" and stored[name] == model.name]
        names += [(name, model) for name in (*model.adapters, *own, *model.aliases)]
    taken = {name for name, _ in names}
    for kind, entry in KINDS.items():
        if (first := next(iter(catalog.by_preference(kind)), None)) and first in served:
            names += [(name, first) for name in entry.openai_names if name not in taken]
    return [
        Model(
            id=name,
            created=model.created,
            kind=_NAMED_KINDS[model.kind],
            parent=None if name == model.name else model.name,
            context_length=model.info.context_length if model.info else None,
            images=bool(model.info and model.info.images),
            default_lm=model.default_lm,
            languages=list(model.info.languages) if model.info else [],
            state=model.state,
            error=model.error,
            default_keyword_list=model.info.default_keyword_list if model.info else None,
            translates=bool(model.info and model.info.translates),
        )
        for name, model in names
        if model.kind in _NAMED_KINDS
    ]
