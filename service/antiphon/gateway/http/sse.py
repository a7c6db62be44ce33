"""Server-sent events."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple

from pydantic import BaseModel
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from antiphon.gateway.http.error_responses import describe
from antiphon_client.types.service import ErrorBody

_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # or nginx would hold events back
]
# Legal inside JSON strings, but some clients split lines at them.
_LINE_BREAKS = {chr(code): f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


class NamedEvent(NamedTuple):
    name: str
    data: str  # JSON


class EventStream(Response):
    """The headers wait for the first event, so an early failure still gets its own status.

    A later one is sent as an event: OpenAI's SDK takes a stream that just ends for a success.
    """

    def __init__(
        self, events: AsyncGenerator[BaseModel | NamedEvent, None], *, omit_none: bool = False
    ) -> None:
        super().__init__()
        self._events = events
        self._omit_none = omit_none

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(data: str, more: bool = True, heading: str = "") -> None:
            for line_break, escaped in _LINE_BREAKS.items():
                data = data.replace(line_break, escaped)
            body = f"{heading}data: {data}\n\n".encode()
            await send({"type": "http.response.body", "body": body, "more_body": more})

        async with aclosing(self._events) as events:
            event: BaseModel | NamedEvent | None = await anext(events)
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            while event is not None:
                if isinstance(event, NamedEvent):
                    await write(event.data, heading=f"event: {event.name}\n")
                else:
                    await write(event.model_dump_json(exclude_none=self._omit_none))
                try:
                    event = await anext(events, None)
                except Exception as error:
                    status, detail = describe(error)
                    await write(
                        json.dumps(ErrorBody(error=detail).model_dump() | {"status": status})
                    )
                    break
            await write("[DONE]", more=False)
