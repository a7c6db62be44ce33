"""A newcomer's first minutes: the README's two commands in a fresh clone, with empty caches.

    python -m benchmarks.first_start

It clones the last commit, and needs Linux and 10 GB of disk. Downloads are what the machine's
network interfaces received. Memory is the proportional set size of all the command's processes.
"""

import argparse
import os
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from antiphon import clips

_REPOSITORY = Path(__file__).resolve().parent.parent
_MOST_SECONDS = 3600
_CACHE_VARIABLES = (
    "HF_HUB_CACHE",
    "NUMBA_CACHE_DIR",
    "PIP_CACHE_DIR",
    "XDG_CACHE_HOME",
    "XDG_DATA_HOME",
)


def received_bytes() -> int:
    interfaces = psutil.net_io_counters(pernic=True)
    return sum(each.bytes_recv for name, each in interfaces.items() if name != "lo")


def memory_below(process: psutil.Process) -> int:
    total = 0
    for child in process.children(recursive=True):
        with suppress(psutil.Error):
            total += child.memory_full_info().pss
    return total


@contextmanager
def measured(step: str) -> Iterator[None]:
    peak, done = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.5):
            peak = max(peak, memory_below(psutil.Process()))

    threading.Thread(target=watch, daemon=True).start()
    start, received = time.perf_counter(), received_bytes()
    try:
        yield
    finally:
        done.set()
    seconds, downloaded = time.perf_counter() - start, received_bytes() - received
    print(f"{step:44}{seconds:8.1f}{downloaded / 1e6:14,.0f}{peak / 2**20:11,.0f}", flush=True)


def run_until_transcript(step: str, clone: Path, environment: dict[str, str]) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, files = f"http://127.0.0.1:{port}", {"file": clips.MEDICINES.path.read_bytes()}
    with (clone / "serve.log").open("w") as log:
        make = subprocess.Popen(
            ["make", "run", f"ARGS=--port {port}"],
            cwd=clone,
            env=environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        with measured(step):
            deadline = time.monotonic() + _MOST_SECONDS
            while make.poll() is None and time.monotonic() < deadline:
                with suppress(httpx.HTTPError):
                    reply = httpx.post(f"{url}/v1/audio/transcriptions", files=files, timeout=600)
                    if reply.raise_for_status().json()["text"]:
                        return
                time.sleep(0.25)
            raise SystemExit((clone / "serve.log").read_text())
    finally:
        started = psutil.Process().children(recursive=True)
        with suppress(ProcessLookupError):
            os.killpg(make.pid, signal.SIGINT)
        psutil.wait_procs(started)


def main() -> None:
    argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    ).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        clone = Path(folder, "antiphon")
        subprocess.run(["git", "clone", "--quiet", _REPOSITORY, clone], check=True)
        environment = os.environ | {name: f"{folder}/{name}" for name in _CACHE_VARIABLES}

        def make(step: str, target: str) -> None:
            with measured(step):
                command = ["make", "-C", clone, target]
                subprocess.run(command, env=environment, check=True, capture_output=True)

        print(f"{'':44}{'seconds':>8}{'download, MB':>14}{'peak, MiB':>11}")
        make("make run: installing", ".venv/installed")
        run_until_transcript("make run: from then to the first transcript", clone, environment)
        make("make demo", "demo")
        run_until_transcript("a later make run, to its first transcript", clone, environment)
        make("a later make demo", "demo")


if __name__ == "__main__":
    main()
