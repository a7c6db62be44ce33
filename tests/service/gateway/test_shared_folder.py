"""Two real gateways on one data folder."""

import asyncio
import hashlib
import itertools
import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import httpx
import psutil
import pytest

from antiphon.speech import messages as m
from antiphon_client import Client, NotFound
from tests.service.gateway.linearizability import Call, is_linearizable
from tests.service.gateway.test_lms import CLIP, arpa
from tests.service.gateway.test_responses import said, script
from tests.service.running import wait_for
from tests.service.scripted import ScriptedWorker, start_gateway

KEY = "the-admins-key"
CONFIG = f'api_key = "another"\nadmin_key = "{KEY}"'


class Side:
    """A gateway, and a worker of its own that fetches the LM anew for each job."""

    def __init__(self, server):
        self.server, self.http = server, server.http
        self.http.headers["Authorization"] = f"Bearer {KEY}"
        self.client = Client(server.url, api_key=KEY, admin_key=KEY, retries=0)
        self.may_work, self.waiting = threading.Event(), 0
        self.may_work.set()
        self.worker = ScriptedWorker(server, "ear", "speech", self._script, tokens=("_", "a"))

    async def _script(self, job, inputs):
        is_upload = isinstance(job, m.PrepareLm)
        if lm := job.lm if is_upload else job.options.lm:
            self.waiting += 1
            await asyncio.to_thread(self.may_work.wait)
            self.waiting -= 1
            (await self.worker.fetch_lm(lm.digest)).unlink(missing_ok=True)
        if is_upload:
            yield m.LmInfo("word", 1, 1)
        else:
            heard = (lm.digest, job.options.lm_weight) if lm else job.options.keyword_weights
            yield m.FileSummary(warnings=tuple(map(str, heard)))

    def heard(self, **options):
        return self.client.transcribe(CLIP, **options).warnings


@contextmanager
def sides(folder, count):
    """Each reaches the one data folder by a link of its own. They start together."""
    (folder / "data").mkdir(exist_ok=True)

    def start(number):
        own = folder / f"gateway-{number}"
        own.mkdir(exist_ok=True)
        if not (own / "data").exists():
            (own / "data").symlink_to(folder / "data")
        return stack.enter_context(start_gateway(CONFIG, folder=own))

    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANTIPHON_CACHE_DIR", str(folder / "gateways' cache"))
        with ThreadPoolExecutor() as pool:
            servers = list(pool.map(start, range(count)))
        patch.setenv("ANTIPHON_CACHE_DIR", str(folder / "workers' cache"))
        patch.setattr("antiphon.worker.lm_downloads.remove_copies", lambda kept: None)
        started = [Side(server) for server in servers]
        for side in started:
            stack.callback(side.worker.leave)
            stack.callback(side.may_work.set)
            wait_for(lambda side=side: side.worker.joined)
        yield started
        assert not any("Traceback" in server.log for server in servers)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with sides(tmp_path_factory.mktemp("shared"), 2) as both:
        yield both


def files(side, pattern):
    return sorted(path.name for path in side.server.folder.glob(f"data/lms/{pattern}"))


def test_a_request_keeps_its_file_when_the_other_gateway_deletes_the_lm(pair):
    one, two = pair
    digest = one.client.put_lm("leased", arpa("leased"), weight=0.5).sha256
    two.may_work.clear()
    with ThreadPoolExecutor() as pool:
        try:
            in_flight = pool.submit(two.heard, lm="leased")
            wait_for(lambda: two.waiting)
            one.client.delete_lm("leased")
            with pytest.raises(NotFound):
                two.heard(lm="leased")
        finally:
            two.may_work.set()
        assert in_flight.result() == [digest, "0.5"]
    wait_for(lambda: not files(one, "files/leased.*"))


def test_each_sees_the_others_keyword_lists_and_responses_at_once(pair):
    one, two = pair
    for word in ("aa", "bb", "cc"):
        one.http.put("/v1/keywords/terms", json={"keywords": [word]}).raise_for_status()
        assert two.heard(keyword_list="terms") == [word]
    two.http.delete("/v1/keywords/terms").raise_for_status()
    with pytest.raises(NotFound):
        one.heard(keyword_list="terms")

    with (
        ScriptedWorker(one.server, "m", "chat", script),
        ScriptedWorker(two.server, "m", "chat", script) as worker,
    ):
        first = one.client.respond("one")
        second = two.client.respond("two", previous_response_id=first.id)
        assert said(worker) == ["one", "Re: one", "two"]
    one.client.delete_response(second.id)
    with pytest.raises(NotFound):
        two.client.response(second.id)


class Stored(NamedTuple):
    sha256: str
    weight: float | None = None
    word_bonus: float | None = None


def shown(response):
    if response.is_error:
        return response.json()["error"]["code"]
    return Stored(*map(response.json().get, Stored._fields))


# Each operation is what to send to a gateway, and what that does when it runs alone.


def put(path, content, weight):
    new = Stored(hashlib.sha256(content).hexdigest(), weight)
    return (
        lambda side: shown(side.http.put(path, content=content, params={"weight": weight})),
        lambda lm: (new, new),
    )


def patch(path, change, sha256):
    def step(lm):
        if lm is None or sha256 not in (None, lm.sha256):
            return lm, "lm_changed" if lm else "lm_not_found"
        return lm._replace(**change), lm._replace(**change)

    return lambda side: shown(side.http.patch(path, json=change | {"sha256": sha256})), step


