"""A stream's settings. What a `session.update` leaves out stays as it was, and null resets it."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel

from antiphon.errors import InvalidRequest
from antiphon.gateway.http.bodies import validated
from antiphon.gateway.resources.accounts import current_account
from antiphon.gateway.resources.budget import Reservation
from antiphon.speech.types import TurnDetection
from antiphon_client.types.realtime import Session

AnySession = TypeVar("AnySession", bound=BaseModel)

_SESSION_COPIES = 4  # of its JSON, in memory

_WHOLE_VALUES = ("format", "keyword_weights")  # objects that are replaced, not merged
# OpenAI detects no turns for these, so clients leave `turn_detection` out and commit by themselves.
_MODELS_WITHOUT_VAD = ("gpt-live-transcribe", "gpt-realtime-whisper")


class OtherSessionType(Exception):
    """The client has asked for the other type of session, before it made use of this one."""


def opening(model_name: str) -> Session:
    """The session of a socket whose URL names this model."""
    settings: dict[str, Any] = {"transcription": {"model": model_name}}
    if model_name in _MODELS_WITHOUT_VAD:
        settings["turn_detection"] = None
    return updated(Session(), {"audio": {"input": settings}})


def asks_for(session_type: str, message: dict[str, Any]) -> bool:
    session = message.get("session") if message.get("type") == "session.update" else None
    return isinstance(session, dict) and session.get("type") == session_type


def updated(session: Session, update: object) -> Session:
    return validated(Session, merged(session.model_dump(), check_update(update)), root="session")


async def charged_update(held: Reservation, update: Callable[[], AnySession]) -> AnySession:
    """The new session. `held` never shrinks, since the old one stays if this is then refused."""

    def measured() -> tuple[AnySession, int]:
        session = update()
        return session, _SESSION_COPIES * len(session.model_dump_json())

    account = current_account()
    session, size = await account.run(measured, held.size + account.memory.size)
    held.resize(max(held.size, size))
    return session


def check_update(update: object) -> dict[str, Any]:
    if not isinstance(update, dict):
        raise InvalidRequest("session.update needs a `session` object", param="session")
    if any(key.startswith("input_audio_") or key == "turn_detection" for key in update):
        raise InvalidRequest(
            "this is the beta form of a session; put format, transcription and turn_detection "
            "under session.audio.input",
            param="session",
        )
    return update


def turn_detection(session: Session) -> TurnDetection | None:
    vad = session.audio.input.turn_detection
    return TurnDetection(**vad.model_dump(exclude={"type"})) if vad else None


def merged(current: dict[str, Any], update: dict[str, Any]) -> dict[str, Any]:
    result = dict(current)
    for key, value in update.items():
        if value is None and key != "turn_detection":  # there, null means manual commit
            result.pop(key, None)
        elif type(value) is type(current.get(key)) is dict and key not in _WHOLE_VALUES:
            result[key] = merged(current[key], value)
        else:
            result[key] = value
    return result
