"""The layer above the engines, on a scripted engine: the cases that no real model hits at will."""

import asyncio
import json
import math
import threading
from contextlib import aclosing

import pytest

from antiphon.chat.engines.interface import Capabilities, EngineOutput, Logprobs
from antiphon.chat.prompts.builder import PromptBuilder
from antiphon.chat.responder import Responder
from antiphon.chat.sampling import ModelDefaults
from antiphon.chat.tokenizer import Tokenizer
from antiphon.chat.types import ChatRequest, ChatSpec, Generation, Message, Usage
from antiphon.errors import AntiphonError, InvalidRequest, NotFound, Unavailable
from tests.service.chat.models import CHATML, VOCAB, byte_tokenizer

HI = (Message("user", "hi"),)


class ScriptedEngine:
    """Says `ids`, `group` at a time, and then raises `failure` or stops."""

    def __init__(self, ids, group=1, unsupported=(), failure=None):
        self.capabilities = Capabilities("scripted", 200, VOCAB, frozenset(unsupported))
        self.ids, self.group, self.failure = ids, group, failure
        self.requests, self.running = [], 0

    async def generate(self, request):
        self.requests.append(request)
        self.running += 1
        try:
            for start in range(0, len(self.ids), self.group):
                await asyncio.sleep(0)
                ids = tuple(self.ids[start : start + self.group])
                steps = tuple(Logprobs(-0.5, ((i, -0.5), (2, -math.inf))) for i in ids)
                yield EngineOutput(ids, steps if request.sampling.logprobs else (), None, 7)
            if self.failure:
                raise self.failure
            yield EngineOutput((), finish_reason="stop")
        finally:
            self.running -= 1


def scripted(text="ok", *, template=CHATML, spec=None, defaults=None, **engine):
    tokenizer, spec = Tokenizer(byte_tokenizer(template)), ChatSpec(**(spec or {}))
    engine = ScriptedEngine(tokenizer.encode(text), **engine)
    return Responder(
        spec, engine, {None: PromptBuilder(spec, tokenizer)}, defaults or ModelDefaults()
    )


def ask(responder, request=None, **settings):
    async def collect():
        asked = ChatRequest(**(request or {"messages": HI}), generation=Generation(**settings))
        return [delta async for delta in responder.respond(asked)]

    return asyncio.run(collect())


def texts(deltas):
    return "".join(d.reasoning for d in deltas), "".join(d.content for d in deltas)


def sampling_for(defaults=None, unsupported=(), **settings):
    responder = scripted(defaults=defaults, unsupported=unsupported)
    ask(responder, **settings)
    return responder.engine.requests[0].sampling


@pytest.mark.parametrize("group", [1, 3, 100])
def test_a_stop_string_gives_one_result_however_tokens_are_grouped(group):
    responder = scripted("é STOP and more", group=group)
    deltas = ask(responder, {"prompt": "hi"}, stop=("STOP",), logprobs=2)
    assert texts(deltas) == ("", "é ")
    assert (deltas[-1].finish_reason, deltas[-1].usage) == ("stop", Usage(3, 7, cached_tokens=7))
    steps = [step for delta in deltas for step in delta.logprobs]
    assert [step.token for step in steps] == [bytes([byte]) for byte in "é STOP".encode()]
    assert steps[0].top == ((b"\xc3", -0.5), (b"</s>", -9999.0))


def test_a_stop_string_frees_the_slot_before_the_last_delta_is_read():
    async def running_at_the_end():
        responder = scripted("a STOP and more")
        request = ChatRequest(HI, generation=Generation(stop=("STOP",)))
        return [responder.engine.running async for _ in responder.respond(request)]

    assert asyncio.run(running_at_the_end()) == [1, 1, 0]


def test_thinking_is_counted_and_an_effort_that_is_a_hint_suits_any_model():
    request = {"messages": HI, "reasoning_effort": "high", "effort_is_hint": True}
    usage = ask(scripted("<think>abc</think>de"), request)[-1].usage
    assert (usage.reasoning_tokens, usage.completion_tokens > 3) == (3, True)


