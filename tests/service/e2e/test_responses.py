from typing import Literal

import pytest
from openai import BadRequestError
from openai.types.responses import Response
from pydantic import BaseModel

from tests.service.response_checks import streamed

QUESTION = "What is the capital of France?"


def test_plain_and_streamed_responses_are_the_chat_completion(sdk, client, service):
    request = {"model": "gpt-5", "input": QUESTION, "max_output_tokens": 20}
    chat = client.chat(QUESTION, max_tokens=20)
    plain = sdk.responses.create(**request, reasoning={"effort": "low"})
    with sdk.responses.stream(**request) as stream:
        text = "".join(event.delta for event in stream if event.type.endswith("text.delta"))
        final = stream.get_final_response()
    assert "Paris" in text
    assert (
        Response.model_validate(plain.to_dict()).output_text
        == final.output_text
        == text
        == chat.text
    )
    assert (plain.model, plain.usage.total_tokens) == ("assistant", chat.usage.total_tokens)

    *_, cut = streamed(service, input=QUESTION, max_output_tokens=3, top_logprobs=2)
    logprobs = cut["response"]["output"][0]["content"][0]["logprobs"]
    assert cut["type"] == "response.incomplete"
    assert [len(entry["top_logprobs"]) for entry in logprobs] == [2, 2, 2]


def test_a_response_is_parsed_by_its_schema(sdk):
    class Capital(BaseModel):
        city: Literal["Lyon", "Paris"]

    response = sdk.responses.parse(model="default", input=QUESTION, text_format=Capital)
    assert response.output_parsed == Capital(city="Paris")


def test_a_chain_longer_than_the_context_goes_on_with_truncation(sdk, client):
    request = {"model": "tiny", "input": "x" * 900, "max_output_tokens": 2}
    for _ in range(2):
        request["previous_response_id"] = sdk.responses.create(**request).id
    with pytest.raises(BadRequestError, match="too long") as refusal:
        sdk.responses.create(**request)
    assert refusal.value.param == "input"
    assert 1800 < sdk.responses.create(**request, truncation="auto").usage.input_tokens < 2048
    turns = [{"role": "user", "content": "x" * 900}] * 3
    assert (
        client.chat(turns, model="tiny", max_tokens=2, truncation="auto").usage.prompt_tokens < 2048
    )
