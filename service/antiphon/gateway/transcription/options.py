"""From a request's decoding fields to what a worker is told, for files and live streams alike."""

from contextlib import ExitStack
from dataclasses import replace

import msgspec
from babel import Locale

from antiphon.config import Limits
from antiphon.errors import InvalidRequest
from antiphon.gateway.state import Gateway
from antiphon.link.messages import ModelInfo
from antiphon.speech.types import NO_LM, DecodeOptions
from antiphon_client.types.transcription import DecodingFields

# The names that `verbose_json` reports, and that people type in place of a code.
_LANGUAGE_NAMES: dict[str, str] = {
    code: name.lower() for code, name in Locale("en").languages.items() if len(code) == 2
}
_LANGUAGE_CODES = {name: code for code, name in _LANGUAGE_NAMES.items()}


def decode_options(
    fields: DecodingFields, model: ModelInfo, gateway: Gateway, held: ExitStack
) -> DecodeOptions:
    """Check the fields and look up the LM, whose present version `held` keeps until it closes."""
    resolved = {"lm": None, "languages": _expected_languages(fields, model)}
    options = msgspec.convert(dict(fields) | resolved, DecodeOptions)
    _check_limits(options, gateway.limits)
    if (name := fields.lm or model.default_lm or NO_LM) == NO_LM:
        return options
    lm = gateway.lms.get(name)
    held.enter_context(gateway.lms.holding(lm))
    return replace(
        options,
        lm=lm.ref,
        lm_weight=lm.weight if options.lm_weight is None else options.lm_weight,
        word_bonus=lm.word_bonus if options.word_bonus is None else options.word_bonus,
    )


def language_name(detected: str | None, options: DecodeOptions, model: ModelInfo) -> str:
    """The language to report: the detected one, the caller's, or the model's only one."""
    only = model.languages if len(model.languages) == 1 else ()
    code = detected or next(iter(options.languages or only), "unknown")
    return _LANGUAGE_NAMES.get(code, code)


def _expected_languages(fields: DecodingFields, model: ModelInfo) -> list[str]:
    """Those that were named and that the model knows. Raises if it knows none of them."""
    named = [name.strip().lower() for name in (fields.language or "", *fields.languages)]
    asked = [
        _LANGUAGE_CODES.get(name) or name.replace("_", "-").partition("-")[0]
        for name in named
        if name not in ("", "auto")
    ]
    known = [code for code in asked if code in model.languages or not model.languages]
    if asked and not known:
        raise InvalidRequest(
            f"the model {model.name!r} does not know the language {asked[0][:50]!r}; "
            f"it knows: {', '.join(model.languages)}",
            param="language",
            code="unsupported_language",
        )
    return list(dict.fromkeys(known))


def _check_limits(fields: DecodeOptions, limits: Limits) -> None:
    n_best = fields.n_best
    phrases = {*fields.keywords, *fields.keyword_weights}
    longest = max(map(len, phrases), default=0)
    items = sum(map((fields.prompt or "").count, ",;\n\t|•、，；"))
    prompt_limit = limits.keywords * limits.keyword_length
    for param, what, count, most, setting in (
        ("keywords", "keywords", len(phrases), limits.keywords, "keywords"),
        ("keywords", "characters in a keyword", longest, limits.keyword_length, "keyword_length"),
        ("prompt", "characters in the prompt", len(fields.prompt or ""), prompt_limit, "keywords"),
        ("prompt", "separators in the prompt", items, limits.keywords, "keywords"),
        ("beam_size", "hypotheses", fields.beam_size or 1, limits.beam_size, "beam_size"),
        ("n_best", "alternatives", n_best, limits.beam_size, "beam_size"),
    ):
        if count > most:
            message = f"{count:,} {what} are more than the {most:,} allowed (limits.{setting})"
            raise InvalidRequest(message, param=param)
    if fields.beam_size and n_best > fields.beam_size:
        message = f"n_best={n_best} needs a beam_size of at least {n_best}"
        raise InvalidRequest(message, param="n_best")
