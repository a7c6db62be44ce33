"""Real commands, and real signals at their worst moments."""

import signal
import subprocess
import sys

import pytest

from tests.service.gateway.chat_scripts import QUESTION, stalls_after_a_word
from tests.service.scripted import ScriptedWorker, start_gateway


def antiphon(folder, preparation, *arguments):
    program = f"""
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
{preparation}
from antiphon.__main__ import main
main()
"""
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_build_that_is_ended_as_it_writes_leaves_no_partial_file(tmp_path, number):
    (tmp_path / "text.txt").write_text("The cats sleep.")
    before_the_rename = f"os.fsync = lambda _: signal.raise_signal({number})"
    build = ("lm", "build", "text.txt", "--model", "none", "-o", "lm.alm")
    ended = antiphon(tmp_path, before_the_rename, *build)
    assert (ended.returncode, "Writing" in ended.stderr) == (128 + number, True)
    assert [path.name for path in tmp_path.iterdir()] == ["text.txt"]


@pytest.mark.parametrize("module", ["typer", "uvicorn"])
def test_ctrl_c_during_the_imports_gives_no_traceback(tmp_path, module):
    hook = f"lambda event, on: event == 'import' and on[0] == {module!r} and signal.raise_signal(2)"
    ended = antiphon(tmp_path, f"sys.addaudithook({hook})", "gateway", "--port", "0")
    assert (ended.returncode, ended.stderr) == (130, "")


def test_sighup_drains_the_gateway_however_often_it_comes():
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    with start_gateway() as gateway:
        signal.signal(signal.SIGHUP, inherited)
        worker = ScriptedWorker(gateway, "slow", "chat", stalls_after_a_word).__enter__()
        body = QUESTION | {"stream": True}
        with gateway.http.stream("POST", "/v1/chat/completions", json=body):
            gateway.process.send_signal(signal.SIGHUP)
            gateway.wait_for_line("stopping, with 1 requests in flight")
            gateway.process.send_signal(signal.SIGHUP)
            assert gateway.http.get("/ready").status_code == 503
            assert worker.running
        assert gateway.process.wait(60) == 0
        worker.leave()
