"""vLLM's routes for loading, replacing and unloading a LoRA adapter while the service runs."""

from tempfile import TemporaryFile

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse

from antiphon.chat.messages import PrepareAdapter
from antiphon.errors import InvalidRequest
from antiphon.gateway import metrics
from antiphon.gateway.chat.target import ChatTarget
from antiphon.gateway.http.bodies import documented, read_json
from antiphon.gateway.resources.accounts import in_thread
from antiphon.gateway.state import CurrentGateway
from antiphon.gateway.workers.catalog import ModelCatalog
from antiphon.stored_adapters import AdapterArchive, check_name, find_below
from antiphon_client.types.adapters import LoadAdapter, UnloadAdapter

router = APIRouter(tags=["adapters"], default_response_class=PlainTextResponse)


@router.post("/v1/load_lora_adapter", openapi_extra=documented(LoadAdapter))
async def load_lora_adapter(request: Request, gateway: CurrentGateway) -> str:
    """Serve the adapter at `lora_path`, below a model's `adapter_dir`, as the model `lora_name`."""
    catalog, store = gateway.catalog, gateway.catalog.adapters
    with gateway.admitting("chat"):
        body = await read_json(request, LoadAdapter, gateway.limits)
    name = body.lora_name
    check_name(name)
    _refuse_configured(catalog, name)
    async with catalog.changing_adapters():
        await in_thread(lambda: store.check_replaceable(name, body.load_inplace))
        with TemporaryFile() as file:
            model = await in_thread(lambda: _model_for(body, catalog))
            root = catalog.adapter_dirs[model]
            archive = await in_thread(lambda: store.pack(name, model, root, body.lora_path, file))
            await _prepare(archive, catalog)
            is_replaced = await in_thread(lambda: store.put(archive, body.load_inplace))
    metrics.ADAPTER_CHANGES.labels("replaced" if is_replaced else "loaded").inc()
    return f"Success: LoRA adapter '{name}' added successfully."


@router.post("/v1/unload_lora_adapter", openapi_extra=documented(UnloadAdapter))
async def unload_lora_adapter(request: Request, gateway: CurrentGateway) -> str:
    """Requests in flight finish on it."""
    name = (await read_json(request, UnloadAdapter, gateway.limits)).lora_name
    _refuse_configured(gateway.catalog, name)
    await in_thread(lambda: gateway.catalog.adapters.delete(name))
    metrics.ADAPTER_CHANGES.labels("unloaded").inc()
    return f"Success: LoRA adapter '{name}' removed successfully."


def _refuse_configured(catalog: ModelCatalog, name: str) -> None:
    if any(model.answers_to(name) for model in catalog):
        message = f"{name!r} is a name in a model's table, and only the configuration changes those"
        raise InvalidRequest(message, param="lora_name")


def _model_for(body: LoadAdapter, catalog: ModelCatalog) -> str:
    """The one that the body names, or else the one whose `adapter_dir` holds the adapter."""
    roots = catalog.adapter_dirs
    if body.model:
        name = catalog.find("chat", body.model).name
        roots = {name: roots[name]} if name in roots else {}
    if not roots:
        raise InvalidRequest(
            "adapters are loaded only from a folder that the model's table names as adapter_dir",
            param="model",
            code="no_adapter_dir",
        )
    models = [model for model, root in roots.items() if find_below(root, body.lora_path)]
    if not models:
        message = "lora_path is no folder below the model's adapter_dir"
        raise InvalidRequest(message, param="lora_path", code="invalid_adapter")
    if (present := catalog.adapters.model_of(body.lora_name)) and present in models:
        return present
    if len(models) > 1:
        message = f"lora_path is below the adapter_dir of {' and '.join(models)}; give `model`"
        raise InvalidRequest(message, param="model")
    return models[0]


async def _prepare(archive: AdapterArchive, catalog: ModelCatalog) -> None:
    """Every replica takes it before it is stored, so a bad one never replaces a good one."""
    target = ChatTarget.of_archive(archive)
    assert target.adapter
    async with catalog.serving("chat", target.model) as model:
        catalog.check_room(model)
        with catalog.crash_guard.watch(model.name, target.adapter.encode()):
            for replica in list(model.replicas):
                async with target.call(replica, PrepareAdapter(target.adapter)) as events:
                    await anext(events, None)
