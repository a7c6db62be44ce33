"""Turns every exception into OpenAI's error body."""

import logging

from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse

from antiphon.errors import AntiphonError, InvalidRequest, Overloaded
from antiphon.gateway import metrics
from antiphon.system.logs import request_errors
from antiphon_client.types.service import ErrorBody, ErrorDetail

log = logging.getLogger(__name__)

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    500: {"x-should-retry": "false"},  # OpenAI's SDK would send the same upload twice more
    503: {"Retry-After": "2"},
}


def describe(error: Exception) -> tuple[int, ErrorDetail]:
    """The status and the detail to send. An unexpected exception is logged, not shown."""
    if isinstance(error, HTTPException):
        status, known = error.status_code, AntiphonError(error.detail)
    elif isinstance(error, AntiphonError):
        status, known = error.status, error
    else:
        log.error("a request failed", exc_info=error)
        status, known = 500, AntiphonError("the gateway failed; its log has more")
    # Its frames hold the request's body, in cycles that only a full collection would free.
    error.__traceback__ = error.__cause__ = error.__context__ = None
    metrics.ERRORS.labels(status).inc()
    kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    message = known.message.encode(errors="replace").decode()
    if not isinstance(error, HTTPException):
        request_errors.get([])[:] = [message]
    return status, ErrorDetail(message=message, type=kind, param=known.param, code=known.code)


def error_response(error: Exception) -> JSONResponse:
    status, detail = describe(error)
    headers = error.headers if isinstance(error, HTTPException) else _HEADERS.get(status)
    if isinstance(error, Overloaded):
        headers = {"Retry-After": str(error.retry_after)}
    return JSONResponse(ErrorBody(error=detail).model_dump(), status, headers)


async def handle_error(connection: HTTPConnection, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException) and error.status_code in (404, 405):
        route = f"{connection.scope.get('method')} {connection.url.path[:200]}"
        error = HTTPException(error.status_code, f"there is no route {route}", error.headers)
    return error_response(error)


def invalid_fields(error: ValidationError, root: str = "") -> InvalidRequest:
    """Where a union has failed, the problem of the member that got furthest with the value."""
    problems = error.errors(include_url=False)
    field = problems[0]["loc"][:1]
    problem = max(
        (p for p in problems if p["loc"][:1] == field),
        key=lambda p: (len(p["loc"]), not p["type"].endswith("_type")),
    )
    param = root
    for step in problem["loc"]:
        if isinstance(step, int):
            param += f"[{step}]"
        elif "[" not in step and step not in ("str", "constrained-str"):  # a union member's label
            param += f".{step[:200]}" if param else step[:200]
    cause = problem["msg"].removeprefix("Value error, ").replace(" after validation", "")
    code = problem["type"] if problem["type"] == "unsupported_parameter" else None
    return InvalidRequest(f"{param or 'the body'}: {cause}", param=param or None, code=code)


def unsupported_field(name: str) -> InvalidRequest:
    return InvalidRequest(f"`{name}` is not supported", param=name, code="unsupported_parameter")


def unknown_field(name: str, hint: str) -> InvalidRequest:
    message = f"`{name[:200]}` is not a known field.{hint}"
    return InvalidRequest(message, param=name[:200], code="unknown_parameter")
