"""The entry point of a worker that the supervisor starts, perhaps under another Python.

Standard input is a socket to the supervisor. The worker writes the reason for a failure to it,
and takes its closing as the order to stop, so that no worker outlives a killed gateway.
"""

import logging
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress

import msgspec

from antiphon.errors import AntiphonError
from antiphon.worker.assignment import ASSIGNMENT_VARIABLE, WorkerAssignment
from antiphon.worker.run import run_worker

_GRACE_SECONDS = 5


def main() -> None:
    assignment = msgspec.json.decode(os.environ.pop(ASSIGNMENT_VARIABLE), type=WorkerAssignment)
    lifeline = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # no library may wait for a typed answer
    threading.Thread(target=_stop_with_supervisor, args=(lifeline,), daemon=True).start()
    reason = ""
    try:
        run_worker(assignment)
    except AntiphonError as error:
        reason = error.message
    except Exception as error:
        logging.getLogger("antiphon.worker").exception("the worker failed")
        reason = f"{type(error).__name__}: {error}"
    with suppress(OSError):
        lifeline.sendall(reason.encode(errors="replace")[:8192])
    sys.stderr.flush()
    os._exit(1 if reason else 0)  # a thread stuck on a dead rank must not keep the process


def _stop_with_supervisor(lifeline: socket.socket) -> None:
    with suppress(OSError):
        lifeline.recv(1)
    os.killpg(0, signal.SIGTERM)  # the group holds an engine's own processes too
    time.sleep(_GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
