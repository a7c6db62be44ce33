"""Short-lived processes, for work that needs libraries or memory that the gateway must not hold.

The request is a line of JSON on standard input, and the reply is JSON on standard output.
"""

import asyncio
import os
import sys
import threading
from collections.abc import Callable
from typing import TypeVar

import msgspec

Request = TypeVar("Request")
Reply = TypeVar("Reply")


async def ask_process(module: str, request: object, reply: type[Reply]) -> Reply | None:
    """Run a module that calls `answer_parent`. None if it died. Cancelling this ends it."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", module),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    assert process.stdin and process.stdout
    try:
        process.stdin.write(msgspec.json.encode(request) + b"\n")
        report = await process.stdout.read()
    finally:
        process.stdin.close()  # at which it exits
        await process.wait()
    return msgspec.json.decode(report, type=reply) if report else None


def answer_parent(request: type[Request], work: Callable[[Request], object]) -> None:
    """The whole life of the process."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # no library may wait for a typed answer
    os.dup2(2, 1)  # nor print into the reply
    given = msgspec.json.decode(requests.readline(), type=request)
    threading.Thread(target=_exit_with_parent, args=(requests.fileno(),), daemon=True).start()
    os.nice(10)  # requests come first
    replies.write(msgspec.json.encode(work(given)))
    replies.flush()
    os._exit(0)


def _exit_with_parent(pipe: int) -> None:
    os.read(pipe, 1)
    os._exit(1)
