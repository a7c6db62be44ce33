"""Reads what the server sends, with no I/O."""

import json
import os
import socket
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx
from pydantic import TypeAdapter, ValidationError
from websockets.exceptions import InvalidStatus, WebSocketException

from antiphon_client._errors import (
    AccessDenied,
    ApiError,
    Busy,
    ClientError,
    ConnectionFailed,
    NotFound,
    TimedOut,
)
from antiphon_client.types.response_events import ResponseEvent, StatusEvent
from antiphon_client.types.service import ErrorBody, ErrorDetail
from antiphon_client.types.transcription import TranscriptDelta, TranscriptDone

END_OF_EVENTS = "[DONE]"
EVENTS_CUT_OFF = "the stream was cut off before its end"

_ERRORS = {401: AccessDenied, 403: AccessDenied, 404: NotFound, 429: Busy, 503: Busy}
_RESPONSE_EVENT = TypeAdapter[ResponseEvent](ResponseEvent)


class Unreachable(ConnectionFailed):
    """No connection was made, so nothing was sent."""


def api_error(status: int, body: bytes, retry_after: str | None) -> ApiError:
    try:
        detail = ErrorBody.model_validate_json(body).error
    except ValidationError:  # a proxy's page, or some other server
        detail = ErrorDetail(message=f"the server answered with status {status}", type="unknown")
    seconds = float(retry_after) if retry_after and retry_after.isdecimal() else None
    return _ERRORS.get(status, ApiError)(detail.message, status, detail.param, detail.code, seconds)


def pass_on_warnings(response: httpx.Response) -> None:
    """Those of a body that has no field for them become Python's warnings."""
    for warning in json.loads(response.headers.get("Antiphon-Warnings", "[]")):
        warnings.warn(warning, stacklevel=4)  # past `_text` and the client's method


def read_event(payload: str | bytes) -> dict[str, Any]:
    """An event's JSON, unless it reports a failure of the whole request."""
    event: dict[str, Any] = json.loads(payload)
    if "error" in event and event.get("type", "error") == "error":
        detail, status = ErrorBody.model_validate(event).error, event.get("status")
        raise _ERRORS.get(status or 0, ApiError)(detail.message, status, detail.param, detail.code)
    return event


def response_event(event: dict[str, Any]) -> ResponseEvent:
    """Raises if it says that the response has failed."""
    read = _RESPONSE_EVENT.validate_python(event)
    if isinstance(read, StatusEvent) and (error := read.response.error):
        raise ApiError(error.message, code=error.code)
    return read


def ends_response(event: ResponseEvent) -> bool:
    return isinstance(event, StatusEvent) and event.response.status != "in_progress"


def transcript_event(event: dict[str, Any]) -> TranscriptDelta | TranscriptDone:
    return (TranscriptDelta if "delta" in event else TranscriptDone).model_validate(event)


@contextmanager
def proxy_errors() -> Iterator[None]:
    """httpx reads the environment's proxies when its client is made."""
    try:
        yield
    except (ImportError, ValueError, httpx.InvalidURL) as error:
        cause = error if isinstance(error, ImportError) else "it is no http:// or socks5:// address"
        raise ClientError(f"the proxy in {_proxy_variables()} cannot be used: {cause}") from error


def uses_proxies(host: str) -> bool:
    return host not in ("127.0.0.1", "localhost", "::1")


def _proxy_variables() -> str:
    known = ("all_proxy", "http_proxy", "https_proxy")
    return " or ".join(
        name for name, value in os.environ.items() if value and name.lower() in known
    )


def _unreachable(url: str, error: Exception) -> Unreachable:
    address = httpx.URL(url)
    proxied = uses_proxies(address.host) and getproxies().keys() & {"all", address.scheme}
    through = proxied and not proxy_bypass(address.host)
    route = f" through the proxy in {_proxy_variables()}" if through else ""
    return Unreachable(f"cannot reach {url}{route}: {error}")


@contextmanager
def http_errors(url: str) -> Iterator[None]:
    try:
        yield
    except (httpx.ConnectError, httpx.ProxyError) as error:
        raise _unreachable(url, error) from error
    except httpx.TimeoutException as error:
        raise TimedOut(f"{url} did not answer in time") from error
    except httpx.TransportError as error:
        raise ConnectionFailed(f"the connection to {url} was cut off: {error}") from error
    except (ValidationError, json.JSONDecodeError) as error:
        raise ApiError(f"the answer from {url} is not Antiphon's; check the address") from error


@contextmanager
def socket_errors(url: str) -> Iterator[None]:
    try:
        yield
    except InvalidStatus as error:
        answer = error.response
        retry_after = answer.headers.get("Retry-After")
        raise api_error(answer.status_code, bytes(answer.body), retry_after) from error
    except (ConnectionRefusedError, socket.gaierror, ImportError) as error:  # the last: SOCKS
        raise _unreachable(url, error) from error
    except TimeoutError as error:
        raise TimedOut(f"{url} did not answer in time") from error
    except (WebSocketException, OSError) as error:
        raise ConnectionFailed(f"the connection to {url} was cut off: {error}") from error