def test_thinking_is_kept_apart_and_the_callers_stops_spare_it():
    deltas = ask(scripted("<think>a\n\nb</think>\n\nc\n\nd"), stop=("\n\n",))
    assert texts(deltas) == ("a\n\nb", "c")


@pytest.mark.parametrize(("thinking", "split"), [(True, ("a", "b")), (False, ("", "a</think>b"))])
def test_a_template_may_open_the_thinking(thinking, split):
    template = CHATML + "<think>\n{% if not enable_thinking %}</think>{% endif %}"
    request = {"messages": HI, "template_kwargs": {"enable_thinking": thinking}}
    assert texts(ask(scripted("a</think>b", template=template), request)) == split


@pytest.mark.parametrize(
    ("ending", "effort", "written"),
    [
        ("", "none", ""),
        ("{{ '' if enable_thinking else '<think></think>' }}", "none", "<think></think>"),
        ("{{ '<think>' if thinking }}", "low", "<think>"),
        ("Reasoning: {{ reasoning_effort }}", "xhigh", "Reasoning: xhigh"),
        ("<think>", "high", "<think>"),
        ("<think>", "none", "<think>\n\n</think>\n\n"),
    ],
)
def test_reasoning_effort_reaches_the_template_and_none_stops_thinking(ending, effort, written):
    responder = scripted(template="Q" + ending)
    ask(responder, {"messages": HI, "reasoning_effort": effort})
    (request,) = responder.engine.requests
    assert byte_tokenizer().decode(request.prompt_ids).partition("Q")[2] == written


def test_a_model_that_does_not_think_refuses_to_think_hard():
    responder = scripted()
    del responder._builders[None].tokenizer.added_ids["<think>"]
    with pytest.raises(InvalidRequest, match="this model does not think"):
        ask(responder, {"messages": HI, "reasoning_effort": "high"})


def test_a_raw_completion_keeps_think_tags_as_text():
    assert texts(ask(scripted("<think>a</think>"), {"prompt": "hi"})) == ("", "<think>a</think>")


def test_a_templates_stop_word_ends_the_answer_unless_eos_is_ignored():
    responder = scripted("a<eoa>b", spec={"prompt_template": "internlm_chat"})
    assert texts(ask(responder)) == ("", "a")
    assert texts(ask(responder, ignore_eos=True)) == ("", "a<eoa>b")


def test_stop_ids_are_every_eos_and_any_special_token_given_as_a_stop():
    defaults, end = ModelDefaults(eos_ids=frozenset({9})), byte_tokenizer().vocab["<|im_end|>"]
    assert sampling_for(defaults).stop_ids == {2, 9}
    assert sampling_for(defaults, stop=("<|im_end|>", "x"), ignore_eos=True).stop_ids == {end}


def test_choices_have_distinct_seeds_that_repeat():
    def seeds(seed):
        responder = scripted("abc")
        deltas = ask(responder, n=3, seed=seed)
        for index in range(3):
            own = [delta for delta in deltas if delta.index == index]
            assert (texts(own)[1], own[-1].usage.completion_tokens) == ("abc", 3)
        return [request.sampling.seed for request in responder.engine.requests]

    assert seeds(5) == seeds(5)
    assert seeds(5)[0] == 5
    every = [*seeds(5), *seeds(6), *seeds(-1)]
    assert len(set(every)) == 9
    assert all(0 <= seed < 2**63 for seed in every)


@pytest.mark.parametrize("n", [1, 4])
def test_closing_the_stream_frees_every_slot(n):
    async def running_after_one_delta():
        responder = scripted("a long answer")
        request = ChatRequest(HI, generation=Generation(n=n))
        async with aclosing(responder.respond(request)) as deltas:
            await anext(deltas)
            before = responder.engine.running
        return before, responder.engine.running

    assert asyncio.run(running_after_one_delta()) == (n, 0)


@pytest.mark.parametrize("n", [1, 3])
def test_an_engines_failure_reaches_the_caller(n):
    responder = scripted(failure=Unavailable("rank 1 died"))
    with pytest.raises(AntiphonError, match="rank 1 died"):
        ask(responder, n=n)
    assert responder.engine.running == 0


