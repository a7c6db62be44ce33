"""Workers and gateways that come and go, with scripted workers."""

import asyncio
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pytest

from antiphon.errors import StartupError
from antiphon.speech import messages as m
from antiphon.speech.types import Segment, Word
from antiphon.system.callers import caller_id
from antiphon.worker import gateways as worker_gateways
from antiphon.worker.addresses import GatewayAddresses
from antiphon_client import Client
from antiphon_client.types import live
from tests.service.gateway.chat_scripts import QUESTION, says
from tests.service.running import Server, wait_for
from tests.service.scripted import SECRET, ScriptedWorker, start_gateway


def ask(gateway, model="default"):
    return gateway.http.post("/v1/chat/completions", json=QUESTION | {"model": model})


@pytest.fixture(scope="module")
def second():
    with start_gateway() as server:
        yield server


def test_a_worker_serves_a_list_of_gateways_as_different_callers(gateway, second):
    callers = set()

    async def notes(job, inputs):
        callers.add(caller_id.get())
        async for event in says("Hi")(job, inputs):
            yield event

    both = {"gateway": f"{gateway.worker_address},{second.worker_address},tcp://127.0.0.1:1"}
    with ScriptedWorker(gateway, "shared", "chat", notes, settings=both) as worker:
        wait_for(lambda: second.replicas("shared"))
        assert [ask(each, "shared").status_code for each in (gateway, second)] == [200, 200]
        assert len(callers) == 2
        worker.drain()
        assert worker.outcome.result(10) is None
    assert not second.replicas("shared")


def test_a_name_is_resolved_again_and_one_refusal_is_borne(second, monkeypatch):
    port = int(second.worker_address.rpartition(":")[2])
    hosts, resolve = ["127.0.0.2"], socket.getaddrinfo

    def getaddrinfo(host, *arguments, **options):
        names = hosts if host == "gateways.test" else [host]
        return [found for name in names for found in resolve(name, *arguments, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setattr(worker_gateways, "_RESOLVE_SECONDS", 0.05)
    listen, env = ("--listen", f"127.0.0.3:{port}"), {"ANTIPHON_WORKERS_SECRET": "another"}
    with Server("", *listen, command="gateway", env=env) as stranger:
        name = {"gateway": f"tcp://gateways.test:{port}"}
        worker = ScriptedWorker(second, "named", "chat", says("Hi"), settings=name)
        wait_for(lambda: hasattr(worker, "_link") and worker._link._serving)
        hosts[:] = ["127.0.0.1", "127.0.0.3"]
        with worker:
            stranger.wait_for_line("refused a worker", 30)
            hosts[:] = ["127.0.0.3"]  # as when a pod is stopping, and still has work
            threading.Event().wait(0.7)  # for several rounds of resolving, and a check
            assert ask(second, "named").status_code == 200


@pytest.mark.parametrize("address", ["tcp://host", "http://host:1", "tcp://a:1,", "tcp://a..b:1"])
def test_what_is_no_address_is_named(address):
    with pytest.raises(StartupError, match="is not a gateway's worker address"):
        GatewayAddresses(address)


def relay(listener, port, seen):
    def pump(source, target):
        while data := source.recv(65_536):
            seen.append(data)
            target.sendall(data)

    with listener.accept()[0] as near, socket.create_connection(("127.0.0.1", port)) as far:
        threading.Thread(target=pump, args=(far, near), daemon=True).start()
        pump(near, far)


def test_an_encrypted_link_shows_nothing_and_admits_no_stranger_and_a_gateway_serves_on_unready():
    seen = []
    with ExitStack() as stack:
        config = "unready_seconds = 60\n[workers]\nencrypt = true"
        gateway = stack.enter_context(start_gateway(config))
        tap = stack.enter_context(closing(socket.create_server(("127.0.0.1", 0))))
        port = int(gateway.worker_address.rpartition(":")[2])
        threading.Thread(target=relay, args=(tap, port, seen), daemon=True).start()
        for settings in ({}, {"encrypt": True, "secret": "a guess"}):
            stranger = ScriptedWorker(gateway, "stranger", "chat", says("No"), settings=settings)
            stack.callback(stranger.leave)
        tapped = {"gateway": f"tcp://127.0.0.1:{tap.getsockname()[1]}", "encrypt": True}
        with ScriptedWorker(gateway, "own", "chat", says("A private matter"), settings=tapped):
            gateway.process.send_signal(signal.SIGTERM)
            wait_for(lambda: gateway.http.get("/ready").status_code == 503)
            answer = ask(gateway)
            assert "A private matter" in answer.text and answer.headers["connection"] == "close"
            assert not gateway.replicas("stranger")
    traffic = b"".join(seen)
    assert b"CURVE" in traffic and b"private" not in traffic and SECRET.encode() not in traffic


def test_a_stopping_worker_finishes_its_answer_while_another_takes_the_next(gateway):
    may_end = threading.Event()

    async def slow(job, inputs):
        await asyncio.to_thread(may_end.wait)
        async for event in says("Old")(job, inputs):
            yield event

    with ScriptedWorker(gateway, "bot", "chat", slow) as old, ThreadPoolExecutor() as pool:
        first = pool.submit(ask, gateway, "bot")
        wait_for(lambda: old.running)
        with ScriptedWorker(gateway, "bot", "chat", says("New")):
            old.drain()
            wait_for(lambda: not old.joined)
            assert "New" in ask(gateway, "bot").text
            may_end.set()
            assert "Old" in first.result().text


def hears_as(name):
    """Loud audio is speech, and the first quiet piece after it ends the utterance."""

    async def script(job, inputs):
        item = seconds = 0
        began = None
        async for piece in inputs:
            if isinstance(piece, m.ConfigureStream):
                yield m.StreamConfigured()
                continue
            samples = np.frombuffer(piece.samples, np.float32)
            seconds += len(samples) / 16_000
            if samples[-1] and began is None:
                began = seconds - int(np.count_nonzero(samples)) / 16_000
                yield m.TurnEvent(item, "speech_started", began)
            elif not samples[-1] and began is not None:
                yield m.TurnEvent(item, "committed", seconds)
                yield m.ItemCompleted(item, (Segment((Word(name, began, seconds, 1),)),), 1)
                item, began = item + 1, None

    return script


def test_a_live_stream_leaves_a_stopping_worker_between_utterances(gateway):
    loud, quiet = b"\1\1" * 8000, bytes(16_000)
    with (
        ScriptedWorker(gateway, "ear", "speech", hears_as("old")) as old,
        Client(gateway.url, timeout=30) as client,
        client.live(model="ear", sample_rate=16_000) as stream,
    ):
        events = (each for each in stream if isinstance(each, live.SpeechStarted | live.Completed))
        stream.send(loud)
        next(events)
        with ScriptedWorker(gateway, "ear", "speech", hears_as("new")):
            old.drain()
            wait_for(lambda: not old.joined)
            stream.send(loud)
            stream.send(quiet)
            first = next(events).words
            assert old.outcome.result(10) is None
            for piece in (quiet, loud, quiet):
                stream.send(piece)
            second = [next(events), next(events)][1].words
    assert [(word.word, word.start, word.end) for word in first + second] == [
        ("old", 0, 1.5),
        ("new", 2, 3),
    ]
