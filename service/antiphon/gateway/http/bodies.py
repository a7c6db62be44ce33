"""Reads request bodies within the limits."""

import asyncio
from collections.abc import Mapping
from typing import Any, TypeVar

import pydantic_core
from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.types import Message

from antiphon.config import Limits
from antiphon.errors import InvalidRequest, TooLarge
from antiphon.gateway.http.error_responses import invalid_fields

Body = TypeVar("Body", bound=BaseModel)


def limited(request: Request, limits: Limits, setting: str) -> Request:
    """The same request, with a body that fails if it passes the size `setting` or stalls."""
    most: int = getattr(limits, setting)
    too_large = TooLarge(f"the body is larger than {most:,} bytes (limits.{setting})")
    stated = request.headers.get("content-length", "")
    if stated.isdecimal() and int(stated) > most:
        raise too_large
    received = 0

    async def receive() -> Message:
        nonlocal received
        try:
            async with asyncio.timeout(limits.stall_seconds):
                message = await request.receive()
        except TimeoutError:
            raise InvalidRequest(
                f"the upload stalled for {limits.stall_seconds:g} seconds (limits.stall_seconds)"
            ) from None
        received += len(message.get("body", b""))
        if received > most:
            raise too_large
        return message

    return Request(request.scope, receive)


async def read_json(request: Request, body: type[Body], limits: Limits) -> Body:
    raw = await limited(request, limits, "json_bytes").body()
    return validated(body, parse_json(raw, limits))


def parse_json(raw: str | bytes, limits: Limits, what: str = "the body") -> dict[str, Any]:
    too_deep = InvalidRequest(
        f"{what} is nested more than {limits.json_depth} levels deep (limits.json_depth)"
    )
    encoded = raw.encode() if isinstance(raw, str) else raw
    # Parsed, a value takes up to 30 times its bytes. This also counts such marks inside strings.
    if sum(map(encoded.count, (b",", b"[", b"{"))) > limits.json_values:
        raise TooLarge(f"{what} holds more than {limits.json_values:,} values (limits.json_values)")
    try:
        content = pydantic_core.from_json(
            encoded.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False
        )
    except ValueError as error:
        if "recursion limit" in str(error):
            raise too_deep from error
        raise InvalidRequest(f"{what} is not valid JSON: {error}") from error
    if not isinstance(content, dict):
        raise InvalidRequest(f"{what} must be a JSON object")
    level: list[Any] = [content]
    for _ in range(limits.json_depth):
        children = (item for box in level for item in (box.values() if type(box) is dict else box))
        if not (level := [item for item in children if type(item) in (dict, list)]):
            return content
    raise too_deep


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
