"""vLLM's processes. Runs under its own Python."""

import os
import subprocess
import sys

import psutil
import pytest

from antiphon.errors import Unavailable
from tests.engines.processes import survivors
from tests.service.chat.engines.test_contract import random_prompt, serving

pytestmark = pytest.mark.engines

OWNER = """
import os, signal, sys, time
from tests.service.chat.engines.test_contract import random_prompt, serving

with serving(model=sys.argv[1]) as served:
    signal.signal(signal.SIGINT, lambda *_: None)
    os.killpg(0, signal.SIGINT)  # as a terminal does at Ctrl-C
    time.sleep(3)
    print(len(served.ids(random_prompt(8), max_tokens=4)), "tokens", flush=True)
    input()
"""


def test_a_suspended_rank_fails_its_requests_and_ends_with_the_engine(tiny_llama):
    with serving(model=tiny_llama) as served:
        rank = psutil.Process(served.engine.ranks()[0].pid)
        assert rank.pid != os.getpid()
        processes = [rank, rank.parent()]
        rank.suspend()
        with pytest.raises(Unavailable, match=r"rank 0 .* is suspended"):
            served.ids(random_prompt(8), max_tokens=4)
    assert not survivors(processes, 10)


def test_its_processes_survive_ctrl_c_but_not_a_killed_owner(tiny_llama):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", OWNER, tiny_llama]
    with subprocess.Popen(command, start_new_session=True, **pipes) as owner:
        assert "4 tokens\n" in owner.stdout
        processes = psutil.Process(owner.pid).children(recursive=True)
        owner.kill()
    assert not survivors(processes, 30)
    assert len(processes) >= 2
