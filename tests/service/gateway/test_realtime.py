"""The live socket's limits, and its life across workers."""

import asyncio
import base64
import json
import random
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from antiphon.config import Limits
from antiphon.gateway.realtime.backlog import MessageBacklog
from antiphon.gateway.resources.accounts import Account, GatewayResources
from antiphon.speech import messages as m
from tests.service.gateway.media import send_silence
from tests.service.running import wait_for
from tests.service.scripted import ScriptedWorker


async def agrees(job, inputs):
    async for piece in inputs:
        if isinstance(piece, m.ConfigureStream):
            yield m.InputRejected("no", "refused") if piece.options.prompt else m.StreamConfigured()


@contextmanager
def live(gateway, model="ear"):
    with connect(f"{gateway.socket_url}/v1/realtime?model={model}", proxy=None) as socket:
        assert receive(socket)["type"] == "session.created"
        yield socket


def receive(socket):
    return json.loads(socket.recv(30))


def update(socket, **transcription):
    session = {"audio": {"input": {"transcription": transcription}}}
    socket.send(json.dumps({"type": "session.update", "session": session, "event_id": "update"}))
    return receive(socket)


def last_words(socket):
    error = receive(socket)["error"]
    with pytest.raises(ConnectionClosed) as closed:
        socket.recv(30)
    return error["code"], closed.value.rcvd.code


@pytest.fixture
def ear(gateway):
    with ScriptedWorker(gateway, "ear", "speech", agrees) as worker:
        yield worker


def test_streams_beyond_the_limit_get_a_429_and_closing_one_makes_room(gateway, ear):
    with live(gateway), live(gateway), pytest.raises(InvalidStatus) as refusal, live(gateway):
        pass
    assert (refusal.value.response.status_code, refusal.value.response.headers["retry-after"]) == (
        429,
        "1",
    )
    wait_for(lambda: ear.running == 0)
    with live(gateway):
        assert gateway.replicas("ear")[0]["live_streams"] == 1


def test_an_idle_stream_is_closed_with_the_reason(gateway, ear):
    with live(gateway) as socket:
        assert last_words(socket) == ("session_idle", 1008)


def test_a_stream_whose_worker_leaves_ends_with_an_error(gateway, ear):
    with live(gateway) as socket:
        ear.leave()
        assert last_words(socket) == ("worker_lost", 1013)


def test_pings_are_answered_while_the_worker_holds_audio_back_and_none_is_lost(gateway):
    may_listen, heard = threading.Event(), []

    async def slow(job, inputs):
        await anext(inputs)
        yield m.StreamConfigured()
        await asyncio.to_thread(may_listen.wait, 60)
        async for piece in inputs:
            if isinstance(piece, m.ClearAudio):
                yield m.AudioCleared()
            else:
                heard.append(np.frombuffer(piece.samples, np.float32) * 32768)

    pcm = random.Random(0).randbytes(100 * 32_000)
    with (
        ScriptedWorker(gateway, "slow", "speech", slow, sample_rate=24_000),
        live(gateway, "slow") as socket,
    ):
        try:
            for start in range(0, len(pcm), 32_000):
                audio = base64.b64encode(pcm[start : start + 32_000]).decode()
                socket.send(json.dumps({"type": "input_audio_buffer.append", "audio": audio}))
            assert socket.ping().wait(10)
        finally:
            may_listen.set()
        socket.send(json.dumps({"type": "input_audio_buffer.clear"}))
        assert receive(socket)["type"] == "input_audio_buffer.cleared"
    assert np.concatenate(heard).astype("<i2").tobytes() == pcm


def new_backlog(most_bytes, resources=None):
    return MessageBacklog(most_bytes, Account(resources or GatewayResources(Limits()), "caller"))


@pytest.mark.parametrize("full", ["stream", "disk", "budget"])
def test_a_full_backlog_makes_its_sender_wait_and_keeps_the_order(monkeypatch, full):
    if full == "disk":
        monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: open("/dev/full", "r+b", 0))  # noqa: PTH123, SIM115
    resources = GatewayResources(Limits(spool_bytes=3 << 20 if full == "budget" else None))
    messages, sent = [bytes([n]) * (n % 3 << 18) for n in range(40)] + [bytes(5 << 20)], []

    async def main():
        async def send():
            for message in messages:
                await backlog.put(message)
                sent.append(message)

        backlog = new_backlog(2 << 20 if full == "stream" else 1 << 30, resources)
        sending = asyncio.create_task(send())
        await asyncio.sleep(0)
        assert 1 << 19 <= sum(map(len, sent)) <= (1 << 20 if full == "disk" else 4 << 20)
        assert [await backlog.get() for _ in messages] == messages
        await sending
        backlog.close()

    asyncio.run(main())
    assert (resources.memory.used, resources.disk.used) == (0, 0)


