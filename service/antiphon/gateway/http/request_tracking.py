"""Names, counts and logs each request, and turns new ones away once the gateway drains."""

import asyncio
import logging
import re
import secrets
import time

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from antiphon.errors import Unavailable
from antiphon.gateway import metrics
from antiphon.gateway.http.error_responses import error_response
from antiphon.system.logs import request_errors, request_id

log = logging.getLogger(__name__)

_CALLERS_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)
_PLAIN_PATH = re.compile(r"/v1/[\w./-]{1,80}", re.ASCII)
_QUOTED = re.compile(r"""(?<!\w)(['"]).*?(\1(?!\w)|$)""", re.DOTALL)  # may be the caller's words
_POLLED = ("/health", "/ready", "/metrics", "/v1/status")
_NOT_WORTH_A_LINE = (*_POLLED, "/assets/{name:path}")
_CLIENT_LEFT = 499  # nginx's status for it


class DrainState:
    """The requests in flight, and whether the gateway is stopping."""

    def __init__(self) -> None:
        self.is_requested = False  # it is unready from then on, and may serve on for a while
        self.begun = asyncio.Event()
        self.in_flight = 0

    @staticmethod
    def refusal() -> Unavailable:
        return Unavailable("the service is shutting down", code="shutting_down")

    @staticmethod
    def reconnect_error() -> Unavailable:
        return Unavailable("the service is shutting down: reconnect to go on", code="shutting_down")

    async def finished(self) -> None:
        while self.in_flight:  # noqa: ASYNC110
            await asyncio.sleep(0.02)


class RequestTracker:
    def __init__(self, app: ASGIApp, drain: DrainState) -> None:
        self._app, self._drain = app, drain

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given = Headers(scope=scope).get("x-request-id", "")
        name = given if _CALLERS_ID.fullmatch(given) else secrets.token_hex(8)
        status, began = _CLIENT_LEFT, time.monotonic()

        async def named_send(message: Message) -> None:
            nonlocal status
            if message["type"].endswith(("response.start", "websocket.accept")):
                status = message.get("status", 101)
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", name.encode())]
                if self._drain.is_requested and scope["type"] == "http":
                    # So that the next request goes to another gateway.
                    message["headers"].append((b"connection", b"close"))
            await send(message)

        refuse = self._drain.begun.is_set() and scope["path"] not in _POLLED
        errors: list[str] = []
        request_errors.set(errors)
        app = error_response(self._drain.refusal()) if refuse else self._app
        token = request_id.set(name)
        self._drain.in_flight += 1
        try:
            await app(scope, receive, named_send)
        finally:
            self._drain.in_flight -= 1
            _record(scope, status, time.monotonic() - began, errors)
            request_id.reset(token)


def _record(scope: Scope, status: int, seconds: float, errors: list[str]) -> None:
    route = getattr(scope.get("route"), "path", "other")  # the pattern: no text of the caller's
    method = scope.get("method", "WS")[:10]
    metrics.REQUESTS.labels(route, status).inc()
    metrics.REQUEST_SECONDS.labels(route).observe(seconds)
    fields = {"method": method, "route": route, "status": status, "seconds": round(seconds, 4)}
    level = logging.DEBUG if route in _NOT_WORTH_A_LINE else logging.INFO
    shows_path = _PLAIN_PATH.fullmatch(scope["path"]) and route in ("other", "/v1/lms/{name}")
    path = scope["path"] if shows_path else route
    client = (scope.get("client") or ["an unknown address"])[0]
    fields |= {"path": path, "client": client}
    line = f"{method} {path} {status} in {seconds:.3f} s from {client}"
    if errors:
        fields["error"] = cause = " ".join(_QUOTED.sub("'…'", errors[0][:300]).split())
        line += f": {cause}"
    log.log(level, "%s", line, extra={"fields": fields})
