"""From a request's decoding fields to what a worker is told, for files and live streams alike."""

from contextlib import ExitStack

from antiphon.config import Limits
from antiphon.errors import InvalidRequest
from antiphon.gateway.state import Gateway
from antiphon.link.messages import ModelInfo
from antiphon.speech.types import NO_LM, DecodeOptions
from antiphon_client.types.transcription import DecodingFields

# The names that `verbose_json` reports, and that people type in place of a code.
_LANGUAGE_NAMES = {
    "ar": "arabic", "de": "german", "en": "english", "es": "spanish", "fr": "french",
    "hi": "hindi", "it": "italian", "ja": "japanese", "ko": "korean", "nl": "dutch",
    "pl": "polish", "pt": "portuguese", "ru": "russian", "sv": "swedish", "tr": "turkish",
    "uk": "ukrainian", "zh": "chinese",
}  # fmt: skip
_LANGUAGE_CODES = {name: code for code, name in _LANGUAGE_NAMES.items()}


def decode_options(
    fields: DecodingFields, model: ModelInfo, gateway: Gateway, held: ExitStack, n_best: int = 1
) -> DecodeOptions:
    """Check the fields and look up the LM, whose present version `held` keeps until it closes."""
    _check_limits(fields, n_best, gateway.limits)
    name = fields.lm or model.default_lm or NO_LM
    lm = None if name == NO_LM else gateway.lms.get(name)
    weight, bonus = fields.lm_weight, fields.word_bonus
    if lm:
        held.enter_context(gateway.lms.holding(lm))
        weight = lm.weight if weight is None else weight
        bonus = lm.word_bonus if bonus is None else bonus
    return DecodeOptions(
        lm=lm.ref if lm else None,
        lm_weight=weight,
        word_bonus=bonus,
        beam_size=fields.beam_size,
        n_best=n_best,
        keywords=tuple(fields.keywords),
        keyword_weights=fields.keyword_weights,
        prompt=fields.prompt,
    )


def spoken_language(fields: DecodingFields, model: ModelInfo) -> str:
    """The language to report. Raises if the model knows none of those that were named."""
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
    code = known[0] if known else model.languages[0] if len(model.languages) == 1 else "unknown"
    return _LANGUAGE_NAMES.get(code, code)


def _check_limits(fields: DecodingFields, n_best: int, limits: Limits) -> None:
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
