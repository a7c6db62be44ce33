"""Who may call: keys, origins and rates."""

import hashlib
import ipaddress
import math
import secrets
import time
from functools import partial
from urllib.parse import unquote

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from antiphon.config import Settings
from antiphon.errors import AntiphonError, Forbidden, Overloaded, Unauthorized
from antiphon.gateway.http.error_responses import error_response
from antiphon.gateway.playground_routes import is_page

# A browser cannot set a socket's headers, so it offers its key as a subprotocol. What the name of
# one cannot hold, such as base64's `/` and `=`, is percent-encoded.
KEY_PROTOCOL = "openai-insecure-api-key."

_OPEN_PATHS = ("/health", "/ready", "/openapi.json")
_READING = ("GET", "HEAD", "OPTIONS")


class RateLimit:
    """A token bucket: a caller may spend a minute's requests at once, and regains them evenly."""

    def __init__(self, per_minute: int | None) -> None:
        self._per_minute = per_minute
        self._full_at: dict[int | None, float] = {}

    def spend(self, caller: int | None, now: float) -> None:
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
        self._keys = [_hashed(key) for key in settings.api_keys]
        self._admin_key = settings.admin_key and _hashed(settings.admin_key.get_secret_value())
        self._origins = settings.http.allowed_origins
        self._trusts_any_host = bool(self._keys) or settings.allow_unauthenticated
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
        key = _hashed(_presented_key(connection))
        matches = [n for n, known in enumerate(self._keys) if secrets.compare_digest(key, known)]
        is_admin = bool(self._admin_key and secrets.compare_digest(key, self._admin_key))
        if self._keys and not matches and not is_admin:
            message = "this service needs a valid API key, as `Authorization: Bearer KEY`"
            raise Unauthorized(message, code="invalid_api_key")
        if path.startswith("/v1/lms") and method not in _READING and not is_admin:
            self._refuse_lm_change()
        connection.state.spend = partial(self._spend, -1 if is_admin else next(iter(matches), None))
        if method not in _READING:
            connection.state.spend()

    def _spend(self, caller: int | None) -> None:
        self._rate.spend(caller, time.monotonic())

    def _refuse_lm_change(self) -> None:
        if self._admin_key:
            raise Forbidden("changing LMs needs the admin key", code="admin_key_required")
        if self._keys:
            message = "changing LMs needs an admin key, and none is set (ANTIPHON_ADMIN_KEY)"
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


def _hashed(key: str) -> bytes:
    """Hashes have one length, so comparing them shows nothing of a key's."""
    return hashlib.sha256(key.encode()).digest()


def _is_not_a_name(host: str) -> bool:
    address = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        ipaddress.ip_address(address)
    except ValueError:
        return address == "localhost" or address.endswith(".localhost")
    return True
