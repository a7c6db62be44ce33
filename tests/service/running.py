"""Starts real Antiphon processes for tests and benchmarks."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

ANTIPHON = (sys.executable, "-P", "-m", "antiphon")


def wait_for(condition, seconds=60, what="the condition"):
    """Poll until `condition()` is true, and give its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.05)
    return value


class Process:
    """A command with its output in a file. Leaving the `with` block stops it."""

    def __init__(self, *command, env=None, cwd=None):
        descriptor, self._log = tempfile.mkstemp(suffix=".log")
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=descriptor,
            stderr=subprocess.STDOUT,
            env={**os.environ, **(env or {})},
            cwd=cwd,
        )
        os.close(descriptor)
        self._final_log = None

    @property
    def log(self):
        return self._final_log or Path(self._log).read_text(errors="replace")

    def wait_for_line(self, pattern, seconds=900):
        def found():
            ended = self.process.poll() is not None
            match = re.search(pattern, self.log)
            assert match or not ended, f"it exited with {self.process.returncode}:\n{self.log}"
            return match

        return wait_for(found, seconds, f"{pattern!r} in the log")

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        try:
            self.process.wait(60)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self._final_log = self.log or "\n"
        Path(self._log).unlink(missing_ok=True)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()


class Server(Process):
    """`antiphon serve` on a free port, with this text as its configuration, once it is ready.

    `folder` holds the configuration and the data folder; a temporary one is made if it is None.
    """

    def __init__(self, config="", *flags, folder=None, command="serve", env=None):
        self._temporary = None if folder else tempfile.TemporaryDirectory()
        self.folder = Path(folder or self._temporary.name)
        (self.folder / "antiphon.toml").write_text(config)
        flags = ("--port", 0, "--data-dir", self.folder / "data", *flags)
        config_flag = ("--config", self.folder / "antiphon.toml")
        super().__init__(*ANTIPHON, command, *config_flag, *flags, env=env)
        try:
            word = "ready at" if command == "serve" else "listening on"
            self.url = self.wait_for_line(rf"{word} (http://[\w.:]+)[\n\"]")[1]
        except BaseException:
            self.stop()
            raise
        self.http = httpx.Client(base_url=self.url, timeout=300, trust_env=False)

    @property
    def socket_url(self):
        return self.url.replace("http", "ws", 1)

    @property
    def worker_address(self):
        return self.wait_for_line(r"waiting for workers at (tcp://[\w.:]+)[\n\"]")[1]

    def replicas(self, model):
        status = self.http.get("/v1/status").json()
        models = status["models"] + status["other_models"]
        return [
            replica for entry in models if entry["name"] == model for replica in entry["replicas"]
        ]

    def stop(self):
        super().stop()
        if self._temporary:
            self._temporary.cleanup()
