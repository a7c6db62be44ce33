"""Reads what the server sends, with no I/O."""

import json
import warnings
from typing import Any

import httpx
from pydantic import TypeAdapter, ValidationError

from antiphon_client._errors import AccessDenied, ApiError, Busy, NotFound
from antiphon_client.types.response_events import ResponseEvent, StatusEvent
from antiphon_client.types.service import ErrorBody, ErrorDetail
from antiphon_client.types.transcription import TranscriptDelta, TranscriptDone

END_OF_EVENTS = "[DONE]"
EVENTS_CUT_OFF = "the stream was cut off before its end"

_ERRORS = {401: AccessDenied, 403: AccessDenied, 404: NotFound, 429: Busy, 503: Busy}
_RESPONSE_EVENT = TypeAdapter[ResponseEvent](ResponseEvent)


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
