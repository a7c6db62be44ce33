"""vLLM's request fields and tokenizer routes, on the real service."""

import asyncio
import json
import re

import pytest
import torch
from transformers import AutoTokenizer

from antiphon.chat.json_schemas import MOST_LEVELS
from antiphon.chat.types import DEFAULT_CHAT_MODEL
from antiphon_client import ApiError, AsyncClient
from tests.service.chat.models import CHATML, CONTEXT, byte_tokenizer, load_reference

TINY = {"model": "tiny", "temperature": 0}
BEGUN = [
    {"role": "user", "content": "What is the capital of France?"},
    {"role": "assistant", "content": "The capital of France is"},
]


def test_echo_scores_batches_of_ids_as_transformers_does(sdk, tiny_llama):
    tokenizer, reference = byte_tokenizer(), load_reference(tiny_llama)
    prompts = [tokenizer.encode(text) for text in ("é" * 200, "2EN", "")]  # EOS follows the second
    reply = sdk.completions.create(prompt=prompts, echo=True, logprobs=1, max_tokens=1, **TINY)
    for ids, choice in zip(prompts, reply.choices, strict=True):
        with torch.no_grad():
            rows = reference(torch.tensor([ids])).logits[0].log_softmax(-1)
        expected = rows[range(len(ids)), [*ids[1:], int(rows[-1].argmax())]].tolist()
        first, *values = choice.logprobs.token_logprobs
        assert (first, values) == (None, pytest.approx(expected, abs=2e-3))
        best = [max(top.values()) for top in choice.logprobs.top_logprobs[1:]]
        assert best == pytest.approx(rows.amax(-1).tolist(), abs=2e-3) and best[-1] == values[-1]
        assert choice.text.startswith(tokenizer.decode(ids))
    assert (reply.choices[1].finish_reason, reply.choices[1].logprobs.tokens[-1]) == (
        "stop",
        "</s>",
    )


def test_a_text_is_echoed_as_it_came_whole_or_streamed(client, sdk):
    text = "é" * 150 + "2"
    (whole,) = client.complete(text, echo=True, logprobs=0, **TINY).choices
    assert whole.text == text + "EN"
    assert whole.logprobs.text_offset[:4] == [0, 0, 0, 1]  # BOS, and then two bytes to a letter
    assert whole.logprobs.text_offset[-4:] == [150, 151, 152, 153]
    chunks = list(sdk.completions.create(prompt=text, echo=True, logprobs=0, stream=True, **TINY))
    assert "".join(chunk.choices[0].text for chunk in chunks) == whole.text
    offsets = [at for chunk in chunks for at in chunk.choices[0].logprobs.text_offset]
    assert offsets == whole.logprobs.text_offset

    alone = client.complete(
        "a2", echo=True, max_tokens=0, logprobs=0, add_special_tokens=False, **TINY
    )
    assert (alone.choices[0].text, alone.choices[0].logprobs.tokens) == ("a2", ["a", "2"])
    assert alone.usage.completion_tokens == 0


def test_prompt_logprobs_have_each_token_and_the_best_by_id(client):
    ids = client.tokenize([{"role": "user", "content": "2EN"}], model="tiny").tokens
    first, *scores = client.chat("2EN", prompt_logprobs=1, max_tokens=1, **TINY).prompt_logprobs
    assert first is None and [next(iter(entry)) for entry in scores] == ids[1:]
    assert all(min(each.rank for each in entry.values()) == 1 for entry in scores)
    (scripted,) = scores[ids.index(byte_tokenizer().convert_tokens_to_ids("N")) - 1].values()
    assert (scripted.decoded_token, scripted.rank) == ("N", 1)
    (choice,) = client.complete(ids, prompt_logprobs=1, max_tokens=1, **TINY).choices
    assert choice.prompt_logprobs[-1].keys() == scores[-1].keys() and choice.logprobs is None


def test_what_ends_an_answer(client):
    def answer(**options):
        reply = client.complete("2", max_tokens=9, **TINY | options)
        return reply.choices[0].text, reply.usage.completion_tokens

    assert answer() == ("EN", 2)
    assert answer(stop_token_ids=[byte_tokenizer().convert_tokens_to_ids("N")]) == ("E", 1)
    assert answer(stop="E", include_stop_str_in_output=True) == ("E", 1)
    assert answer(stop="E", min_tokens=1) == ("EN", 2)
    assert answer(min_tokens=9)[1] == 9
    assert answer(ignore_eos=True, skip_special_tokens=False)[0].startswith("EN</s>")


def test_a_final_message_is_continued_in_the_template_s_own_tokens(client):
    tokenizer = AutoTokenizer.from_pretrained(DEFAULT_CHAT_MODEL)
    for flag in ("continue_final_message", "add_generation_prompt"):
        for value in (True, False):
            options = {"add_generation_prompt": False} | {flag: value}
            expected = tokenizer.apply_chat_template(BEGUN, **options)["input_ids"]
            assert client.tokenize(BEGUN, **options).tokens == expected
    assert client.chat(BEGUN, continue_final_message=True, max_tokens=1).text == " Paris"