def test_prompts_are_tokenised_off_the_event_loop(monkeypatch):
    responder, threads, encode = scripted(), set(), Tokenizer.encode
    monkeypatch.setattr(
        Tokenizer, "encode", lambda *args: threads.add(threading.get_ident()) or encode(*args)
    )
    ask(responder)
    assert threads
    assert threading.get_ident() not in threads


@pytest.mark.parametrize(
    ("param", "request_", "settings"),
    [
        ("prompt", {"prompt_ids": (5, VOCAB)}, {}),
        ("prompt", {"prompt_ids": (-1,)}, {}),
        ("prompt", {"prompt_ids": ()}, {}),
        ("messages", {"messages": (Message("user", "x" * 200),)}, {}),
        ("logit_bias", None, {"logit_bias": {VOCAB: 1.0}}),
        ("logit_bias", None, {"logit_bias": {1: math.nan}}),
        ("temperature", None, {"temperature": math.nan}),
        ("max_tokens", None, {"max_tokens": 0}),
        ("max_tokens", None, {"max_tokens": 2.5}),
        ("top_p", None, {"top_p": 1.5}),
        ("repetition_penalty", None, {"repetition_penalty": 0}),
        ("n", None, {"n": 0}),
        ("logprobs", None, {"logprobs": 21}),
        ("stop", None, {"stop": ("x" * 1001,)}),
        ("presence_penalty", None, {"presence_penalty": 0.5}),
        ("seed", None, {"seed": 0, "temperature": 1}),
    ],
)
def test_a_bad_request_is_refused_by_name_before_the_engine_sees_it(param, request_, settings):
    responder = scripted(unsupported=["presence_penalty", "seed"])
    with pytest.raises(InvalidRequest) as refusal:
        ask(responder, request_, **settings)
    assert (refusal.value.param, responder.engine.requests) == (param, [])


def test_an_unknown_adapter_is_not_found():
    with pytest.raises(NotFound, match=r"'b'.*has: a"):
        ask(scripted(spec={"adapters": {"a": "folder"}}), {"messages": HI, "adapter": "b"})


def test_max_tokens_is_cut_to_what_the_context_has_left():
    responder = scripted()
    for max_tokens in (None, 10**9, 5):
        ask(responder, {"prompt": "hi"}, max_tokens=max_tokens)
    assert [request.sampling.max_tokens for request in responder.engine.requests] == [197, 197, 5]


def test_the_models_generation_config_fills_what_the_caller_leaves_out(tmp_path):
    config = {"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": None}
    config |= {"repetition_penalty": 1.1, "eos_token_id": [8, 9], "max_new_tokens": 50}
    (tmp_path / "generation_config.json").write_text(json.dumps(config))
    defaults = ModelDefaults.load(str(tmp_path))

    own = sampling_for(defaults)
    assert (own.temperature, own.top_k, own.top_p, own.repetition_penalty) == (0.6, 20, 1, 1.1)
    assert (own.max_tokens, own.stop_ids) == (50, {2, 8, 9})
    asked = sampling_for(defaults, temperature=1.5, top_k=0, repetition_penalty=1, max_tokens=60)
    assert (asked.temperature, asked.top_k, asked.repetition_penalty) == (1.5, 0, 1)
    assert asked.max_tokens == 60
    assert sampling_for(defaults, unsupported=["top_k"]).top_k == 0


@pytest.mark.parametrize(
    ("settings", "temperature"),
    [
        ({}, 0),
        ({"top_p": 1, "top_k": -1}, 0),
        ({"top_p": 0.9}, 1),
        ({"top_k": 5}, 1),
        ({"n": 2}, 1),
        ({"n": 2, "temperature": 0}, 0),
        ({"top_p": 0, "temperature": 1}, 0),
        ({"temperature": 1e-30}, 0),
    ],
)
def test_a_greedy_model_samples_when_a_setting_needs_it(settings, temperature):
    assert sampling_for(**settings).temperature == temperature


def test_a_logit_bias_cannot_be_so_long_that_it_slows_the_whole_batch():
    Generation(logit_bias=dict.fromkeys(range(1024), -1.0)).check_ranges()
    with pytest.raises(InvalidRequest, match="at most 1,024 ids"):
        Generation(logit_bias=dict.fromkeys(range(1025), -1.0)).check_ranges()