def test_a_stream_that_stays_behind_never_waits_and_holds_little_of_the_disk():
    resources = GatewayResources(Limits())

    async def main():
        backlog = new_backlog(8 << 20, resources)
        for number in range(250):
            await asyncio.wait_for(backlog.put(bytes([number]) * (1 << 17)), 5)
            if number >= 16:
                assert await backlog.get() == bytes([number - 16]) * (1 << 17)
            assert resources.disk.used < 5 << 20
        backlog.close()

    asyncio.run(main())


def test_an_error_carries_the_id_of_its_own_event(gateway):
    async def answers_late(job, inputs):
        await anext(inputs)
        yield m.StreamConfigured()
        empty, _, _ = [await anext(inputs) for _ in range(3)]
        yield m.InputRejected("empty", "input_audio_buffer_commit_empty", empty.event_id)
        await asyncio.Future()

    with (
        ScriptedWorker(gateway, "late", "speech", answers_late, sample_rate=24_000),
        live(gateway, "late") as socket,
    ):
        for kind, name in (("commit", "empty"), ("append", "audio"), ("commit", "good")):
            event = {"type": f"input_audio_buffer.{kind}", "event_id": name, "audio": "AAAA"}
            socket.send(json.dumps(event))
        assert receive(socket)["error"]["event_id"] == "empty"


def test_a_stream_that_loses_its_worker_says_what_was_not_transcribed(gateway):
    async def hears_one_utterance(job, inputs):
        await anext(inputs)
        yield m.StreamConfigured()
        await anext(inputs)
        yield m.TurnEvent(0, "committed", 1.0)
        yield m.ItemCompleted(0, (), 1)
        await asyncio.Future()

    with (
        ScriptedWorker(gateway, "brief", "speech", hears_one_utterance) as worker,
        live(gateway, "brief") as socket,
    ):
        send_silence(socket, 60)
        assert socket.ping().wait(10)
        while receive(socket)["type"] != "conversation.item.done":
            pass
        worker.leave()
        assert receive(socket)["error"]["message"].endswith(
            "59.0 seconds of audio were not transcribed: all that came after the first 1.0 seconds"
        )


def test_an_update_applies_whole_or_not_at_all(gateway, ear):
    with live(gateway) as socket:
        update(socket, keywords=["kept"], beam_size=4)
        assert (
            update(socket, keywords=["lost"], prompt="decline this")["error"]["code"] == "refused"
        )
        session = update(socket, beam_size=None)["session"]["audio"]["input"]["transcription"]
        assert (session["keywords"], session["beam_size"], session["prompt"]) == (
            ["kept"],
            None,
            None,
        )


@pytest.mark.parametrize(
    ("model", "detects"), [("whisper-1", True), ("gpt-live-transcribe", False)]
)
def test_a_url_with_a_model_that_clients_commit_for_detects_no_turns(gateway, ear, model, detects):
    with live(gateway, model) as socket:
        settings = update(socket, keywords=["any"])["session"]["audio"]["input"]
        assert (settings["turn_detection"] is not None) == detects


def test_naming_another_model_moves_the_stream_to_its_worker(gateway, ear):
    with ScriptedWorker(gateway, "other", "speech", agrees) as other, live(gateway) as socket:
        assert update(socket, model="nobody")["error"]["code"] == "model_not_found"
        error = update(socket, model="other", prompt="decline this")["error"]
        assert (error["code"], error["event_id"]) == ("refused", "update")
        session = update(socket, beam_size=2)["session"]["audio"]["input"]["transcription"]
        assert (session["model"], session["prompt"], session["beam_size"]) == ("ear", None, 2)
        assert update(socket, model="other")["type"] == "session.updated"
        assert (ear.running, other.running) == (0, 1)
