"""Lost workers, requests that crash them, shutting down, and a disk that fails."""

import asyncio
import json
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from websockets.sync.client import connect

from antiphon.chat.messages import Generated
from antiphon.chat.types import ChatDelta
from antiphon.speech import messages as m
from antiphon_client import ApiError, Client
from tests.service.gateway.chat_scripts import DONE, QUESTION, says, stalls_after_a_word
from tests.service.gateway.media import send_silence, sndfile, tone
from tests.service.realtime_client import conversation
from tests.service.running import wait_for
from tests.service.scripted import ScriptedWorker, start_gateway

ROUTE = "/v1/audio/transcriptions"
ARPA = b"\\data\\\nngram 1=1\n\n\\1-grams:\n-1 a\n\n\\end\\\n"


async def hears_nothing(job, inputs):
    if isinstance(job, m.PrepareLm):
        yield m.LmInfo("word", 1, 1)
        return
    pieces = [piece async for piece in inputs]
    yield m.FileSummary(warnings=(f"{len(pieces)} pieces",))


async def sticks_midway(job, inputs):
    await anext(inputs)
    yield m.FinalSegments((), 1)
    await asyncio.Future()


def waits_for(event):
    async def script(job, inputs):
        yield Generated(ChatDelta(content="Begun"))
        await asyncio.to_thread(event.wait, 60)
        yield DONE

    return script


def transcribe(gateway, model, **fields):
    files = {"file": sndfile(tone(5))}
    return gateway.http.post(ROUTE, files=files, data={"model": model, **fields})


def test_a_transcription_that_had_sent_nothing_runs_again_on_the_next_worker(gateway):
    with ThreadPoolExecutor() as pool:
        with ScriptedWorker(gateway, "phoenix", "speech", sticks_midway) as first:
            response = pool.submit(transcribe, gateway, "phoenix")
            wait_for(lambda: first.running)
        with ScriptedWorker(gateway, "phoenix", "speech", hears_nothing):
            assert response.result().json()["warnings"] == ["3 pieces"]
    metrics = gateway.http.get("/metrics").text
    assert 'antiphon_retries_total{model="phoenix"} 1.0' in metrics
    assert 'antiphon_worker_restarts_total{model="phoenix"} 1.0' in metrics


def test_a_transcript_stream_that_has_begun_ends_with_an_error_instead(gateway):
    with ScriptedWorker(gateway, "begun", "speech", sticks_midway) as worker:
        events = Client(gateway.url).transcribe_stream(sndfile(tone(5)), model="begun")
        next(events)
        worker.leave()
        with pytest.raises(ApiError, match="was lost"):
            next(events)


def test_a_request_that_keeps_crashing_workers_is_refused_and_others_are_not(gateway):
    def crash_a_worker():
        with ScriptedWorker(gateway, "victim", "speech", sticks_midway) as worker:
            yield
            wait_for(lambda: worker.running)

    with ThreadPoolExecutor() as pool:
        for attempt in range(3):  # a request, its retry, and the caller's own retry
            for _ in crash_a_worker():
                if attempt != 1:
                    response = pool.submit(transcribe, gateway, "victim", prompt="poison")
            if attempt == 1:
                assert response.result().status_code == 503
        with ScriptedWorker(gateway, "victim", "speech", hears_nothing):
            assert response.result().json()["error"]["code"] == "request_crashes_worker"
            assert transcribe(gateway, "victim", prompt="poison").status_code == 400
            assert transcribe(gateway, "victim", prompt="harmless").status_code == 200


def test_a_request_that_crashes_one_model_is_still_served_by_another(gateway):
    client = Client(gateway.url)
    for _ in range(3):
        with ScriptedWorker(gateway, "frail", "chat", stalls_after_a_word):
            chunks = client.chat_stream("Poison", model="frail")
            next(chunks)
        with pytest.raises(ApiError, match="was lost"):
            list(chunks)
    with (
        ScriptedWorker(gateway, "frail", "chat", says("Fine")),
        ScriptedWorker(gateway, "sturdy", "chat", says("Fine")),
    ):
        with pytest.raises(ApiError, match="refused"):
            list(client.chat_stream("Poison", model="frail"))
        assert client.chat("Poison", model="sturdy").text == "Fine"


def test_a_draining_worker_finishes_its_work_and_gets_no_more(gateway):
    release, client = threading.Event(), Client(gateway.url)
    with ScriptedWorker(gateway, "shift", "chat", waits_for(release)) as leaving:
        chunks = client.chat_stream("Hi", model="shift")
        next(chunks)
        leaving.drain()
        wait_for(lambda: not leaving.joined)
        with ScriptedWorker(gateway, "shift", "chat", says("Next")):
            assert [client.chat("Hi", model="shift").text for _ in range(3)] == ["Next"] * 3
        release.set()
        assert list(chunks)[-1].usage
        assert leaving.outcome.result(30) is None


