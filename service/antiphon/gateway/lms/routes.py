"""`/v1/lms`: list, store, tune and delete LMs while the service runs."""

from contextlib import suppress
from functools import partial

from fastapi import APIRouter, Request

from antiphon.errors import InvalidRequest
from antiphon.gateway.http.bodies import documented, documented_query, read_json
from antiphon.gateway.lms.upload import LmUploadOptions, store_upload
from antiphon.gateway.state import CurrentGateway, GatewayState
from antiphon.link.messages import ModelInfo
from antiphon.stored_lms.registry import LmVersion
from antiphon.stored_lms.store import LmChanged, LmRecord, lm_changed
from antiphon.system.concurrency import uninterrupted
from antiphon_client.types.service import Lm, LmDefaultsChange, LmList

router = APIRouter(tags=["language models"])

_UPLOAD = documented_query(LmUploadOptions) | {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    },
}


@router.get("/v1/lms")
async def list_lms(gateway: CurrentGateway) -> LmList:
    await gateway.lms.refresh()
    return LmList(data=[version.describe() for version in gateway.lms])


@router.get("/v1/lms/{name}")
async def get_lm(name: str, gateway: CurrentGateway) -> Lm:
    return (await gateway.lms.latest(name)).describe()


@router.put("/v1/lms/{name}", openapi_extra=_UPLOAD)
async def put_lm(name: str, request: Request, gateway: CurrentGateway) -> Lm:
    """Store an LM file, or plain text to build one from. It is in use once this returns."""
    return (await store_upload(name, request, gateway)).describe()


@router.patch("/v1/lms/{name}", openapi_extra=documented(LmDefaultsChange))
async def set_lm_defaults(name: str, request: Request, gateway: CurrentGateway) -> Lm:
    """Change a stored LM's default weights. A null goes back to the decoder's own."""
    defaults = await read_json(request, LmDefaultsChange, gateway.limits)
    weights = defaults.model_dump(exclude_unset=True, exclude={"model", "sha256"})
    while True:
        lm = await gateway.lms.latest(name)
        gateway.lms.check_changeable(name)
        assert lm.ref.digest  # as every upload has
        if defaults.sha256 and defaults.sha256 != lm.ref.digest:
            raise lm_changed(name)
        model = await _model_for(lm, defaults.model, gateway)
        change = partial(
            LmRecord.with_weights, changes=weights, model=model, is_named=bool(defaults.model)
        )
        with suppress(LmChanged):  # what has taken its place may be for another model
            changed = await uninterrupted(
                gateway.lms.set_defaults(name, lm.ref.digest, change), log_failure=True
            )
            return changed.describe()


@router.delete("/v1/lms/{name}")
async def delete_lm(name: str, gateway: CurrentGateway) -> Lm:
    """Remove a stored LM, unless it is a model's default."""
    await gateway.lms.latest(name)
    gateway.lms.check_changeable(name)
    if users := gateway.users_of_lm(name):
        raise InvalidRequest(
            f"{name!r} is the default LM of the model {users[0]!r}, which could not serve "
            "without it; upload another under this name, or change the model's `lm` first",
            param="name",
            code="lm_in_use",
        )
    return (await gateway.lms.delete(name)).describe()


async def _model_for(lm: LmVersion, asked: str | None, gateway: GatewayState) -> ModelInfo | None:
    """The speech model that new weights are for. It may be given by its id or folder."""
    speech = gateway.catalog.by_preference("speech")
    if not (asked or speech):
        return None
    if not any(model.answers_to(asked or "") for model in speech):
        asked = next((model.name for model in speech if asked and model.source == asked), asked)
    route = partial(gateway.router.capable_models, lm=lm)
    model = await gateway.catalog.route("speech", asked or "default", route)
    info = await model.description()
    return model.serving_info() if asked and not info else info
