"""The real HAProxy, with the project's configuration, in front of two real gateways."""

import json
import re
import signal
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import pytest
from websockets.sync.client import connect

from antiphon.speech import messages as m
from antiphon.speech.types import Segment, Word
from tests.docker.loopback import free_port
from tests.service.gateway.chat_scripts import QUESTION, never_answers, says, stalls_after_a_word
from tests.service.gateway.media import sndfile
from tests.service.gateway.test_realtime import agrees
from tests.service.running import Process, wait_for
from tests.service.scripted import ScriptedWorker, start_gateway

pytestmark = pytest.mark.deploy

CONFIG = Path(__file__).parents[2] / "docker/proxy/haproxy.cfg"
CHAT, TRANSCRIBE = "/v1/chat/completions", "/v1/audio/transcriptions"


async def counts_samples(job, inputs):
    count = sum([len(piece.samples) // 4 async for piece in inputs])
    yield m.FinalSegments((Segment((Word(str(count), 0, 1, 1, (7,)),)),), count / 16_000)
    yield m.FileSummary()


class Deployment:
    """Each gateway's model `who` answers with that gateway's number."""

    def __init__(self, stack, config):
        self.gateways = [stack.enter_context(start_gateway(config)) for _ in range(2)]
        self.workers = defaultdict(list)
        for number, gateway in enumerate(self.gateways):
            for name, kind, script in (
                ("who", "chat", says(str(number))),
                ("slow", "chat", stalls_after_a_word),
                ("mute", "chat", never_answers),
                ("ear", "speech", counts_samples),
                ("live", "speech", agrees),
            ):
                self.workers[name].append(ScriptedWorker(gateway, name, kind, script))
                stack.callback(self.workers[name][-1].leave)
        wait_for(lambda: all(worker.joined for each in self.workers.values() for worker in each))
        self.address = f"127.0.0.1:{free_port()}"
        first, second = (gateway.url.removeprefix("http://") for gateway in self.gateways)
        env = {"PROXY_BIND": self.address, "GATEWAY_1": first, "GATEWAY_2": second}
        self.proxy = stack.enter_context(Process("haproxy", "-f", CONFIG, env=env))
        transport = httpx.HTTPTransport(local_address="127.0.0.9")
        client = httpx.Client(base_url=f"http://{self.address}", transport=transport, timeout=60)
        self.http = stack.enter_context(client)
        wait_for(self._listens)

    def _listens(self):
        with suppress(httpx.ConnectError):
            return self.http.get("/health").is_success

    def who(self, **options):
        response = self.http.post(CHAT, json=QUESTION | {"model": "who"}, **options)
        return int(response.raise_for_status().json()["choices"][0]["message"]["content"])

    def upload(self, seconds):
        files = {"file": sndfile(np.zeros(seconds * 16_000, np.int16))}
        response = self.http.post(TRANSCRIBE, files=files, data={"model": "ear"})
        return int(re.sub(r"\D", "", response.raise_for_status().json()["text"])) / 16_000

    def busy(self, model):
        """The numbers of the gateways that have a request for it."""
        return [number for number, worker in enumerate(self.workers[model]) if worker.running]


@contextmanager
def deployed(config=""):
    with ExitStack() as stack:
        yield Deployment(stack, config)


@pytest.fixture(scope="module")
def pair():
    with deployed() as deployment:
        yield deployment


def test_both_gateways_get_requests(pair):
    assert {pair.who() for _ in range(6)} == {0, 1}


def test_a_gateway_sees_the_callers_address_and_not_one_that_it_claims(pair):
    number = pair.who(headers={"X-Forwarded-For": "192.0.2.1"})
    pair.gateways[number].wait_for_line(r"completions 200 .* from 127\.0\.0\.9", 5)
    assert "192.0.2.1" not in pair.gateways[number].log


def test_a_socket_passes_with_its_host_and_a_large_message(pair):
    url = f"ws://{pair.address}/v1/realtime?model=live"
    with connect(url, origin=f"http://{pair.address}", proxy=None) as socket:
        assert json.loads(socket.recv(10))["type"] == "session.created"
        socket.send(json.dumps({"type": "unheard.of", "event_id": "7", "more": "x" * (4 << 20)}))
        assert json.loads(socket.recv(10))["error"]["event_id"] == "7"


def test_a_stream_arrives_before_it_ends_and_stops_when_its_caller_leaves(pair):
    with pair.http.stream("POST", CHAT, json=QUESTION | {"model": "slow", "stream": True}) as sse:
        lines = sse.iter_lines()
        assert any("Well" in line for line in lines)
        assert pair.busy("slow")
    wait_for(lambda: not pair.busy("slow"), 5)


def test_a_caller_who_leaves_before_any_response_takes_its_work_along(pair):
    with pytest.raises(httpx.ReadTimeout):
        pair.http.post(CHAT, json=QUESTION | {"model": "mute"}, timeout=1)
    assert sum(len(worker.jobs) for worker in pair.workers["mute"]) == 1
    wait_for(lambda: not pair.busy("mute"), 5)


def test_an_upload_of_an_hour_arrives_whole(pair):
    assert pair.upload(3600) == 3600


def test_a_draining_gateways_503_goes_to_the_other_while_no_gateway_is_ready():
    with deployed("[chat.absent]") as pair:
        pair.proxy.wait_for_line("ready'? has no server", 10)
        body = QUESTION | {"model": "slow", "stream": True}
        with pair.http.stream("POST", CHAT, json=body):
            (stopping,) = wait_for(lambda: pair.busy("slow"))
            with pair.http.stream("POST", CHAT, json=body):  # so that both have as many connections
                pair.gateways[stopping].process.terminate()
                pair.gateways[stopping].wait_for_line("stopping, with")
                assert {pair.who() for _ in range(6)} == {1 - stopping}
                assert "completions 503" in pair.gateways[stopping].log


def test_uploads_too_large_to_send_again_never_meet_a_gateway_that_stops():
    with deployed("unready_seconds = 2") as pair:
        assert pair.upload(30) == 30
        pair.gateways[0].process.terminate()
        deadline = time.monotonic() + 3.5
        while time.monotonic() < deadline:
            assert pair.upload(30) == 30
        assert pair.gateways[0].process.wait(10) == 0


def test_a_killed_gateway_fails_only_its_own_requests_in_openais_form():
    with deployed() as pair, ThreadPoolExecutor() as pool:
        waiting = pool.submit(pair.http.post, CHAT, json=QUESTION | {"model": "mute"})
        (killed,) = wait_for(lambda: pair.busy("mute"))
        pair.gateways[killed].process.send_signal(signal.SIGKILL)
        lost = waiting.result()
        assert (lost.status_code, lost.json()["error"]["code"]) == (502, "gateway_lost")
        assert {pair.who() for _ in range(6)} == {1 - killed}

        pair.gateways[1 - killed].process.send_signal(signal.SIGKILL)
        pair.gateways[1 - killed].process.wait()
        refused = pair.http.get("/health")
        assert (refused.status_code, refused.json()["error"]["code"]) == (503, "no_gateway")
