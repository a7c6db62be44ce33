"""Reads request bodies within the limits."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message

from antiphon.config import Limits
from antiphon.errors import InvalidRequest, TooLarge
from antiphon.gateway.http.error_responses import invalid_fields
from antiphon.gateway.http.json_limits import check_lengths, parse_object, parsed_size
from antiphon.gateway.resources.accounts import current_account

Body = TypeVar("Body", bound=BaseModel)

_LISTS_OF_OBJECTS = {"messages", "phrases"}
_SLOWEST_BYTES_PER_SECOND = 500  # less than speech takes in any codec, as it is being recorded


def limited(request: Request, limits: Limits, setting: str) -> Request:
    """The same request, with a body that fails if it passes the size `setting` or stalls.

    JSON is charged to the request's memory, and any other body to its disk.
    """
    most: int = getattr(limits, setting)
    held = current_account().memory if setting == "json_bytes" else current_account().disk
    received, seconds_left = 0, limits.stall_seconds

    def reserve(size: int) -> None:
        if size > most:
            raise TooLarge(f"the body is larger than {most:,} bytes (limits.{setting})")
        held.resize(max(held.size, size))

    async def receive() -> Message:
        nonlocal received, seconds_left
        began = time.monotonic()
        try:
            async with asyncio.timeout(seconds_left):
                message = await request.receive()
        except TimeoutError:
            raise InvalidRequest(
                f"the upload stalled for {limits.stall_seconds:g} seconds, or came at under "
                f"{_SLOWEST_BYTES_PER_SECOND} bytes a second (limits.stall_seconds)"
            ) from None
        size = len(message.get("body", b""))
        seconds_left += size / _SLOWEST_BYTES_PER_SECOND - (time.monotonic() - began)
        received, seconds_left = received + size, min(seconds_left, limits.stall_seconds)
        reserve(received)
        return message

    if (stated := request.headers.get("content-length", "")).isdecimal():
        reserve(int(stated))
    return Request(request.scope, receive)


async def read_json(request: Request, body: type[Body], limits: Limits) -> Body:
    raw = bytearray()
    async for piece in limited(request, limits, "json_bytes").stream():
        raw += piece
    return await checked(body, await parse_json(raw, limits), limits)


async def parse_json(
    raw: bytes | bytearray, limits: Limits, what: str = "the body"
) -> dict[str, Any]:
    """The current account is charged for it before it is parsed."""
    account = current_account()
    account.memory.add(await account.run(lambda: parsed_size(raw, limits, what), len(raw)))
    return await account.run(lambda: parse_object(raw, limits, what))


async def checked(body: type[Body], content: dict[str, Any], limits: Limits) -> Body:
    def check() -> Body:
        check_lengths(content, limits)
        # pydantic keeps Python's lock until it is done, unless its input runs Python's code.
        names = _LISTS_OF_OBJECTS & body.model_fields.keys()
        long = (name for name in names if type(content.get(name)) is list)
        return validated(body, content | {name: (item for item in content[name]) for name in long})

    return await current_account().run(check)


def json_response(body: BaseModel) -> Response:
    """As FastAPI would write it, but on any thread."""
    return Response(body.model_dump_json(by_alias=True), media_type="application/json")


async def write_json(body: BaseModel) -> Response:
    """Off the event loop, if the current account holds much."""
    return await current_account().run(lambda: json_response(body))


def refuse_form(request: Request) -> None:
    """For a route whose body is a file."""
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        raise InvalidRequest("send the file itself as the body, as `curl -T FILE` does")


def validated(body: type[Body], content: Mapping[str, Any], root: str = "") -> Body:
    try:
        return body.model_validate(content)
    except ValidationError as error:
        raise invalid_fields(error, root) from error


def documented(
    body: type[BaseModel], media_type: str = "application/json", **files: object
) -> dict[str, Any]:
    """The OpenAPI entry for a body that a route reads by itself, with any file fields."""
    schema = body.model_json_schema()
    definitions = schema.pop("$defs", {})

    def inline(node: Any) -> Any:
        if isinstance(node, list):
            return [inline(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return inline(definitions[node["$ref"].rpartition("/")[2]])
        return {key: inline(value) for key, value in node.items()}

    schema["properties"] = files | schema["properties"]
    schema["required"] = [*files, *schema.get("required", [])]
    return {"requestBody": {"required": True, "content": {media_type: {"schema": inline(schema)}}}}


def documented_query(query: type[BaseModel]) -> dict[str, Any]:
    """Likewise for its query's parameters."""
    schemas = query.model_json_schema()["properties"]
    return {"parameters": [{"name": n, "in": "query", "schema": s} for n, s in schemas.items()]}
