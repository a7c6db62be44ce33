"""uvicorn, with the gateway's limits on connections."""

import gc
import logging
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from antiphon.config import Limits
from antiphon.gateway.http import connections
from antiphon.gateway.http.connections import ConnectionTable, raise_descriptor_limit
from antiphon.gateway.http.protocols import HttpProtocol, SocketProtocol
from antiphon.gateway.resources.budget import Budget
from antiphon.system.logs import RepeatFilter

BACKLOG = 2048

# asyncio accepts a whole backlog before any of it can be closed, which could use up descriptors.
_ACCEPTED_AT_ONCE = 16
# After each system call, the loop waits this long for a busy thread to let go of the interpreter.
_THREAD_TURN_SECONDS = 0.0002
# Lines that anyone who can connect could have written without end.
_REPEATS = RepeatFilter(
    "closing ",
    "Invalid HTTP request",
    "Invalid UTF-8",
    "Unsupported upgrade",
    "socket.accept()",
    "socket.send()",
)


class HttpServer(uvicorn.Server):
    def __init__(self, app: ASGIApp, limits: Limits, budget: Budget) -> None:
        raise_descriptor_limit(limits.connections)
        for name in (connections.__name__, "uvicorn.error", "asyncio"):
            logging.getLogger(name).addFilter(_REPEATS)
        self._table = ConnectionTable(limits, budget)
        http: Any = partial(HttpProtocol, self._table)
        ws: Any = partial(SocketProtocol, self._table)
        config = uvicorn.Config(
            app,
            http=http,
            ws=ws,
            backlog=_ACCEPTED_AT_ONCE,
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            ws_max_size=limits.socket_message_bytes,
            ws_per_message_deflate=False,
            # A live stream that is held back cannot answer pings; idle ones have a limit.
            ws_ping_timeout=None,
            timeout_keep_alive=connections.KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=1,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        sys.setswitchinterval(_THREAD_TURN_SECONDS)
        gc.freeze()  # a full collection, which stops the loop, then passes over what is loaded
        for listener in sockets or ():
            listener.listen(BACKLOG)  # the kernel's queue stays long

    async def on_tick(self, counter: int) -> bool:
        self._table.close_overdue()
        return await super().on_tick(counter)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # signals belong to the command, which also has workers to stop
