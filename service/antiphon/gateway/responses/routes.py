"""The HTTP routes."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from antiphon.errors import InvalidRequest, NotFound
from antiphon.gateway.http.bodies import (
    documented,
    documented_query,
    json_response,
    read_json,
    validated,
    write_json,
)
from antiphon.gateway.http.sse import EventStream, NamedEvent
from antiphon.gateway.resources.accounts import current_account
from antiphon.gateway.responses.records import Records
from antiphon.gateway.responses.run import ResponseRun, error_event
from antiphon.gateway.state import CurrentGateway
from antiphon_client.types import response as wire
from antiphon_client.types.response_items import Item, ItemList

router = APIRouter(tags=["responses"])


class _Page(BaseModel):
    after: str | None = None
    limit: int = Field(default=20, ge=1, le=100)
    order: Literal["asc", "desc"] = "desc"


@router.post(
    "/v1/responses", response_model=wire.Response, openapi_extra=documented(wire.ResponseRequest)
)
async def create_response(request: Request, gateway: CurrentGateway) -> Response:
    """Answer an input, which may follow a stored response."""
    with gateway.admitting("chat"):
        body = await read_json(request, wire.ResponseRequest, gateway.limits)
    run = ResponseRun(body, gateway)
    if body.stream:
        return EventStream(_named_events(run))
    async with aclosing(run.events()) as events:
        async for _ in events:
            pass
    assert run.record
    return await write_json(run.record.response)


@router.get("/v1/responses/{response_id}", response_model=wire.Response)
async def get_response(response_id: str, request: Request, gateway: CurrentGateway) -> Response:
    if request.query_params.get("stream", "").lower() == "true":
        message = "a stored response cannot be streamed again"
        raise InvalidRequest(message, param="stream", code="unsupported_parameter")
    return await write_json((await Records(gateway).get(response_id)).response)


@router.delete("/v1/responses/{response_id}")
async def delete_response(response_id: str, gateway: CurrentGateway) -> wire.DeletedResponse:
    await Records(gateway).delete(response_id)
    return wire.DeletedResponse(id=response_id)


@router.get(
    "/v1/responses/{response_id}/input_items",
    response_model=ItemList,
    openapi_extra=documented_query(_Page),
)
async def list_input_items(response_id: str, request: Request, gateway: CurrentGateway) -> Response:
    """The conversation that a response answered, with that of the responses before it."""
    page = validated(_Page, dict(request.query_params))
    items = (await Records(gateway).get(response_id)).input
    return await current_account().run(lambda: json_response(_listed(items, page)))


async def _named_events(run: ResponseRun) -> AsyncGenerator[NamedEvent, None]:
    """OpenAI's SDK raises on neither `response.failed` nor an early end, so `error` follows."""
    try:
        async with aclosing(run.events()) as events:
            async for event in events:
                yield NamedEvent(event.type, await run.encoded(event))
    except Exception as error:
        if not run.has_begun:
            raise
        cause = error_event(error)
        for last in (run.failed(cause), cause):
            yield NamedEvent(last.type, await run.encoded(last))


def _listed(items: list[Item], page: _Page) -> ItemList:
    items = items if page.order == "asc" else items[::-1]
    ids, start = [item.id or "" for item in items], 0
    if page.after:
        if page.after not in ids:
            message = f"this response has no input item {page.after[:100]!r}"
            raise NotFound(message, param="after", code="item_not_found")
        start = ids.index(page.after) + 1
    end = start + page.limit
    shown = ids[start:end] or [""]
    return ItemList(
        data=items[start:end], first_id=shown[0], last_id=shown[-1], has_more=end < len(items)
    )