def delete(path):
    return lambda side: shown(side.http.delete(path)), lambda lm: (None, lm or "lm_not_found")


def get(path):
    return lambda side: shown(side.http.get(path)), lambda lm: (lm, lm or "lm_not_found")


def transcribe(path):
    def send(side):
        try:
            return side.heard(lm=path.rpartition("/")[2])
        except NotFound:
            return None

    return send, lambda lm: (lm, lm and [lm.sha256, str(lm.weight)])


@pytest.mark.parametrize(
    ("seed", "rounds"), [(0, 2), *(pytest.param(n, 15, marks=pytest.mark.slow) for n in (1, 2))]
)
def test_racing_changes_end_as_in_some_order_of_them(pair, seed, rounds):
    rng, path, ticks, calls = random.Random(seed), f"/v1/lms/raced-{seed}", itertools.count(), []
    contents = [arpa(f"version {number}") for number in range(3)]
    digests = [hashlib.sha256(content).hexdigest() for content in contents]
    weights = (number / 1000 for number in itertools.count(1))  # each write can be told apart

    def any_operation():
        change = {rng.choice(["weight", "word_bonus"]): next(weights)}
        changes = [patch(path, change, None), patch(path, change, rng.choice(digests))]
        return rng.choices([*changes, delete(path), get(path), transcribe(path)], [8, 6, 1, 3, 3])[
            0
        ]

    def run(side, operations):
        for send, step in operations:
            began, reply = next(ticks), send(side)
            calls.append(Call(began, next(ticks), step, reply))

    def upload(side, send, step):
        reply = send(side)  # it cannot have taken effect while its worker held it up
        calls.append(Call(released[side], next(ticks), step, reply))

    def release(side, seconds):
        time.sleep(seconds)
        released[side] = next(ticks)
        side.may_work.set()

    with ThreadPoolExecutor(16) as pool:
        for _ in range(rounds):
            released, running = {}, []
            for side in pair:
                side.may_work.clear()
                operation = put(path, rng.choice(contents), next(weights))
                running.append(pool.submit(upload, side, *operation))
            try:
                wait_for(lambda: all(side.waiting for side in pair))
            finally:
                running += [pool.submit(release, side, rng.random() / 10) for side in pair]
            for side in pair * 3:
                running.append(pool.submit(run, side, [any_operation() for _ in range(6)]))
            for each in running:
                each.result()
            for side in pair:
                run(side, [get(path)])

    assert is_linearizable(calls, None)
    if rounds > 10:
        assert {"lm_changed", "lm_not_found"} <= {str(call.reply) for call in calls}
    last = calls[-1].reply
    left = [f"raced-{seed}.{last.sha256}"] if isinstance(last, Stored) else []
    wait_for(lambda: files(pair[0], f"files/raced-{seed}.*") == left)


def test_the_check_refuses_a_lost_change_and_a_stale_read():
    lm, (_, weigh), (_, reward) = (
        Stored("a"),
        patch("", {"weight": 1}, None),
        patch("", {"word_bonus": 2}, None),
    )
    first, read = Call(0, 2, weigh, Stored("a", 1)), partial(Call, step=get("")[1], reply=lm)
    assert is_linearizable([first, Call(1, 3, reward, Stored("a", 1, 2)), read(1, 4)], lm)
    assert not is_linearizable([first, Call(1, 3, reward, Stored("a", None, 2))], lm)
    assert not is_linearizable([first, read(3, 4)], lm)


@pytest.mark.slow
def test_what_a_killed_gateway_was_using_lasts_as_long_as_it_and_no_longer(tmp_path):
    """Its children die with it, as in a container, so that it clears nothing up itself."""
    with sides(tmp_path, 2) as (doomed, survivor), ThreadPoolExecutor() as pool:
        kept = survivor.client.put_lm("kept", arpa("kept"), weight=0.5)
        doomed.client.put_lm("used", arpa("used"))
        doomed.may_work.clear()
        cut_off = [
            pool.submit(doomed.heard, lm="used"),
            pool.submit(doomed.client.put_lm, "kept", arpa("checked, but never stored")),
        ]
        url = httpx.URL(doomed.server.url)
        head = f"PUT /v1/lms/kept HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\n"
        with socket.create_connection((url.host, url.port)) as half_sent:
            try:
                half_sent.sendall(f"{head}Content-Length: 99\r\n\r\nhalf".encode())
                wait_for(lambda: doomed.waiting == len(files(doomed, "incoming/*/upload")) == 2)
                survivor.client.delete_lm("used")
                with start_gateway(folder=survivor.server.folder):
                    assert len(files(doomed, "incoming/*") + files(doomed, "files/used.*")) == 3
            finally:
                gateway = psutil.Process(doomed.server.process.pid)
                for process in (*gateway.children(), gateway):
                    process.kill()
                doomed.may_work.set()
        assert all(request.exception() for request in cut_off)
        wait_for(lambda: len(files(survivor, "leases/*")) == 2)
        assert not files(survivor, "incoming/*")
        assert files(survivor, "files/*") == [f"kept.{kept.sha256}"]
        assert survivor.heard(lm="kept") == [kept.sha256, "0.5"]
