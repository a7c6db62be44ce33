"""One key is a heavy neighbour: how another key's short requests fare, and each process's memory.

    python -m benchmarks.overload [--loads chat files ...] [--scale 10] [--memory-cap [SIZE]]

It starts its own server on loopback, and needs Linux.
"""

import argparse
import base64
import json
import multiprocessing
import re
import secrets
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median

import httpx
import numpy as np
import psutil
from pydantic import ByteSize, TypeAdapter
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from antiphon.audio import read_audio
from antiphon.clips import QUESTION
from antiphon.config import Limits
from antiphon.kinds import KINDS
from benchmarks.neighbour import CHAT, LOADS, SPEECH, serve_orders
from tests.service.running import Server, wait_for

MIB, GIB = 1 << 20, 1 << 30
# For a machine of 16 GB, on which the defaults' ceilings would be too high to test anything.
LIMITS = {"buffer_bytes": 512 * MIB, "queued_bytes": 256 * MIB, "live_streams": 16}
KV_CACHE_BYTES = GIB
RAMP_SECONDS = 4
PROBE_TIMEOUT_SECONDS = 60
PROBES = ("chat", "clip", "live final")


class Probes:
    """The light key's requests. Each gives the seconds that it took, or raises."""

    def __init__(self, server: Server, key: str) -> None:
        self._server, self._headers = server, {"Authorization": f"Bearer {key}"}
        server.http.headers.update(self._headers)
        server.http.timeout = httpx.Timeout(PROBE_TIMEOUT_SECONDS)
        pcm = (read_audio(QUESTION.path, 24_000) * 32767).astype("<i2").tobytes()
        self._audio = base64.b64encode(pcm).decode()
        self.by_name: dict[str, Callable[[], float]] = dict(
            zip(PROBES, (self._chat, self._clip, self._live_final), strict=True)
        )

    def _chat(self) -> float:
        messages = [{"role": "user", "content": f"{secrets.randbelow(900) + 100}: name a colour."}]
        body = {"messages": messages, "max_tokens": 8, "ignore_eos": True}
        return self._server.http.post(CHAT, json=body).raise_for_status().elapsed.total_seconds()

    def _clip(self) -> float:
        response = self._server.http.post(SPEECH, files={"file": QUESTION.path.read_bytes()})
        _check_transcript(response.raise_for_status().json()["text"])
        return response.elapsed.total_seconds()

    def _live_final(self) -> float:
        """From the audio, sent at once and committed, to its final text."""
        url = f"{self._server.socket_url}/v1/realtime?model=gpt-live-transcribe"
        with connect(url, additional_headers=self._headers, proxy=None) as socket:
            socket.recv(PROBE_TIMEOUT_SECONDS)
            began = time.monotonic()
            socket.send(json.dumps({"type": "input_audio_buffer.append", "audio": self._audio}))
            socket.send(json.dumps({"type": "input_audio_buffer.commit"}))
            while "transcript" not in (event := json.loads(socket.recv(PROBE_TIMEOUT_SECONDS))):
                if "error" in event:
                    raise ValueError(event["error"]["message"])
            _check_transcript(event["transcript"])
            return time.monotonic() - began


def _check_transcript(text: str) -> None:
    if "capital" not in text.lower():
        raise ValueError(f"the clip was transcribed as {text!r}")


