"""Connections that are silent, slow or surplus, and what all requests may hold together."""

import json
import socket
import time
from contextlib import ExitStack, suppress

import httpx
import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from antiphon.chat.messages import Generated
from antiphon.chat.types import ChatDelta
from tests.service.gateway.chat_scripts import DONE, QUESTION, raw_request
from tests.service.running import wait_for
from tests.service.scripted import ScriptedWorker

MIB = 1 << 20
CHAT = "/v1/chat/completions"


def dial(gateway, data=b""):
    url = httpx.URL(gateway.url)
    connection = socket.create_connection((url.host, url.port), timeout=30)
    connection.sendall(data)
    return connection


def is_open(gateway, connection):
    """As the gateway sees it."""
    own = connection.getsockname()
    return any(each.raddr == own for each in psutil.Process(gateway.process.pid).net_connections())


@pytest.fixture
def few_descriptors(gateway):
    """Enough for 64 connections."""
    process = psutil.Process(gateway.process.pid)
    before = process.rlimit(psutil.RLIMIT_NOFILE)
    process.rlimit(psutil.RLIMIT_NOFILE, (256, before[1]))
    yield
    process.rlimit(psutil.RLIMIT_NOFILE, before)


def test_connections_that_never_finish_a_request_are_closed_with_one_line(gateway):
    health = b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n"
    upload = b"POST /v1/subtitles HTTP/1.1\r\nHost: x\r\nContent-Length: 9999\r\n\r\n"
    with ExitStack() as stack:
        silent, half, *trickling = (
            stack.enter_context(dial(gateway, data))
            for data in (b"", b"GET /hea", b"GET /", health, upload)
        )
        kept_alive = stack.enter_context(dial(gateway, health))

        def all_are_closed():
            for connection in trickling:
                with suppress(OSError):
                    connection.send(b"a")
            time.sleep(0.2)
            return not any(is_open(gateway, each) for each in (silent, half, *trickling))

        wait_for(all_are_closed, seconds=20)
        assert is_open(gateway, kept_alive)
    assert gateway.log.count("closing connections that send no request") == 1


def test_more_silent_connections_than_descriptors_lock_nobody_out(gateway, few_descriptors):
    with ExitStack() as stack:
        for _ in range(400):
            stack.enter_context(dial(gateway))
        assert httpx.get(f"{gateway.url}/health", trust_env=False).is_success
        assert psutil.Process(gateway.process.pid).num_fds() < 200
    assert gateway.log.count("closing surplus connections") == 1
    assert "out of system resource" not in gateway.log


def test_one_callers_sockets_leave_connections_for_others(gateway, few_descriptors):
    with ExitStack() as stack:
        with pytest.raises(InvalidStatus) as refusal:
            for _ in range(64):
                stack.enter_context(connect(f"{gateway.socket_url}/v1/chat/ws", proxy=None))
        assert b"limits.connections" in refusal.value.response.body
        assert httpx.get(f"{gateway.url}/health", trust_env=False).is_success


def test_what_is_not_http_is_logged_once(gateway):
    for _ in range(5):
        with dial(gateway, b"\x16\x03\x01 hello\r\n\r\n") as connection:
            assert b" 400 " in connection.recv(100)
    assert gateway.log.count("Invalid HTTP request") == 1


def test_an_early_refusal_reaches_a_client_that_sends_all_before_it_reads(gateway):
    head = f"POST {CHAT} HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length: {20 * MIB}"
    with dial(gateway, f"{head}\r\n\r\n".encode() + bytes(20 * MIB)) as connection:
        assert "limits.json_bytes" in connection.makefile().read()


def test_an_idle_chat_socket_is_closed_with_the_reason(gateway):
    with connect(f"{gateway.socket_url}/v1/chat/ws", proxy=None) as chat:
        assert json.loads(chat.recv(30))["error"]["code"] == "session_idle"
        with pytest.raises(ConnectionClosed) as closed:
            chat.recv(30)
    assert closed.value.rcvd.code == 1008


async def writes_megabytes(job, inputs):
    for _ in range(job.request.generation.max_tokens):
        yield Generated(ChatDelta(content="x" * MIB))
    yield DONE


def test_an_unread_response_counts_against_the_budget_until_its_reader_is_dropped(gateway):
    large = QUESTION | {"max_tokens": 20}
    with (
        ScriptedWorker(gateway, "wordy", "chat", writes_megabytes),
        raw_request(gateway, large) as reader,
    ):
        assert b" 200 " in reader.recv(100)
        refusal = gateway.http.post(CHAT, json=large)
        assert (refusal.status_code, "limits.buffer_bytes" in refusal.text) == (429, True)
        wait_for(lambda: not is_open(gateway, reader), seconds=20)
        assert len(gateway.http.post(CHAT, json=large).content) > 20 * MIB
        assert gateway.http.post(CHAT, json=QUESTION | {"max_tokens": 999}).status_code == 413


def test_uploads_share_the_room_on_disk(gateway):
    head = (
        "POST /v1/audio/transcriptions HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\n"
        f"Content-Type: multipart/form-data; boundary=b\r\nContent-Length: {8 * MIB}\r\n\r\n"
    ).encode()

    def statuses():
        with ExitStack() as stack:
            return [stack.enter_context(dial(gateway, head)).recv(12)[-3:] for _ in range(3)]

    assert statuses() == [b"100", b"100", b"429"]
    wait_for(lambda: statuses() == [b"100", b"100", b"429"], what="the room to be given back")


@pytest.mark.parametrize("route", ["v1/lms/?a=%20b", "docs/", "v1/lms/en-us/"])
def test_a_final_slash_is_redirected_under_a_proxys_prefix(gateway, route):
    response, sent = gateway.http.get(f"/{route}"), f"https://proxy.example/antiphon/{route}"
    assert response.status_code == 307
    assert httpx.URL(sent).join(response.headers["location"]) == "".join(sent.rsplit("/", 1))
