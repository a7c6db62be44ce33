"""A worker that follows a script, for what a real model cannot be made to do on demand."""

import asyncio
import secrets
import threading
from concurrent.futures import Future
from contextlib import closing

from antiphon.link import messages as m
from antiphon.system.rank_status import RankStatus
from antiphon.worker.assignment import WorkerSettings
from antiphon.worker.gateways import Gateways
from tests.service.running import Server, wait_for

SECRET = "a secret for tests"


def start_gateway(config="", *flags, **options):
    """A real gateway process that workers can join."""
    listen = ("--listen", "tcp://127.0.0.1:*")
    env = {"ANTIPHON_WORKERS_SECRET": SECRET}
    return Server(config, *listen, *flags, command="gateway", env=env, **options)


class ScriptedWorker:
    """Joins over the real link. `script(job, inputs)` is an async generator of events."""

    def __init__(self, gateway, name, kind, script, *, secret=SECRET, settings=None, **info):
        if kind == "speech":
            info = {"sample_rate": 16_000, "languages": ("en",), "default_lm": "none"} | info
            info.setdefault("family", "CTC")
        self.info = m.ModelInfo(name, kind, "scripted", **info)
        self.jobs = []
        self.running = 0
        self.outcome = Future()
        self._gateway, self._script, self._secret = gateway, script, secret
        self._settings = settings or {}
        self._host = secrets.token_hex(4)
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(self._serve())
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def joined(self):
        replicas = self._gateway.replicas(self.info.name)
        return any(replica["ranks"][0]["host"] == self._host for replica in replicas)

    async def run(self, job, inputs):
        self.jobs.append(job)
        self.running += 1
        try:
            async for event in self._script(job, inputs):
                yield event
        finally:
            self.running -= 1

    def ranks(self):
        return [RankStatus(0, 0, self._host, "cpu", {})]

    def check(self):
        pass

    def freeze(self, thaw):
        """Stop its event loop, heartbeats and all, until the event `thaw` is set."""
        self._loop.call_soon_threadsafe(thaw.wait)

    def drain(self):
        self._loop.call_soon_threadsafe(self._link.drain)

    def leave(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._task.cancel)
            self._thread.join()

    def __enter__(self):
        wait_for(lambda: self.joined, what="the worker to join")
        return self

    def __exit__(self, *exception):
        self.leave()
        wait_for(lambda: not self.joined, what="the worker to leave")

    async def _serve(self):
        link = {"gateway": self._gateway.worker_address, "secret": self._secret}
        settings = WorkerSettings(**link | self._settings)
        with closing(Gateways(settings, self._host)) as link:
            self.fetch_lm, self._link = link.fetch_lm, link
            await link.serve(self)

    def _run(self):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(asyncio.wait([self._task]))
        self.outcome.set_result(None if self._task.cancelled() else self._task.exception())
