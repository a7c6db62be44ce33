"""Retries, time-outs and broken streams, against a small server that misbehaves on cue."""

import asyncio
import base64
import inspect
import io
import json
import os
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from antiphon_client import (
    AccessDenied,
    ApiError,
    AsyncClient,
    AsyncConversation,
    AsyncLive,
    AsyncTalk,
    Busy,
    Client,
    ClientError,
    ConnectionFailed,
    Conversation,
    Live,
    Talk,
    TimedOut,
)
from tests.client.twins import BlockingTwin

LM = {"name": "a", "source": "upload"}
CHUNK = {
    "id": "1",
    "created": 0,
    "model": "m",
    "choices": [{"index": 0, "delta": {"content": "a\u2028"}}],
}
EVENT = f"data: {json.dumps(CHUNK, ensure_ascii=False)}\r\n\r\n".encode()


def error(message):
    return json.dumps({"error": {"message": message, "type": "server_error"}}).encode()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = b""
        if length := self.headers["Content-Length"]:
            body = self.rfile.read(int(length))
        while not length and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:-2]
        self.server.bodies.append(body)
        status, headers, answer = self.server.answers.pop(0)
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(answer)

    do_PUT = do_POST

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answers, server.bodies = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=[Client, BlockingTwin], ids=["blocking", "async"])
def kind(request):
    return request.param


@pytest.fixture
def waits(monkeypatch):
    """The seconds that the client meant to sleep."""
    seconds, sleep = [], asyncio.sleep
    monkeypatch.setattr("antiphon_client._client.time", type("Time", (), {"sleep": seconds.append}))
    monkeypatch.setattr(asyncio, "sleep", lambda s: sleep(s and (seconds.append(s) or 0)))
    return seconds


def test_a_busy_server_is_tried_again_when_it_says_with_the_whole_file(kind, server, waits):
    server.answers = [
        (429, {"Retry-After": "7"}, error("busy")),
        (200, {}, json.dumps(LM).encode()),
    ]
    with kind(server.url) as client:
        assert client.put_lm("a", io.BytesIO(b"text" * 50_000)).name == "a"
    assert server.bodies == [b"text" * 50_000] * 2
    assert 7 <= waits[0] <= 9


@pytest.mark.parametrize(
    ("answer", "raised", "tries"),
    [
        ((503, {}, error("loading")), Busy, 3),
        ((429, {"Retry-After": "3600"}, error("tomorrow")), Busy, 1),
        ((401, {}, error("no key")), AccessDenied, 1),
        ((502, {}, b"<html>Bad gateway</html>"), ApiError, 1),
    ],
)
def test_only_what_may_pass_is_retried(kind, server, waits, answer, raised, tries):
    server.answers = [answer] * 5
    with kind(server.url) as client, pytest.raises(raised) as failure:
        client.chat("Hi")
    assert (failure.value.status, len(server.bodies)) == (answer[0], tries)


@pytest.mark.parametrize("by_path", [False, True])
def test_a_pipe_is_sent_whole_but_only_once(kind, server, waits, by_path):
    server.answers = [(503, {}, error("loading"))] * 3
    reading, writing = os.pipe()
    os.write(writing, b"from a pipe")
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe, kind(server.url) as client, pytest.raises(Busy):
        client.transcribe(f"/dev/fd/{reading}" if by_path else pipe)
    (body,) = server.bodies
    assert b"from a pipe" in body


@pytest.mark.parametrize(
    ("ending", "raised"), [(b"", ConnectionFailed), (b"data: " + error("lost") + b"\n\n", ApiError)]
)
def test_a_stream_that_breaks_off_raises_and_is_not_replayed(kind, server, ending, raised):
    server.answers = [(200, {"Content-Type": "text/event-stream"}, EVENT + ending)] * 2
    with kind(server.url) as client:
        chunks = client.chat_stream("Hi")
        assert next(chunks).text == "a\u2028"
        with pytest.raises(raised):
            next(chunks)
    assert len(server.bodies) == 1


def test_an_answer_from_some_other_server_is_the_clients_own_error(kind, server):
    server.answers = [(200, {}, b"<html>It works!</html>")]
    with kind(server.url) as client, pytest.raises(ApiError, match="not Antiphon's"):
        client.chat("Hi")


def test_a_warning_points_at_the_line_that_made_the_call(server):
    async def ask():
        async with AsyncClient(server.url) as client:
            await client.subtitles(b"audio")

    server.answers = [(200, {"Antiphon-Warnings": '["mind this"]'}, b"")] * 2
    with Client(server.url) as client, pytest.warns(UserWarning, match="mind this") as caught:
        client.subtitles(b"audio")
        asyncio.run(ask())
    assert [each.filename for each in caught if each.category is UserWarning] == [__file__] * 2


def test_one_speaker_in_place_of_a_list_is_not_split_into_letters(server, tmp_path):
    (voice := tmp_path / "ann.wav").write_bytes(b"her voice")
    server.answers = [(200, {}, b"")]
    with Client(server.url) as client:
        client.subtitles(b"audio", known_speaker_names="Ann", known_speaker_references=str(voice))
    (body,) = server.bodies
    assert body.count(b"known_speaker_names") == body.count(b"known_speaker_references") == 1
    assert b"\r\nAnn\r\n" in body and base64.b64encode(b"her voice") in body


@pytest.mark.parametrize("url", ["127.0.0.1:80oo", "127.0.0.1:80000", "tcp://127.0.0.1:8001", ""])
def test_a_mistyped_address_is_named(url):
    with pytest.raises(ClientError, match="not a service's address"):
        Client(url)


def test_a_key_that_was_read_with_its_line_break_works(server):
    server.answers = [(200, {}, json.dumps(LM).encode())]
    assert Client(server.url, admin_key="sesame\r\n").put_lm("a", b"text").name == "a"
    with pytest.raises(ClientError, match="ASCII"):
        Client(server.url, api_key="“sesame”")


def test_a_silent_server_times_out_and_an_absent_one_is_tried_again(kind, waits):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"127.0.0.1:{silent.getsockname()[1]}"
        with kind(url, timeout=0.05) as client, pytest.raises(TimedOut):
            client.status()
    with kind(url) as client, pytest.raises(ConnectionFailed, match="cannot reach"):
        client.status()
    assert len(waits) == 2


@pytest.mark.parametrize(
    "twins",
    [
        (Client, AsyncClient),
        (Live, AsyncLive),
        (Talk, AsyncTalk),
        (Conversation, AsyncConversation),
    ],
)
def test_twins_have_the_same_methods_and_arguments(twins):
    def surface(twin):
        return {
            name: [
                (p.name, p.kind, p.default) for p in inspect.signature(method).parameters.values()
            ]
            for name, method in inspect.getmembers(twin, callable)
            if name == "__init__" or not name.startswith("_")
        }

    assert surface(twins[0]) == surface(twins[1])


@pytest.mark.parametrize(
    ("scheme", "cause"),
    [
        ("socks5", "the proxy in ALL_PROXY cannot be used: .*socksio"),
        ("socks", "the proxy in ALL_PROXY cannot be used: it is no http://"),
        ("http", "through the proxy in ALL_PROXY: "),
    ],
)
def test_a_proxy_that_fails_is_named(kind, monkeypatch, scheme, cause):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setitem(sys.modules, "socksio", None)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        port = deaf.getsockname()[1]
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{port}")
        # The same socket, under a spelling for which the client does not skip proxies.
        with pytest.raises(ClientError, match=cause), kind(f"127.1:{port}", retries=0) as client:
            client.models()