@pytest.mark.parametrize("form", ["structured_outputs", "guided"])
@pytest.mark.parametrize(
    ("kind", "value", "pattern"),
    [
        ("regex", r"\d{3}-[a-f]", r"\d{3}-[a-f]"),
        ("choice", ["<|im_end|>", "<think"], r"<\|im_end\|>|<think"),
        ("grammar", 'root ::= "(" [xy] ")"', r"\([xy]\)"),
        ("json", {"enum": [[1, 2]]}, r"\[1, 2\]"),
        ("json", json.dumps({"const": {"a": None}}), '{"a": null}'),
    ],
)
def test_structured_outputs_in_both_forms(sdk, form, kind, value, pattern):
    body = {f"guided_{kind}": value} if form == "guided" else {form: {kind: value}}
    chat = sdk.chat.completions.create(messages=BEGUN[:1], extra_body=body, **TINY)
    assert re.fullmatch(pattern, chat.choices[0].message.content)
    assert re.fullmatch(
        pattern, sdk.completions.create(prompt="a", extra_body=body, **TINY).choices[0].text
    )


def chain(links):
    return "start: r0\n" + "".join(f'r{n}: "a" r{n + 1}\n' for n in range(links)) + f'r{links}: "b"'


def test_the_deepest_grammar_allowed_is_compiled(client):
    deepest = {"grammar": chain(MOST_LEVELS - 2)}
    assert client.chat("Hi", structured_outputs=deepest, max_tokens=2, **TINY).text == "aa"


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"guided_grammar": chain(3000)}, "structured_outputs", "nest too deeply"),
        ({"guided_regex": "a" * 100_001}, "structured_outputs", "longer than"),
        ({"guided_regex": "(?<=a)b"}, "structured_outputs", "regex cannot be compiled"),
        ({"guided_choice": []}, "guided_choice", "at least 1"),
        ({"guided_json": "{"}, "guided_json", "not valid JSON"),
        ({"guided_regex": "a", "guided_choice": ["a"]}, "guided_choice", "only one of"),
        (
            {"structured_outputs": {"structural_tag": "x"}},
            "structured_outputs.structural_tag",
            "not supported",
        ),
        ({"guided_regex": "a", "min_tokens": 2}, "min_tokens", "past the end"),
        ({"min_tokens": 3, "max_tokens": 2}, "min_tokens", "at most max_tokens"),
        ({"stop_token_ids": [320]}, "stop_token_ids", "not among"),
        ({"continue_final_message": True}, "continue_final_message", "assistant's text"),
        ({"prompt_logprobs": 1, "stream": True}, "prompt_logprobs", "cannot be streamed"),
        ({"use_beam_search": True}, "use_beam_search", "not supported"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(service, fields, param, cause):
    reply = service.http.post(
        "/v1/chat/completions", json={"messages": BEGUN[:1], **TINY, **fields}
    )
    error = reply.json()["error"]
    assert (reply.status_code, error["param"]) == (400, param) and cause in error["message"]


def test_texts_longer_than_the_context_go_to_ids_and_back(client):
    text, tokenizer = "<|im_end|>龜 " * 12_000, byte_tokenizer()
    tokens = client.tokenize(text, model="tiny", return_token_strs=True)
    assert (tokens.tokens, tokens.max_model_len) == (tokenizer.encode(text), CONTEXT)
    assert tokens.token_strs == tokenizer.convert_ids_to_tokens(tokens.tokens)
    assert client.detokenize(tokens.tokens, model="tiny") == "<s>" + text
    assert client.detokenize(tokens.tokens[2:3], model="tiny") == "\ufffd"
    assert client.tokenize("", model="tiny", add_special_tokens=False).count == 0
    with pytest.raises(ApiError, match="token id 999 in tokens"):
        client.detokenize([999], model="tiny")
    with pytest.raises(ApiError, match=r"limits\.text_characters"):
        client.tokenize("a" * 1_000_001, model="tiny")
    with pytest.raises(ApiError, match="tools needs messages"):
        client.tokenize("a", model="tiny", tools=[])


def test_the_asynchronous_client_has_the_same(service):
    async def use():
        async with AsyncClient(service.url) as client:
            ids = (await client.tokenize("2", model="tiny")).tokens
            answer = await client.complete(ids, **TINY)
            info = await client.tokenizer_info("tiny")
            return await client.detokenize(ids, model="tiny"), answer.choices[0].text, info

    *texts, info = asyncio.run(use())
    assert texts == ["<s>2", "EN"]
    assert (info.bos_token, info.eos_token, info.chat_template) == ("<s>", "</s>", CHATML)
    assert 'route="/tokenizer_info",status="200"} 0' not in service.http.get("/metrics").text
