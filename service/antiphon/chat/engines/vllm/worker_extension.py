"""What runs inside each of vLLM's ranks, as a base of its worker class.

A rank imports this before it loads its weights, and from then on it ends when Antiphon's worker
does. Left to itself, vLLM would outlive a killed worker and keep its GPUs.
"""

import multiprocessing
import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal

import psutil

OWNER_VARIABLE = "ANTIPHON_ENGINE_OWNER"  # the pid of the worker


class WorkerExtension:
    """vLLM calls these methods by name, and supplies the attributes."""

    rank: int
    model_runner: Any

    def describe_rank(self) -> dict[str, Any]:
        model = self.model_runner.get_model()
        stack = next((part for part in model.modules() if hasattr(part, "start_layer")), None)
        return {
            "rank": self.rank,
            "pid": os.getpid(),
            "parent": os.getppid(),
            "layers": None if stack is None else f"{stack.start_layer}-{stack.end_layer - 1}",
            "weight_bytes": sum(weight.nbytes for weight in model.parameters()),
        }


def state(process: psutil.Process) -> Literal["running", "suspended", "gone"]:

    try:
        status = process.status() if process.is_running() else psutil.STATUS_DEAD
    except psutil.NoSuchProcess:
        return "gone"
    if status in (psutil.STATUS_DEAD, psutil.STATUS_ZOMBIE):
        return "gone"
    return "suspended" if status == psutil.STATUS_STOPPED else "running"


def kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _exit_after(pid: int) -> None:
    try:
        with suppress(psutil.NoSuchProcess):
            owner = psutil.Process(pid)
            while state(owner) != "gone":
                time.sleep(0.5)
        others = psutil.Process().children(recursive=True)
        # The scheduler, if it is a process apart, can linger after its ranks have gone.
        parent = multiprocessing.parent_process()
        if parent and parent.pid != pid and parent.is_alive():
            with suppress(psutil.NoSuchProcess):
                others.append(psutil.Process(parent.pid))
        kill(others)
    finally:
        os._exit(1)


if (_owner := int(os.environ.get(OWNER_VARIABLE, os.getpid()))) != os.getpid():
    threading.Thread(target=_exit_after, args=(_owner,), name="owner-watch", daemon=True).start()
