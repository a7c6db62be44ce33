"""Keys as callers: their identity, their share of the queue, and their usage."""

import asyncio
import json
from contextlib import ExitStack

import pytest
import zmq.asyncio

from antiphon.chat.messages import Generated
from antiphon.chat.types import ChatDelta
from antiphon.config import Limits, Settings, load_settings
from antiphon.errors import Overloaded, StartupError
from antiphon.gateway.identity import KeyRing, caller_at
from antiphon.gateway.workers.load import Load, check_live_streams, check_queue
from antiphon.link.flow_control import open_socket
from antiphon.speech import messages as speech
from antiphon.system.callers import caller_id
from tests.service.gateway.chat_scripts import DONE, QUESTION, stalls_after_a_word
from tests.service.gateway.media import sndfile, tone
from tests.service.running import wait_for
from tests.service.scripted import ScriptedWorker, start_gateway

CONFIG = """
api_key = "secret-of-probe"

[api_keys]
ann = "secret-of-ann"
ben = "secret-of-ben"

[limits]
queued_requests = 8
"""
CHAT = "/v1/chat/completions"
ANN, BEN = ({"Authorization": f"Bearer secret-of-{name}"} for name in ("ann", "ben"))


@pytest.fixture(scope="module")
def keyed():
    with start_gateway(CONFIG) as server:
        server.http.headers["Authorization"] = "Bearer secret-of-probe"
        yield server
        assert "secret-of" not in server.log + server.http.get("/metrics").text


def shows(server, line):
    return wait_for(lambda: f"antiphon_{line}\n" in server.http.get("/metrics").text, 10, line)


def stream(server, model, n, key):
    body = QUESTION | {"model": model, "n": n, "stream": True}
    return server.http.stream("POST", CHAT, json=body, headers=key)


def test_the_queue_counts_sequences_and_one_key_cannot_fill_it_for_others(keyed):
    callers = []

    async def script(job, inputs):
        callers.append(caller_id.get())
        async for event in stalls_after_a_word(job, inputs):
            yield event

    with ScriptedWorker(keyed, "full", "chat", script), ExitStack() as requests:
        asked = [(5, ANN), (4, ANN), (3, ANN), (1, ANN), (2, BEN), (3, BEN)]
        responses = [requests.enter_context(stream(keyed, "full", *each)) for each in asked]
        assert [each.status_code for each in responses] == [200, 429, 200, 429, 200, 429]
        shows(keyed, 'queue_depth{model="full"} 10.0')
    assert callers[0] == callers[1] != callers[2] and "secret" not in "".join(callers)
    shows(keyed, 'key_tokens_total{key="ann",kind="completion"} 2.0')  # of answers cut off


def test_a_replica_is_chosen_by_sequences_and_not_by_requests(keyed):
    with (
        ScriptedWorker(keyed, "pair", "chat", stalls_after_a_word) as first,
        ScriptedWorker(keyed, "pair", "chat", stalls_after_a_word) as second,
        ExitStack() as requests,
    ):
        for n in (5, 1, 1, 1):
            requests.enter_context(stream(keyed, "pair", n, BEN))
        assert sorted([first.running, second.running]) == [1, 3]


def test_usage_is_counted_under_the_label_of_its_key(keyed):
    async def hears(job, inputs):
        async for _ in inputs:
            pass
        yield speech.FileSummary()

    with ScriptedWorker(keyed, "ear", "speech", hears):
        files = {"file": sndfile(tone(3))}
        assert keyed.http.post("/v1/audio/transcriptions", files=files, headers=ANN).is_success
    shows(keyed, 'key_audio_seconds_total{key="ann"} 3.0')
    assert 'antiphon_key_requests_total{key="ann"}' in keyed.http.get("/metrics").text


def test_a_message_that_either_end_cannot_decode_fails_its_request_alone(keyed):
    async def script(job, inputs):
        yield Generated(ChatDelta(content=7 if job.request.generation.seed else "Hi"))
        yield DONE

    def ask(**fields):
        return keyed.http.post(CHAT, json=QUESTION | {"model": "odd"} | fields)

    with ScriptedWorker(keyed, "odd", "chat", script) as worker:
        assert "the gateway cannot read" in ask(seed=1).json()["error"]["message"]
        receive = next(iter(worker._link._serving))._socket.recv

        async def spoiled():
            return (await receive()).replace(b"\xa4user", b"\xa4resu")

        next(iter(worker._link._serving))._socket.recv = spoiled
        ask()  # the worker was already waiting for this one, or for a heartbeat
        assert "the worker cannot read" in ask().json()["error"]["message"]
        next(iter(worker._link._serving))._socket.recv = receive
        assert ask(messages=[{"role": "system", "content": "Hi"}]).is_success


