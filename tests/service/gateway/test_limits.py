"""The default limits, each refused by a gateway that has little memory to spare."""

import io
import itertools
import json
import socket
import zlib

import httpx
import numpy as np
import psutil
import pytest
import soundfile
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.service.gateway.chat_scripts import never_answers, says
from tests.service.gateway.media import sndfile, tone
from tests.service.scripted import ScriptedWorker, start_gateway

MIB = 1 << 20
CHAT, SPEECH = "/v1/chat/completions", "/v1/audio/transcriptions"


async def listens(job, inputs):
    async for _ in inputs:
        raise AssertionError("audio beyond a limit reached the worker")
    yield


@pytest.fixture(scope="module")
def capped():
    """It may take 400 MiB more than it has at rest. Its children inherit the cap."""
    with (
        start_gateway('[limits]\nlm_bytes = "768MiB"') as server,
        ScriptedWorker(server, "ear", "speech", listens),
        ScriptedWorker(server, "mouth", "chat", says("Hi")),
    ):
        process = psutil.Process(server.process.pid)
        cap = process.memory_info().data + 400 * MIB
        process.rlimit(psutil.RLIMIT_DATA, (cap, cap))
        yield server
        assert "MemoryError" not in server.log


def refusal(response):
    assert response.status_code in (400, 413)
    return response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("start", "setting"),
    [
        (f"POST {SPEECH}", "audio_bytes"),
        (f"POST {CHAT}", "json_bytes"),
        ("PUT /v1/lms/a", "lm_bytes"),
    ],
)
def test_a_stated_size_is_refused_before_the_body_is_sent(capped, start, setting):
    url = httpx.URL(capped.url)
    form = "multipart/form-data; boundary=b" if SPEECH in start else "application/json"
    head = f"{start} HTTP/1.1\r\nHost: x\r\nContent-Type: {form}\r\nConnection: close\r\n"
    with socket.create_connection((url.host, url.port)) as connection:
        connection.sendall(f"{head}Content-Length: {5 << 30}\r\n\r\n".encode())
        answer = connection.makefile().read()
    assert " 413 " in answer
    assert f"limits.{setting}" in answer


def test_a_body_of_no_stated_size_is_refused_while_it_streams_in(capped):
    pieces = itertools.repeat(b" " * MIB, 64)
    assert "limits.json_bytes" in refusal(capped.http.post(CHAT, content=pieces))


@pytest.mark.parametrize(
    ("field", "setting"),
    [
        (b"[" * 100_000 + b"]" * 100_000, "json_depth"),
        (b"[" + b"[]," * 10**7 + b"0]", "json_values"),
    ],
    ids=["deep", "wide"],
)
def test_json_that_would_swell_in_memory_is_refused(capped, field, setting):
    assert f"limits.{setting}" in refusal(capped.http.post(CHAT, content=b'{"a":%b}' % field))


def test_many_bad_items_are_refused_at_the_first(capped):
    body = json.dumps({"messages": [1] * 10_000})
    assert refusal(capped.http.post(CHAT, content=body)).startswith("messages[0]")


HI, WORD = {"role": "user", "content": "Hi"}, {"word": "a", "start": 0, "end": 1}


@pytest.mark.parametrize(
    ("route", "body", "words"),
    [
        (CHAT, {"messages": [HI] * 500_000}, "(limits.json_objects)"),
        ("/v1/subtitles", {"phrases": [[WORD] * 100] * 3000}, "(limits.json_objects)"),
        ("/v1/subtitles", {"phrases": [[WORD | {"word": "a " * 501}]]}, "1,000 characters"),
        (CHAT, {"messages": [HI] * 10_001}, "10,000 allowed (limits.messages)"),
        (CHAT, {"messages": [HI | {"content": [0] * 50_001}]}, "messages[0].content: 50,001 items"),
        (CHAT, {"logit_bias": dict.fromkeys(range(50_001), 1)}, "(limits.list_items)"),
        (CHAT, {"transcription": {"keywords": ["a"] * 50_001}}, "(limits.keywords)"),
        ("/v1/completions", {"prompt": ["a"] * 50_001}, "(limits.list_items)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_long_lists_are_refused_by_their_limit(capped, route, body, words):
    assert words in refusal(capped.http.post(route, json=body))


def test_a_long_list_on_a_socket_is_refused_under_its_own_id(capped):
    with connect(f"{capped.socket_url}/v1/chat/ws", proxy=None) as chat:
        chat.send(json.dumps({"type": "request", "id": "a", "body": {"messages": [HI] * 10_001}}))
        answer = json.loads(chat.recv(30))
    assert (answer["id"], answer["error"]["param"]) == ("a", "messages")


@pytest.mark.parametrize(
    ("route", "body"),
    [
        (CHAT, {"messages": [HI] * 10_000}),
        (CHAT, {"messages": [HI | {"content": '[{"a",\\' * 700_000}]}),
        ("/v1/completions", {"prompt": [7] * 200_000}),
    ],
    ids=["messages", "marks in a text", "token ids"],
)
def test_large_requests_that_people_send_are_answered(capped, route, body):
    assert capped.http.post(route, json=body).status_code == 200


@pytest.mark.parametrize(
    ("fields", "setting"),
    [
        ({"keywords[]": [f"k{n}" for n in range(20_001)]}, "keywords"),
        ({"keywords[]": "k" * 201}, "keyword_length"),
        ({"keywords[]": ["k" * MIB] * 40}, "json_bytes"),
        ({"beam_size": "129"}, "beam_size"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_form_fields_beyond_their_limits_are_refused(capped, fields, setting):
    response = capped.http.post(SPEECH, files={"file": sndfile(tone(1))}, data=fields)
    assert f"limits.{setting}" in refusal(response)


def test_hours_of_silence_under_a_false_header_are_refused_undecoded(capped):
    flac = io.BytesIO()
    with soundfile.SoundFile(flac, "w", 1000, 1, format="FLAC") as file:
        for _ in range(7):
            file.write(np.zeros(3_600_000, np.int16))
    bomb = bytearray(flac.getvalue())
    bomb[22:26] = (1000).to_bytes(4)  # the count of samples: one second
    assert len(bomb) < MIB
    response = capped.http.post(SPEECH, files={"file": bytes(bomb)})
    assert "limits.audio_seconds" in refusal(response)


def test_a_compressed_lm_that_unpacks_beyond_memory_is_refused(capped):
    packer = zlib.compressobj(wbits=31)
    member = packer.compress(b"word " * (2 * MIB)) + packer.flush()
    assert "limits.lm_bytes" in refusal(capped.http.put("/v1/lms/bomb", content=member * 500))


@pytest.mark.parametrize("route", ["/v1/chat/ws", "/v1/realtime"])
@pytest.mark.parametrize("pieces", [1, 40])
def test_a_socket_message_beyond_the_limit_closes_the_socket_with_1009(gateway, route, pieces):
    with (
        ScriptedWorker(gateway, "deaf", "speech", never_answers),
        connect(f"{gateway.socket_url}{route}", proxy=None) as connection,
    ):
        with pytest.raises(ConnectionClosed) as closed:
            connection.send(["x" * (20 * MIB // pieces)] * pieces)
            connection.recv(30)
        assert closed.value.rcvd.code == 1009
