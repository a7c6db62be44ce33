"""Who may call: keys, origins and rates."""

import ipaddress
import math
import time
from functools import partial
from urllib.parse import unquote

from cachetools import LRUCache
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from antiphon.config import Settings
from antiphon.errors import AntiphonError, Forbidden, Overloaded, Unauthorized
from antiphon.gateway import metrics
from antiphon.gateway.http.error_responses import error_response
from antiphon.gateway.identity import Caller, KeyRing, caller_at, caller_label
from antiphon.gateway.playground_routes import is_page
from antiphon.system.callers import caller_id

# A browser cannot set a socket's headers, so it offers its key as a subprotocol. What the name of
# one cannot hold, such as base64's `/` and `=`, is percent-encoded.
KEY_PROTOCOL = "openai-insecure-api-key."

_OPEN_PATHS = ("/health", "/ready", "/openapi.json")
_READING = ("GET", "HEAD", "OPTIONS")
_ADMINS_OWN = {
    "/v1/lms": "LMs",
    "/v1/keywords": "keyword lists",
    "/v1/load_lora_adapter": "adapters",
    "/v1/unload_lora_adapter": "adapters",
}
_CALLERS_REMEMBERED = 50_000  # of about 300 bytes each


class RateLimit:
    """A token bucket: a caller may spend a minute's requests at once, and regains them evenly."""

    def __init__(self, per_minute: int | None) -> None:
        self._per_minute = per_minute
        self._full_at = LRUCache[str, float](_CALLERS_REMEMBERED)

    def spend(self, caller: str, now: float) -> None:
        if not self._per_minute:
            return
        full_at = max(now, self._full_at.get(caller, now)) + 60 / self._per_minute
        if (wait := full_at - now - 60) > 1e-6:
            raise Overloaded(
                f"this key has passed {self._per_minute} requests a minute "
                "(limits.requests_per_minute)",
                code="rate_limit_exceeded",
                retry_after=math.ceil(wait),
            )
        self._full_at[caller] = full_at


class AccessControl:
    """Middleware. It leaves `state.spend` in the scope, for a socket's later requests."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._keys = KeyRing(settings)
        self._has_admin_key = bool(settings.admin_key)
        self._origins = settings.http.allowed_origins
        self._trusts_any_host = self._keys.is_required or settings.allow_unauthenticated
        self._rate = RateLimit(settings.limits.requests_per_minute)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        try:
            self._check(HTTPConnection(scope))
        except AntiphonError as error:
            app = error_response(error)
        await app(scope, receive, send)

    def _check(self, connection: HTTPConnection) -> None:
        path, method = connection.scope["path"], connection.scope.get("method")
        if path in _OPEN_PATHS or is_page(path):
            return
        self._check_origin(connection)
        caller = self._keys.find(_presented_key(connection))
        if self._keys.is_required and not caller:
            message = "this service needs a valid API key, as `Authorization: Bearer KEY`"
            raise Unauthorized(message, code="invalid_api_key")
        caller = caller or caller_at(connection.client.host if connection.client else "")
        caller_id.set(caller.id)
        caller_label.set(caller.label)
        for prefix, what in _ADMINS_OWN.items():
            if path.startswith(prefix) and method not in _READING and not caller.is_admin:
                self._refuse_change(what)
        connection.state.spend = partial(self._spend, caller)
        if method not in _READING:
            connection.state.spend()

    def _spend(self, caller: Caller) -> None:
        self._rate.spend(caller.id, time.monotonic())
        metrics.KEY_REQUESTS.labels(caller.label).inc()

    def _refuse_change(self, what: str) -> None:
        if self._has_admin_key:
            raise Forbidden(f"changing {what} needs the admin key", code="admin_key_required")
        if self._keys.is_required:
            message = f"changing {what} needs an admin key, and none is set (ANTIPHON_ADMIN_KEY)"
            raise Forbidden(message, code="admin_key_required")

    def _check_origin(self, connection: HTTPConnection) -> None:
        origin = connection.headers.get("origin", "").lower()
        if not origin or origin in self._origins or "*" in self._origins:
            return
        host = connection.headers.get("host", "").lower()
        # Any site can point its own name at 127.0.0.1, so with no key a name proves nothing.
        if origin.partition("://")[2] == host and (self._trusts_any_host or _is_not_a_name(host)):
            return
        raise Forbidden(
            f"pages from {origin[:200]!r} may not use this service (http.allowed_origins)",
            code="origin_not_allowed",
        )


def _presented_key(connection: HTTPConnection) -> str:
    scheme, _, key = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return key.strip()
    offered = (name for name in connection.scope.get("subprotocols", ()) if KEY_PROTOCOL in name)
    return unquote(str(next(offered, "")).strip().removeprefix(KEY_PROTOCOL))


def _is_not_a_name(host: str) -> bool:
    address = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        ipaddress.ip_address(address)
    except ValueError:
        return address == "localhost" or address.endswith(".localhost")
    return True
