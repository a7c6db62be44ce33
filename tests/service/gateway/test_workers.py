"""Workers joining, leaving and failing, and the flow of requests between them and the gateway."""

import signal
import threading
from contextlib import ExitStack

import msgspec
import pytest
import zmq

from antiphon.chat.messages import Generated
from antiphon.chat.types import ChatDelta
from antiphon.errors import InvalidRequest
from antiphon.link import messages as m
from antiphon_client import ApiError, Client
from tests.service.gateway.chat_scripts import (
    DONE,
    QUESTION,
    never_answers,
    raw_request,
    says,
    stalls_after_a_word,
)
from tests.service.running import wait_for
from tests.service.scripted import ScriptedWorker, start_gateway


def test_the_gateway_is_ready_only_while_it_has_a_worker(gateway):
    assert gateway.http.get("/health").status_code == 200
    assert gateway.http.get("/ready").status_code == 503
    with ScriptedWorker(gateway, "org/brief", "chat", says("Hello"), aliases=("short",)):
        assert gateway.http.get("/ready").status_code == 200
        assert gateway.http.get("/v1/models/org/brief").json()["kind"] == "chat"
        assert Client(gateway.url).chat("Hi", model="short").text == "Hello"
    response = gateway.http.post("/v1/chat/completions", json=QUESTION | {"model": "org/brief"})
    assert (response.status_code, response.headers["retry-after"]) == (503, "2")
    assert gateway.http.get("/v1/models").json()["data"] == []


def test_a_worker_with_the_wrong_secret_is_refused_and_told_why(gateway):
    worker = ScriptedWorker(gateway, "stranger", "chat", says("Hello"), secret="a guess")
    assert "secret" in str(worker.outcome.result(30))
    assert not worker.joined


def test_a_different_model_cannot_join_under_a_name_in_use(gateway):
    with ScriptedWorker(gateway, "twin", "chat", says("a"), context_length=10):
        other = ScriptedWorker(gateway, "twin", "chat", says("b"), context_length=20)
        assert "context_length" in str(other.outcome.result(30))


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (msgspec.msgpack.encode({"type": "Hello", "version": 99}), "protocol 99"),
        (b"\xc1 not a message", "cannot read"),
    ],
)
def test_an_unreadable_greeting_is_refused_with_the_cause(gateway, frame, cause):
    with zmq.Context() as context, context.socket(zmq.DEALER) as dealer:
        dealer.rcvtimeo = 30_000
        dealer.connect(gateway.worker_address)
        dealer.send(frame)
        assert cause in msgspec.msgpack.decode(dealer.recv(), type=m.WorkerRefused).reason


