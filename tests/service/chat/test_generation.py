"""The sampling options are the same on the wire, in the client's typing and inside."""

import math
from dataclasses import fields

import pytest
from pydantic import ValidationError

from antiphon.chat.types import GENERATION_RANGES, Generation
from antiphon.gateway.chat.requests import chat_request, completion_requests
from antiphon_client import ChatOptions
from antiphon_client.types.chat import ChatCompletionRequest
from antiphon_client.types.completion import CompletionRequest

OPENAI_HIGHEST = {"temperature": 2}


def test_the_clients_keyword_arguments_are_the_wires_fields():
    no_keywords = {"messages", "stream", "stream_options", "max_completion_tokens"}
    no_keywords |= {f"guided_{kind}" for kind in ("json", "regex", "choice", "grammar")}
    assert (
        ChatOptions.__annotations__.keys()
        == ChatCompletionRequest.model_fields.keys() - no_keywords
    )


def test_every_option_on_the_wire_reaches_the_worker():
    given = {name: kind(min(high, 2)) for name, (kind, _, high) in GENERATION_RANGES.items()}
    given |= {"logit_bias": {7: -1.0}, "stop": ("x",), "ignore_eos": True}
    given |= {"stop_token_ids": (5,), "prompt_logprobs": 1, "skip_special_tokens": False}
    given |= {"include_stop_str_in_output": True}
    assert given.keys() == {field.name for field in fields(Generation)}
    (request,) = completion_requests(CompletionRequest(prompt="a", **given))
    assert request.generation == Generation(**given)
    body = ChatCompletionRequest(messages=[{"role": "user", "content": "a"}])
    assert chat_request(body).generation == Generation()


@pytest.mark.parametrize("name", GENERATION_RANGES)
def test_the_wire_has_the_inner_ranges(name):
    kind, low, high = GENERATION_RANGES[name]
    low = 0 if name == "max_tokens" else low  # which only echoes
    for limit, beyond in ((low, -1), (OPENAI_HIGHEST.get(name, high), 1)):
        if math.isfinite(limit):
            CompletionRequest(prompt="a", **{name: limit})
            with pytest.raises(ValidationError, match=name):
                CompletionRequest(
                    prompt="a", **{name: limit + beyond * (1 if kind is int else 0.01)}
                )
