"""From a request's decoding fields to what a worker is told, for files and live streams alike."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace

import msgspec

from antiphon.config import Limits, LmWeights
from antiphon.errors import InvalidRequest
from antiphon.gateway.languages import expected_languages
from antiphon.gateway.resources.accounts import current_account
from antiphon.gateway.state import GatewayState
from antiphon.link.messages import ModelInfo
from antiphon.speech.types import NO_LM, DecodeOptions, Task
from antiphon.stored_keywords import NO_LIST
from antiphon_client.types.transcription import DecodingFields
from antiphon_kernels.text.lists import looks_like_list


async def decode_options(
    fields: DecodingFields,
    model: ModelInfo,
    gateway: GatewayState,
    held: ExitStack,
    task: Task = "transcribe",
) -> DecodeOptions:
    """Check the fields and look up the LM, whose present version `held` keeps until it closes."""
    if task == "translate" and not model.translates:
        raise InvalidRequest(
            f"the model {model.name!r} cannot translate; a multilingual Whisper such as "
            "openai/whisper-small can, but not a turbo or distilled one",
            param="model",
            code="unsupported_task",
        )
    resolved = {"lm": None, "task": task, "languages": expected_languages(fields, model)}
    options = msgspec.convert(dict(fields) | resolved, DecodeOptions)
    check_limits(options, gateway.limits)
    if (listed := fields.keyword_list or model.default_keyword_list or NO_LIST) != NO_LIST:
        stored = await gateway.stored_keywords(listed, "keyword_list")
        own = options.keyword_weights
        merged = await current_account().run(lambda: {**stored, **own})
        options = replace(options, keyword_weights=merged)
    if (name := fields.lm or model.default_lm or NO_LM) == NO_LM:
        return options
    lm = await gateway.lms.latest(name)
    held.enter_context(gateway.lms.holding(lm))
    weights = LmWeights(options.lm_weight, options.word_bonus).over(lm.weights_for(model))
    return replace(options, lm=lm.ref, lm_weight=weights.weight, word_bonus=weights.word_bonus)


def keyword_warnings(fields: DecodingFields) -> list[str]:
    return list_warnings((*fields.keywords, *fields.keyword_weights))


def list_warnings(keywords: Iterable[str]) -> list[str]:
    """Of the first keyword that may have been meant as several."""
    for keyword in filter(looks_like_list, keywords):
        return [
            f"the keyword {keyword!r} looks like a list, but only matches as a whole; "
            "give each term as a keyword of its own"
        ]
    return []


def check_limits(fields: DecodeOptions, limits: Limits) -> None:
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
