"""Scripts for a chat worker, and a client that never reads."""

import asyncio
import json
import socket
from contextlib import contextmanager

import httpx

from antiphon.chat import messages as m
from antiphon.chat.types import ChatDelta, Usage

QUESTION = {"messages": [{"role": "user", "content": "Hi"}]}
DONE = m.Generated(ChatDelta(finish_reason="stop", usage=Usage(1, 1)))


def says(text):
    async def script(job, inputs):
        yield m.Generated(ChatDelta(content=text))
        yield DONE

    return script


async def stalls_after_a_word(job, inputs):
    yield m.Generated(ChatDelta(content="Well"))
    await asyncio.Future()


async def never_answers(job, inputs):
    await asyncio.Future()
    yield


@contextmanager
def raw_request(gateway, body, stated_length=None):
    """A request whose answer nobody reads."""
    url, payload = httpx.URL(gateway.url), json.dumps(body).encode()
    head = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n"
    with socket.create_connection((url.host, url.port)) as connection:
        connection.sendall(head.format(stated_length or len(payload)).encode() + payload)
        yield connection
