"""Runs the `antiphon` command as a user does, with none of the caller's own settings."""

import io
import os
import runpy
import shutil
import socket
import subprocess
import sys
import time
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import httpx

import antiphon
import antiphon_client
import antiphon_kernels

API_KEY, ADMIN_KEY = "second-key", "admin-key"


class Outcome(NamedTuple):
    failed: bool
    output: str


class Service(NamedTuple):
    url: str
    http: httpx.Client  # with the admin key
    folder: Path


def environment(**variables):
    """Child processes import the same Antiphon as this one."""
    packages = antiphon, antiphon_client, antiphon_kernels
    path = os.pathsep.join(str(Path(each.__file__).parents[1]) for each in packages)
    kept = {name: value for name, value in os.environ.items() if not name.startswith("ANTIPHON_")}
    if cache := os.environ.get("ANTIPHON_CACHE_DIR"):
        kept["ANTIPHON_CACHE_DIR"] = cache
    return kept | {"PYTHONPATH": path} | {name: str(value) for name, value in variables.items()}


def run(folder, *arguments, **variables):
    """`python -m antiphon` in `folder`. It runs in this process, which saves a second each time."""
    output, status = io.StringIO(), None
    with (
        mock.patch.dict(os.environ, environment(**variables), clear=True),
        mock.patch.object(sys, "argv", ["antiphon", *map(str, arguments)]),
        chdir(folder),
        redirect_stdout(output),
        redirect_stderr(output),
    ):
        try:
            runpy.run_module("antiphon", run_name="__main__")
        except SystemExit as ending:
            status = ending.code
    return Outcome(bool(status), output.getvalue() + (status if isinstance(status, str) else ""))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def started(folder, *arguments, **variables):
    """A command that keeps running. Its output goes to `COMMAND.log` in `folder`."""
    with (folder / f"{arguments[0]}.log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "antiphon", *map(str, arguments)],
            cwd=folder,
            env=environment(**variables),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(60)
        finally:
            process.kill()


def wait_until(condition, folder, *processes):
    deadline = time.monotonic() + 900  # the models may have to be fetched
    while True:
        try:
            if condition():
                return
        except httpx.TransportError:
            pass
        alive = all(process.poll() is None for process in processes)
        logs = "\n".join(log.read_text() for log in folder.glob("*.log"))
        assert alive and time.monotonic() < deadline, logs
        time.sleep(0.1)


def http_client(port, key=ADMIN_KEY):
    headers = {"Authorization": f"Bearer {key}"}
    url = f"http://127.0.0.1:{port}"
    return httpx.Client(base_url=url, headers=headers, timeout=300, trust_env=False)


@contextmanager
def service(release, folder):
    """`serve` on a copy of a release's files. The chat model joins it as a worker of its own."""
    shutil.copytree(release, folder, dirs_exist_ok=True)
    port, link = free_port(), f"tcp://127.0.0.1:{free_port()}"
    serving = {"ANTIPHON_HTTP_PORT": port, "ANTIPHON_WORKERS_LISTEN": link}
    joining = {"ANTIPHON_WORKERS_GATEWAY": link, "ANTIPHON_WORKERS_HEALTH_FILE": folder / "joined"}
    with (
        started(folder, "serve", "--chat-model", "none", **serving) as server,
        http_client(port) as http,
    ):
        wait_until(lambda: http.get("/health").is_success, folder, server)
        with started(folder, "worker", "assistant", **joining) as worker:

            def ready():
                return all(http.get(path).is_success for path in ("/ready", "/v1/models/assistant"))

            wait_until(ready, folder, server, worker)
            yield Service(f"http://127.0.0.1:{port}", http, folder)
