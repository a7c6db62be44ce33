"""A conversation's settings, and those of one response."""

from typing import Any

from antiphon.errors import InvalidRequest
from antiphon.gateway.http.bodies import validated
from antiphon.gateway.realtime.session import check_update, merged
from antiphon_client.types.conversation import ConversationSession, ResponseSettings
from antiphon_client.types.speech import name_of


def updated_session(session: ConversationSession, update: object) -> ConversationSession:
    changes = check_update(update)
    _refuse_stored_prompt(changes, "session")
    return validated(ConversationSession, merged(session.model_dump(), changes), root="session")


def response_settings(session: ConversationSession, given: object) -> ResponseSettings:
    if not isinstance(given, dict | None):
        raise InvalidRequest("`response` must be an object", param="response")
    _refuse_stored_prompt(given or {}, "response")
    changes = _without_nulls(given or {})
    return validated(ResponseSettings, merged(session.model_dump(), changes), root="response")


def shown(session: ConversationSession) -> dict[str, Any]:
    """In the forms that every client can read back: Pipecat stops at any other."""
    fields = session.model_dump(exclude_none=True)
    audio_input = fields["audio"]["input"]
    audio_input.setdefault("turn_detection", None)
    audio_input["transcription"] = session.audio.input.transcription.model_dump(
        include={"model", "language", "prompt"}, exclude_none=True
    )
    fields["audio"]["output"]["voice"] = name_of(session.audio.output.voice)
    if not isinstance(session.tool_choice, str):
        fields["tool_choice"] = "required"
    return fields


def _without_nulls(given: dict[str, Any]) -> dict[str, Any]:
    """For a response, null leaves a setting as the session has it."""
    return {
        name: _without_nulls(value)
        if name in ("audio", "output") and type(value) is dict
        else value
        for name, value in given.items()
        if value is not None
    }


def _refuse_stored_prompt(given: dict[str, Any], root: str) -> None:
    if given.get("prompt"):
        message = "no prompts are stored here: give its text as `instructions`"
        raise InvalidRequest(message, param=f"{root}.prompt", code="unsupported_parameter")