def test_work_goes_to_the_least_loaded_replica_and_overload_is_a_429(gateway):
    with (
        ScriptedWorker(gateway, "busy", "chat", never_answers) as first,
        ScriptedWorker(gateway, "busy", "chat", never_answers) as second,
        ExitStack() as requests,
    ):
        for _ in range(4):
            requests.enter_context(raw_request(gateway, QUESTION))
        wait_for(lambda: (first.running, second.running) == (2, 2))
        response = gateway.http.post("/v1/chat/completions", json=QUESTION)
        assert (response.status_code, response.headers["retry-after"]) == (429, "1")
        assert "limits.queued_requests" in response.json()["error"]["message"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("script", [never_answers, stalls_after_a_word])
def test_a_client_that_leaves_frees_its_slot(gateway, script, stream):
    with ScriptedWorker(gateway, "patient", "chat", script) as worker:
        with raw_request(gateway, QUESTION | {"stream": stream}):
            wait_for(lambda: worker.running == 1)
        wait_for(lambda: worker.running == 0, seconds=10)
        assert gateway.replicas("patient")[0]["requests"] == 0


def test_a_reader_that_stalls_holds_back_only_itself_and_is_then_dropped(gateway):
    produced = 0

    async def flood_or_greet(job, inputs):
        nonlocal produced
        while job.request.generation.ignore_eos:
            produced += 1
            yield Generated(ChatDelta(content="x" * 100_000))
        yield DONE

    flood = QUESTION | {"stream": True, "ignore_eos": True}
    with (
        ScriptedWorker(gateway, "flood", "chat", flood_or_greet) as worker,
        raw_request(gateway, flood),
    ):
        wait_for(lambda: produced > m.WINDOW)
        assert gateway.http.post("/v1/chat/completions", json=QUESTION).status_code == 200
        wait_for(lambda: worker.running == 0)
    assert produced < 500  # a window, and what the sockets' buffers take


def test_an_upload_that_stalls_is_refused(gateway):
    with raw_request(gateway, QUESTION, stated_length=1000) as connection:
        answer = connection.makefile("rb")
        assert b" 400 " in answer.readline()
        assert b"content-type: application/json\r\n" in list(iter(answer.readline, b"\r\n"))
        assert b"limits.stall_seconds" in answer.read1()


def test_a_stream_whose_worker_leaves_ends_with_an_error_event(gateway):
    with ScriptedWorker(gateway, "leaver", "chat", stalls_after_a_word) as worker:
        chunks = Client(gateway.url).chat_stream("Hi")
        next(chunks)
        worker.leave()
        with pytest.raises(ApiError, match="'leaver' was lost") as failure:
            list(chunks)
    assert failure.value.code == "worker_lost"


def test_a_hung_worker_loses_its_requests_and_joins_again_when_it_wakes(gateway):
    thaw = threading.Event()
    with ScriptedWorker(gateway, "sleeper", "chat", stalls_after_a_word) as worker:
        chunks = Client(gateway.url).chat_stream("Hi")
        next(chunks)
        worker.freeze(thaw)
        with pytest.raises(ApiError, match="silent for 3 seconds"):
            list(chunks)
        thaw.set()
        wait_for(lambda: worker.joined and worker.running == 0)


def test_a_worker_that_gives_up_on_a_silent_gateway_leaves_no_request_hanging(gateway, monkeypatch):
    monkeypatch.setattr("antiphon.worker.gateway_connection._GATEWAY_SILENT_BEATS", 3)
    with ScriptedWorker(gateway, "waiter", "chat", stalls_after_a_word) as worker:
        chunks = Client(gateway.url, timeout=10).chat_stream("Hi")
        next(chunks)
        gateway.process.send_signal(signal.SIGSTOP)
        try:
            wait_for(lambda: worker.running == 0, seconds=10)
        finally:
            gateway.process.send_signal(signal.SIGCONT)
        with pytest.raises(ApiError, match="the gateway did not answer"):
            list(chunks)
        wait_for(lambda: worker.joined)


def test_a_failing_request_harms_no_other(gateway):
    async def moody(job, inputs):
        mood = job.request.messages[0].content
        if mood == "refuse":
            raise InvalidRequest("not this one", param="messages", code="mood")
        if mood == "crash":
            raise ZeroDivisionError("a private detail")
        yield DONE

    client = Client(gateway.url)
    with ScriptedWorker(gateway, "moody", "chat", moody):
        with pytest.raises(ApiError, match="not this one") as refusal:
            next(client.chat_stream("refuse"))
        assert (refusal.value.status, refusal.value.param) == (400, "messages")
        with pytest.raises(ApiError, match="ZeroDivisionError") as crash:
            client.chat("crash")
        assert crash.value.status == 500
        assert "private" not in crash.value.message
        assert client.chat("fine").choices[0].finish_reason == "stop"


def test_a_worker_joins_a_gateway_that_has_restarted():
    with start_gateway() as first:
        worker = ScriptedWorker(first, "loyal", "chat", says("Still here")).__enter__()
        address = first.worker_address
    with start_gateway("", "--listen", address) as second:
        wait_for(lambda: second.replicas("loyal"))
        assert Client(second.url).chat("Hi").text == "Still here"
        worker.leave()
