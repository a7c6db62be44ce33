"""An upload's way into the store: spool it, build it if it is text, check it, commit it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import Field
from starlette.requests import Request

from antiphon.errors import AntiphonError, InvalidRequest, Unavailable, error_for_status
from antiphon.gateway.http.bodies import limited, refuse_form, validated
from antiphon.gateway.lms.build_messages import LmBuildRequest, LmBuildResult
from antiphon.gateway.resources.accounts import in_thread
from antiphon.gateway.state import GatewayState
from antiphon.link.messages import ModelInfo
from antiphon.link.service import LmDamaged
from antiphon.speech.types import LmRef
from antiphon.stored_lms.registry import LmVersion
from antiphon.stored_lms.store import LmRecord
from antiphon.stored_lms.sweeper import LmSweeper
from antiphon.system.concurrency import uninterrupted
from antiphon.system.digests import file_digest, is_intact
from antiphon.system.subprocesses import ask_process
from antiphon_client.types.service import LmDefaults


class LmUploadOptions(LmDefaults):
    unit: Literal["word", "token"] | None = None
    model: str = "default"  # the speech model that it is checked against, or built for
    order: int | None = Field(default=None, ge=1)  # this and the next two are for text
    prune: str | None = Field(default=None, pattern=r"^\d{1,9}(,\d{1,9}){0,15}$")
    base: str | None = None


async def store_upload(name: str, request: Request, gateway: GatewayState) -> LmVersion:
    try:
        with ExitStack() as held:
            return await _store(name, request, gateway, held)
    finally:
        await gateway.lms.removal_ended()  # of what was refused or replaced


async def _store(name: str, request: Request, gateway: GatewayState, held: ExitStack) -> LmVersion:
    """`held` keeps the upload's copies until it is stored, or its own file is gone."""
    options = validated(LmUploadOptions, dict(request.query_params))
    gateway.lms.check_changeable(name)
    _check_order(options.order or 1, gateway)
    refuse_form(request)
    model = gateway.catalog.find("speech", options.model)
    if not model.needs_loading:
        model.serving_info()
    body = limited(request, gateway.limits, "lm_bytes").stream()
    async with _workspace(gateway.lms.sweeper) as folder:
        with gateway.admitting("speech"):
            await _spool(body, folder / "upload")
        info = await _model_to_build_for(options, gateway)
        async with gateway.lm_builds.hold((folder / "upload").stat().st_size):
            file = await _build(folder, name, options, info, gateway)
        digest = await asyncio.to_thread(file_digest, file)
        candidate = LmVersion(
            LmRef(name, digest, options.unit, name, is_upload=True), "upload", file
        )
        held.enter_context(gateway.lms.holding(candidate))
        await gateway.lms.refresh()  # which leases it, so no other gateway removes its copies
        route = partial(gateway.router.capable_models, lm=candidate)
        async with gateway.catalog.serving("speech", options.model, route) as model:
            info = model.serving_info()
            lm_info = await gateway.prepare_lm(candidate, gateway.catalog.choose(model))
        _check_order(lm_info.order, gateway)
        record = LmRecord(
            sha256=digest, unit=lm_info.unit, order=lm_info.order, ngrams=lm_info.ngrams
        )
        weights = options.model_dump(include={"weight", "word_bonus"})
        record = record.with_weights(weights, info, is_named=model.answers_to(options.model))
        return await uninterrupted(gateway.lms.put(name, record, file), log_failure=True)


async def _model_to_build_for(options: LmUploadOptions, gateway: GatewayState) -> ModelInfo:
    """It is loaded only if it cannot be described, so that its failure says why."""
    base = await gateway.lms.latest(options.base) if options.base else None
    route = partial(gateway.router.capable_models, lm=base)
    model = await gateway.catalog.route("speech", options.model, route)
    if info := await model.description():
        return info
    async with gateway.catalog.serving("speech", options.model, route) as model:
        return model.serving_info()


@asynccontextmanager
async def _workspace(sweeper: LmSweeper) -> AsyncIterator[Path]:
    """A folder that a shell removes when our pipe to it closes, so even if we are killed."""
    try:
        folder = sweeper.new_workspace()
        remover = await asyncio.create_subprocess_exec(
            *("sh", "-c", 'read -r line; rm -rf -- "$0"', folder),
            stdin=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
        try:
            await in_thread(lambda: sweeper.make_workspace(folder))
            yield folder
        finally:
            await remover.communicate(b"\n")
    except OSError as error:
        raise Unavailable(f"the LM could not be stored: {error.strerror}") from error


async def _spool(body: AsyncIterator[bytes], path: Path) -> None:
    with await asyncio.to_thread(path.open, "wb") as file:
        async for piece in body:
            await asyncio.to_thread(file.write, piece)


async def _build(
    folder: Path, name: str, options: LmUploadOptions, model: ModelInfo, gateway: GatewayState
) -> Path:
    """The file to store. Building takes gigabytes, so it runs in a process of its own."""
    base = await gateway.lms.latest(options.base) if options.base else None
    build = LmBuildRequest(
        name=name,
        upload=str(folder / "upload"),
        output=str(folder / "built"),
        max_bytes=int(gateway.limits.lm_bytes),
        tokens=model.tokens,
        blank=model.blank,
        unit=options.unit,
        order=options.order,
        prune=tuple(map(int, options.prune.split(","))) if options.prune else (),
        base=str(base.path or base.ref.name) if base else None,
    )
    with gateway.lms.holding(base):
        if (
            base
            and base.path
            and not await asyncio.to_thread(is_intact, base.path, base.ref.digest)
        ):
            damage = LmDamaged("its file is damaged or has changed")
            raise damage.explained(base.ref.name, is_upload=base.ref.is_upload)
        outcome = await ask_process("antiphon.gateway.lms.builder", build, LmBuildResult)
    if outcome is None:
        raise AntiphonError("the process that builds the LM died; it may have run out of memory")
    if outcome.failure:
        raise error_for_status(outcome.failure.status)(outcome.failure.message)
    return Path(build.output if outcome.built else build.upload)


def _check_order(order: int, gateway: GatewayState) -> None:
    if order > (most := gateway.limits.lm_order):
        message = f"the order {order} is above the limit of {most} (limits.lm_order)"
        raise InvalidRequest(message, param="order")
