"""The languages that a request names, and the one that its response reports."""

from collections.abc import Sequence

from babel import Locale

from antiphon.errors import InvalidRequest
from antiphon.link.messages import ModelInfo
from antiphon.speech.language_codes import short_code
from antiphon.speech.types import DecodeOptions
from antiphon_client.types.transcription import DecodingFields

# The names that `verbose_json` reports, and that people type in place of a code.
_LANGUAGE_NAMES: dict[str, str] = {
    code: name.lower()
    for code, name in Locale("en").languages.items()
    if len(code) == 2 or code in ("haw", "yue")  # Whisper's two that have no shorter code
}
_LANGUAGE_CODES = {name: code for code, name in _LANGUAGE_NAMES.items()}


def asked_languages(fields: DecodingFields) -> list[str]:
    named = [name.strip().lower() for name in (fields.language or "", *fields.languages)]
    return [
        _LANGUAGE_CODES.get(name) or short_code(name) for name in named if name not in ("", "auto")
    ]


def known_languages(asked: Sequence[str], model: ModelInfo) -> list[str]:
    """A model that lists no languages is taken to know any."""
    return [code for code in dict.fromkeys(asked) if code in model.languages or not model.languages]


def expected_languages(fields: DecodingFields, model: ModelInfo) -> list[str]:
    """Those that were named and that the model knows. Raises if it knows none of them."""
    asked = asked_languages(fields)
    known = known_languages(asked, model)
    if asked and not known:
        raise InvalidRequest(
            f"the model {model.name!r} does not know the language {asked[0][:50]!r}; "
            f"it knows: {', '.join(model.languages)}",
            param="language",
            code="unsupported_language",
        )
    return known


def language_name(detected: str | None, options: DecodeOptions, model: ModelInfo) -> str:
    """The language to report: the detected one, the caller's, or the model's only one."""
    only = model.languages if len(model.languages) == 1 else ()
    code = detected or next(iter(options.languages or only), "unknown")
    return _LANGUAGE_NAMES.get(code, code)