@dataclass
class WatchedProcess:
    name: str
    process: psutil.Process
    at_rest: int
    ceiling: int
    peak: int = 0

    def take_peak(self) -> int:
        """The kernel's own high-water mark of resident bytes, since this was last called."""
        folder = Path(f"/proc/{self.process.pid}")
        (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", (folder / "status").read_text())
        (folder / "clear_refs").write_text("5")
        return 1024 * int(kibibytes)


def ceiling(name: str, at_rest: int, limits: Limits) -> int:
    """As docs/reference/fair-shares.md states it."""
    if name == "gateway":
        bodies = limits.buffer_total + 8 * limits.json_bytes
        return 200 * MIB + bodies + limits.connections * MIB // 4 + 2 * MIB * limits.queued_requests
    if name == "speech":
        return at_rest + 2 * limits.queued_bytes + 16 * MIB * limits.live_streams + 5 * GIB // 2
    return at_rest + 2 * limits.queued_bytes + KV_CACHE_BYTES + GIB


def watch_processes(server: Server) -> list[WatchedProcess]:
    pids = {kind: server.replicas(kind)[0]["ranks"][0]["pid"] for kind in ("speech", "chat")}
    limits, watched = Limits.model_validate(LIMITS), []
    for name, pid in ({"gateway": server.process.pid} | pids).items():
        at_rest = (process := psutil.Process(pid)).memory_info().rss
        watched.append(WatchedProcess(name, process, at_rest, ceiling(name, at_rest, limits)))
        watched[-1].take_peak()
    return watched


def cap_memory(watched: list[WatchedProcess], total: int) -> None:
    """With no total, each at its ceiling. Otherwise they divide it as their ceilings do."""
    at_rest, ceilings = sum(each.at_rest for each in watched), sum(e.ceiling for e in watched)
    if 0 < total <= at_rest:
        sys.exit(f"the server takes {at_rest / MIB:,.0f} MiB at rest, which is more than the cap")
    share = (total - at_rest) / (ceilings - at_rest) if total else 1
    for each in watched:
        growth = int(share * (each.ceiling - each.at_rest))
        cap = each.process.memory_info().data + growth
        each.process.rlimit(psutil.RLIMIT_DATA, (cap, cap))
        print(f"{each.name} may allocate {growth / MIB:,.0f} MiB more than it has at rest")


class Run:
    def __init__(self, server: Server, probes: Probes, neighbour: Connection) -> None:
        self._server, self._probes, self._neighbour = server, probes, neighbour
        self._idle: dict[str, float] = {}
        self.watched = watch_processes(server)
        self.failures = Counter[str]()

    def measure(self, title: str, loads: list[str], seconds: float) -> None:
        """Print a row. The first is the one that the others are ratios of."""
        began = time.monotonic()
        ramp = RAMP_SECONDS if loads else 0
        end = began + ramp + seconds
        self._neighbour.send(loads)
        with ThreadPoolExecutor(1) as thread:
            timing_health = thread.submit(self._time_health, title, end)
            time.sleep(ramp)
            times = self._time_probes(title, end)
            health = 1000 * np.percentile(timing_health.result() or [np.nan], [50, 99, 100])
        self._neighbour.send("stop")
        outcomes, cpu = self._neighbour.recv()
        cpu /= time.monotonic() - began
        self.failures.update(f"{title}: the neighbour got {s}" for s in outcomes if s[0] == "5")
        self._idle = self._idle or {name: median(each) for name, each in times.items()}
        cells = [
            f"{median(each):6.2f} s {median(each) / self._idle[name]:4.1f}x"
            f"{max(each) / self._idle[name]:5.1f}x"
            for name, each in times.items()
        ]
        peaks = [each.take_peak() for each in self.watched]
        for each, peak in zip(self.watched, peaks, strict=True):
            each.peak = max(each.peak, peak)
        print(
            f"{title:<9}{len(times['chat']):3} |{' |'.join(cells)} |"
            f"{''.join(f'{each:5.0f}' for each in health)} |"
            f"{''.join(f'{peak / MIB:6.0f}' for peak in peaks)} | {cpu:.2f} cores; "
            + ", ".join(f"{status}: {count}" for status, count in sorted(outcomes.items())),
            flush=True,
        )
        wait_for(self._is_at_rest, what="the neighbour's work to stop")

    def _time_probes(self, title: str, end: float) -> dict[str, list[float]]:
        times = defaultdict(list)
        while time.monotonic() < end or not times:
            for name, probe in self._probes.by_name.items():
                try:
                    times[name].append(probe())
                except (httpx.HTTPError, WebSocketException, OSError, ValueError) as error:
                    self.failures[f"{title}: {name}: {str(error).splitlines()[:1]}"] += 1
                    times[name].append(np.inf)
        return times

    def _time_health(self, title: str, end: float) -> list[float]:
        """On a new connection each time, as a probe of a cluster comes."""
        times, fresh = [], httpx.Limits(max_keepalive_connections=0)
        with httpx.Client(timeout=PROBE_TIMEOUT_SECONDS, limits=fresh, trust_env=False) as http:
            while time.monotonic() < end:
                try:
                    response = http.get(f"{self._server.url}/health").raise_for_status()
                    times.append(response.elapsed.total_seconds())
                except httpx.HTTPError as error:
                    self.failures[f"{title}: /health: {error!r}"] += 1
                time.sleep(0.1)
        return times

    def _is_at_rest(self) -> bool:
        replicas = self._server.replicas("speech") + self._server.replicas("chat")
        return not any(replica["requests"] or replica["live_streams"] for replica in replicas)


def configuration(speech_model: str, chat_model: str, keys: dict[str, str]) -> str:
    tables: dict[str, dict[str, object]] = {
        "api_keys": dict(keys),
        "limits": dict(LIMITS),
        "speech.speech": {"model": speech_model},
        "chat.chat": {"model": chat_model, "kv_cache_bytes": KV_CACHE_BYTES},
    }
    return "".join(
        f"[{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        for name, table in tables.items()
    )


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--loads", nargs="+", choices=[*LOADS, "all"], default=[*LOADS, "all"])
    parser.add_argument("--seconds", type=float, default=14, help="of timing under each load")
    parser.add_argument("--scale", type=int, default=1, help="multiplies the neighbour's callers")
    parser.add_argument(
        "--memory-cap",
        nargs="?",
        const=0,
        type=TypeAdapter(ByteSize).validate_python,
        metavar="SIZE",
        help="of all the server's processes, such as 6GB; with no size, each one's ceiling",
    )
    for kind in ("speech", "chat"):
        parser.add_argument(f"--{kind}-model", default=KINDS[kind].defaults[0].model)
    return parser.parse_args()


def main() -> None:
    options = arguments()
    keys = {"light": secrets.token_hex(), "heavy": secrets.token_hex()}
    with Server(configuration(options.speech_model, options.chat_model, keys)) as server:
        orders, far_end = multiprocessing.Pipe()
        multiprocessing.get_context("spawn").Process(
            target=serve_orders,
            args=(server.url, keys["heavy"], options.scale, far_end),
            daemon=True,
        ).start()
        far_end.close()
        probes = Probes(server, keys["light"])
        for probe in [*probes.by_name.values()] * 2:
            probe()
        orders.recv()
        run = Run(server, probes, orders)
        if options.memory_cap is not None:
            cap_memory(run.watched, options.memory_cap)
        print("Rounds; each request's median, then its median and worst over the idle median;")
        print("/health's median, 99th percentile and worst; each process's peak; the neighbour.")
        titles = "".join(f"{name:>20} |" for name in PROBES)
        print(f"{'':<13}|{titles}{'/health, ms':>15} |{'peaks, MiB':>18} |")
        run.measure("idle", [], options.seconds)
        for name in options.loads:
            run.measure(name, list(LOADS) if name == "all" else [name], options.seconds)
        orders.send(None)
        run.failures.update(re.findall(r"MemoryError|Traceback|has left: .*", server.log))
        if run.failures:
            print(*re.findall(r"(?m)^(?!\S+ INFO ).+", server.log)[-60:], sep="\n", file=sys.stderr)
    print(f"\n{'MiB':<9}{'at rest':>9}{'peak':>9}{'ceiling':>9}")
    for each in run.watched:
        sizes = (each.at_rest, each.peak, each.ceiling)
        print(f"{each.name:<9}" + "".join(f"{size / MIB:9,.0f}" for size in sizes))
        if each.peak > each.ceiling:
            run.failures[f"{each.name} passed its ceiling"] += 1
    sys.exit("\n".join(f"{count} x {what}" for what, count in run.failures.items()) or None)


if __name__ == "__main__":
    main()
