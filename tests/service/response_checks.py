"""Holds what `/v1/responses` sends to the types of OpenAI's SDK."""

import json

from openai.types.responses import ResponsesServerEvent, ResponseStreamEvent
from pydantic import TypeAdapter

_OVER_HTTP, _OVER_SOCKET = TypeAdapter(ResponseStreamEvent), TypeAdapter(ResponsesServerEvent)
_LAST = ("response.completed", "response.incomplete", "response.failed", "error")


def streamed(server, **body):
    """The events of one response over SSE."""
    reply = server.http.post("/v1/responses", json=body | {"stream": True})
    *blocks, end, _ = reply.raise_for_status().text.split("\n\n")
    events = []
    for name, data in (block.split("\n") for block in blocks):
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {_OVER_HTTP.validate_python(events[-1], strict=True).type}"
    assert end == "data: [DONE]"
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


def create(socket, **body):
    socket.send(json.dumps({"type": "response.create", **body}))


def received(socket):
    """A socket's events, up to the next that ends a response."""
    events = []
    while not events or events[-1]["type"] not in _LAST:
        events.append(json.loads(socket.recv(60)))
        _OVER_SOCKET.validate_python(events[-1], strict=True)
    return events


def kinds(events):
    return [event["type"].removeprefix("response.") for event in events]
