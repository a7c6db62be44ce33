"""Turns the exceptions of httpx and websockets into the client's own, naming any proxy."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.request import getproxies, proxy_bypass

import httpx
from pydantic import ValidationError
from websockets.exceptions import InvalidStatus, WebSocketException

from antiphon_client._errors import ApiError, ClientError, ConnectionFailed, TimedOut
from antiphon_client._responses import api_error


class Unreachable(ConnectionFailed):
    """No connection was made, so nothing was sent."""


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
