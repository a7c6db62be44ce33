"""Two gateways behind HAProxy and two replicas of each model, restarted and then killed in turn.

The load is the soak's, with no retries, and stored responses and keyword lists besides. It needs
`haproxy` on the path.
"""

import argparse
import asyncio
import socket
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import httpx

from benchmarks.soak import Refused, Soak, checked
from tests.service.running import ANTIPHON, Process, wait_for

PROXY = Path(__file__).parents[1] / "docker/proxy/haproxy.cfg"
HUNG_SECONDS = 30
CONFIG = """
unready_seconds = 1
[workers]
secret = "of the failover benchmark"
encrypt = true
[speech.english]
threads = 1
[chat.assistant]
threads = 1
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Cluster:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        (folder / "antiphon.toml").write_text(CONFIG)
        self._folder, self._stack = folder, stack
        ports = [(free_port(), free_port()) for _ in range(2)]
        self.gateways = [f"127.0.0.1:{http}" for http, _ in ports]
        links = ",".join(f"127.0.0.1:{link}" for _, link in ports)
        self._commands = {}
        for number, (http, link) in enumerate(ports, 1):
            flags = ("--port", http, "--listen", f"127.0.0.1:{link}", "--data-dir", "data")
            self._commands[f"gateway {number}"] = ("gateway", *flags)
            for model in ("english", "assistant"):
                self._commands[f"{model} {number}"] = ("worker", model, "--gateway", links)
        self.processes = {}
        self.logs = []
        for name in self._commands:
            self.start(name)
        self.address = f"127.0.0.1:{free_port()}"
        variables = {f"GATEWAY_{n}": each for n, each in enumerate(self.gateways, 1)}
        stack.enter_context(
            Process("haproxy", "-f", PROXY, env=variables | {"PROXY_BIND": self.address})
        )

    def start(self, name: str) -> None:
        process = Process(*ANTIPHON, *self._commands[name], cwd=self._folder)
        self.processes[name] = self._stack.enter_context(process)
        self.logs.append(process)

    def wait_until_whole(self) -> None:
        def is_whole(gateway):
            try:
                status = httpx.get(f"http://{gateway}/v1/status", trust_env=False).json()
            except httpx.TransportError:
                return False
            return [len(model["replicas"]) for model in status["models"]] == [2, 2]

        wait_for(lambda: not time.sleep(0.3) and all(map(is_whole, self.gateways)), 600)
        time.sleep(1)  # for the proxy's next check


class MixedLoad(Soak):
    def __init__(self, cluster: Cluster, pause: float) -> None:
        self.pause = pause
        server = SimpleNamespace(socket_url=f"ws://{cluster.address}")
        super().__init__(server, "english", "assistant")
        self.http = httpx.AsyncClient(
            base_url=f"http://{cluster.address}", timeout=HUNG_SECONDS, trust_env=False
        )
        self.failures = []  # each with when its request began
        self.stored = []  # the paths of all that was acknowledged

    async def stored_response(self):
        body = {"input": "Hi", "max_output_tokens": 4}
        response = checked((await self.http.post("/v1/responses", json=body)).json())
        self.stored.append(f"/v1/responses/{response['id']}")
        return response["store"], True

    async def keyword_list(self):
        path = f"/v1/keywords/list-{self.random.getrandbits(32)}"
        checked((await self.http.put(path, json={"keywords": ["Okafor"]})).json())
        self.stored.append(path)
        return True, True

    async def caller(self) -> None:
        kinds = [self.transcription, self.transcript_stream, self.live, self.chat_plain]
        kinds += [self.chat_stream, self.chat_socket, self.stored_response, self.keyword_list]
        while True:
            kind, began = self.random.choice(kinds), time.monotonic()
            try:
                got, expected = await asyncio.wait_for(kind(), HUNG_SECONDS)
                outcome = "right" if got == expected else f"WRONG: {got!r}"
            except Refused as refusal:
                outcome = refusal.args[0]["error"]["code"]
            except Exception as error:
                outcome = type(error).__name__
            self.outcomes[outcome] += 1
            if outcome != "right":
                self.failures.append((began, f"{kind.__name__}: {outcome}"))
            await asyncio.sleep(self.random.uniform(0, self.pause))


async def run(cluster: Cluster, callers: int, pause: float) -> bool:
    load, is_sound = MixedLoad(cluster, pause), True
    await load.learn_answers()
    tasks = [asyncio.create_task(load.caller()) for _ in range(callers)]
    for is_killed in (False, True):
        for name in list(cluster.processes):
            load.failures, answered = [], load.outcomes["right"]
            await asyncio.sleep(2)
            process = cluster.processes[name].process
            (process.kill if is_killed else process.terminate)()
            await asyncio.to_thread(process.wait)
            ended = time.monotonic()
            cluster.start(name)
            await asyncio.to_thread(cluster.wait_until_whole)
            later = sum(began > ended for began, _ in load.failures)
            is_sound &= not (later if is_killed else load.failures)
            is_sound &= load.outcomes["right"] > answered
            print(
                f"{'killed' if is_killed else 'restarted':10} {name:12} "
                f"{load.outcomes['right'] - answered:4} right; failed: "
                f"{dict(Counter(what for _, what in load.failures))}, of which {later} began later",
                flush=True,
            )
    for task in tasks:
        task.cancel()
    lost = [
        path
        for path in load.stored
        for gateway in cluster.gateways
        if not (await load.http.get(f"http://{gateway}{path}")).is_success
    ]
    tracebacks = sum(process.log.count("Traceback") for process in cluster.logs)
    print(f"{len(lost)} of {len(load.stored)} stored things lost; {tracebacks} tracebacks")
    return is_sound and not lost and not tracebacks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callers", type=int, default=4)
    parser.add_argument("--pause", type=float, default=1, help="the longest between two requests")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        cluster = Cluster(Path(folder), stack)
        cluster.wait_until_whole()
        sys.exit(not asyncio.run(run(cluster, arguments.callers, arguments.pause)))


if __name__ == "__main__":
    main()