def test_a_worker_takes_any_message_that_the_gateways_limits_allow():
    async def received(size):
        with (
            zmq.asyncio.Context() as context,
            open_socket(context, zmq.ROUTER, "") as gateway,
            open_socket(context, zmq.DEALER, "") as worker,
        ):
            worker.connect(f"tcp://127.0.0.1:{gateway.bind_to_random_port('tcp://127.0.0.1')}")
            await worker.send(b"hello")
            identity, _ = await gateway.recv_multipart()
            await gateway.send_multipart([identity, bytes(size)], copy=False)
            return len(await asyncio.wait_for(worker.recv(copy=False), 60))

    assert asyncio.run(received(257 << 20)) == 257 << 20


def test_a_prompt_that_waits_for_a_slot_holds_up_no_other_of_its_request(keyed):
    async def script(job, inputs):
        if job.request.prompt == "waits":
            await asyncio.Future()
        yield Generated(ChatDelta(content="runs"))
        yield DONE

    body = {"model": "many", "prompt": ["waits", "runs"], "stream": True}
    with (
        ScriptedWorker(keyed, "many", "chat", script),
        keyed.http.stream("POST", "/v1/completions", json=body) as response,
    ):
        (choice,) = json.loads(next(response.iter_lines()).removeprefix("data:"))["choices"]
    assert (choice["index"], choice["text"]) == (1, "runs")


@pytest.mark.parametrize(
    ("load", "setting"),
    [({"audio_seconds": 3000}, "queued_audio_seconds"), ({"bytes": 3000}, "queued_bytes")],
)
def test_the_queue_is_bounded_in_seconds_of_audio_and_in_bytes(load, setting):
    limits, queued = Limits(**{setting: 7000}), [Load(caller="a", **load) for _ in range(2)]
    with pytest.raises(Overloaded, match=setting):
        check_queue(queued, Load(caller="a", **load), limits, "model")
    check_queue(queued, Load(caller="b", **load), limits, "model")


def test_one_caller_cannot_take_every_live_stream():
    limits = Limits(live_streams=2)
    check_live_streams([Load(is_live=True, caller="other")] * 2, limits)
    with pytest.raises(Overloaded, match="live_streams"):
        check_live_streams([Load(is_live=True)] * 2, limits)


def test_a_key_keeps_its_identity_when_it_moves_but_not_in_another_data_folder(tmp_path):
    def find(folder="data", **keys):
        return KeyRing(Settings(data_dir=tmp_path / folder, **keys)).find("mine")

    first, labelled = find(api_key="mine,other"), find(api_keys={"me": "mine"})
    assert first == find(api_key="new,other,mine") and first.label.startswith("key-")
    assert (labelled.id, labelled.label) == (first.id, "me")
    assert find("elsewhere", api_key="mine").id != first.id
    assert find(api_key="other") is None


def test_with_no_keys_an_address_or_an_ipv6_network_is_one_caller():
    hosts = ["192.0.2.1", "::ffff:192.0.2.1", "192.0.2.2", "2001:db8::1", "2001:db8::2"]
    ids = [caller_at(host).id for host in [*hosts, "2001:db8:1::1"]]
    assert [ids.index(each) for each in ids] == [0, 0, 2, 3, 3, 5]


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ('ann = "hush"\nben = "hush"', "the same secret"),
        ('ann = " "', "not empty"),
        ('hush = "hush"', "a label that is not a key"),
        ('ann = "hush"\nlog_level = "debug"', "put it above"),
    ],
)
def test_a_mistake_in_the_table_of_keys_is_named_without_its_secret(tmp_path, entries, cause):
    (file := tmp_path / "antiphon.toml").write_text(f"[api_keys]\n{entries}")
    with pytest.raises(StartupError, match=cause) as caught:
        load_settings(file)
    assert "hush" not in str(caught.value)