def test_sigterm_finishes_requests_and_accepted_audio_and_gives_up_on_the_rest_with_an_error():
    async def finishes_the_utterance(job, inputs):
        await anext(inputs)
        yield m.StreamConfigured()
        await asyncio.to_thread(release.wait, 60)
        samples = sum([len(piece.samples) // 4 async for piece in inputs])
        yield m.ItemCompleted(0, (), samples / 16_000)

    async def ends_the_turn(job, inputs):
        async for piece in inputs:
            is_audio = isinstance(piece, m.Audio)
            yield m.TurnEvent(0, "speech_started", 0) if is_audio else m.StreamConfigured()
        yield m.TurnEvent(0, "committed", 1)
        yield m.ItemCompleted(0, (), 1)

    async def falls_behind(job, inputs):
        await anext(inputs)
        yield m.StreamConfigured()
        await asyncio.Future()

    release = threading.Event()
    with start_gateway("drain_seconds = 3") as server:
        workers = [
            ScriptedWorker(server, "slow", "chat", waits_for(release)).__enter__(),
            ScriptedWorker(server, "stuck", "chat", stalls_after_a_word).__enter__(),
            ScriptedWorker(server, "ear", "speech", finishes_the_utterance).__enter__(),
            ScriptedWorker(server, "behind", "speech", falls_behind).__enter__(),
            ScriptedWorker(server, "turns", "speech", ends_the_turn).__enter__(),
        ]
        slow, stuck = (Client(server.url).chat_stream("Hi", model=m) for m in ("slow", "stuck"))
        with (
            connect(f"{server.socket_url}/v1/realtime?model=ear", proxy=None) as live,
            connect(f"{server.socket_url}/v1/realtime?model=behind", proxy=None) as late,
            conversation(server, audio={"input": {"transcription": {"model": "turns"}}}) as talk,
        ):
            talk.append(bytes(9600))
            talk.until("speech_started")
            next(slow), next(stuck)
            for stream in (live, late):
                stream.recv(30)
                send_silence(stream, 100)
                assert stream.ping().wait(10)
            server.process.send_signal(signal.SIGTERM)
            wait_for(lambda: server.http.get("/ready").status_code == 503)
            refusal = server.http.post("/v1/chat/completions", json=QUESTION).json()
            release.set()
            completed, _, ending = [json.loads(live.recv(30)) for _ in range(3)]
            cut_off = json.loads(late.recv(30))["error"]
            talk.until("transcription.completed")
            assert talk.until("error")["error"]["message"] == ending["error"]["message"]
        assert refusal["error"]["code"] == cut_off["code"] == "shutting_down"
        assert completed["usage"]["seconds"] == 100
        assert ending["error"]["message"] == "the service is shutting down: reconnect to go on"
        assert "100.0 seconds of audio were not transcribed" in cut_off["message"]
        assert list(slow)[-1].usage
        with pytest.raises(ApiError, match="shutting down"):
            list(stuck)
        assert server.process.wait(30) == 0
        for worker in workers:
            worker.leave()


def test_a_full_disk_and_then_a_kill_during_an_upload_lose_no_lm_and_leave_no_file(tmp_path):
    with start_gateway(folder=tmp_path) as server:
        worker = ScriptedWorker(server, "ear", "speech", hears_nothing).__enter__()
        stored = Client(server.url).put_lm("kept", ARPA)
        files = sorted(tmp_path.rglob("*"))

        psutil.Process(server.process.pid).rlimit(psutil.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        response = server.http.put("/v1/lms/kept", content=bytes(2 << 20))
        assert response.status_code == 503
        assert "could not be stored" in response.json()["error"]["message"]
        assert sorted(tmp_path.rglob("*")) == files

        psutil.Process(server.process.pid).rlimit(psutil.RLIMIT_FSIZE, (50_000, 50_000))
        response = transcribe(server, "ear")  # small enough to arrive in memory
        assert response.status_code == 503
        assert "could not be spooled" in response.json()["error"]["message"]

        url = httpx.URL(server.url)
        with socket.create_connection((url.host, url.port)) as upload:
            upload.sendall(
                b"PUT /v1/lms/kept HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\nhalf"
            )
            wait_for(lambda: list(tmp_path.glob("data/lms/incoming/*/upload")))
            server.process.kill()
        wait_for(lambda: sorted(tmp_path.rglob("*")) == files)
        worker.leave()
    with start_gateway(folder=tmp_path) as again:
        assert stored in Client(again.url).lms()
