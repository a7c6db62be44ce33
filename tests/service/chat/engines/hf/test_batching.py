import asyncio
import shutil
import threading

import pytest
import torch

from antiphon.chat.engines.hf import engine as threaded
from antiphon.chat.engines.hf.backends.cpu.backend import CpuBackend
from antiphon.chat.engines.hf.decoder import model as decoder
from antiphon.errors import AntiphonError, InvalidRequest, Unavailable
from tests.service.chat.engines.hf.driving import ask, ask_beside_an_unread_answer, request, serving
from tests.service.chat.engines.hf.models import (
    assert_matches,
    edit_weights,
    generate,
    make_model,
    prompt,
)

BLOCK_BYTES = 5 * 3 * 32 * (8 + 32) * 4  # layers, KV heads, tokens, a key and a padded value


@pytest.fixture(scope="module")
def served(llama):
    with serving(llama.folder) as served:
        yield served


def test_more_requests_than_slots_each_get_their_own_answer(llama):
    prompts = [prompt(length) for length in (3, 200, 31, 32, 33, 64, 180, 9)]
    with serving(llama.folder, max_batch_size=5) as served:
        answers = served.together([request(ids) for ids in prompts])
    for answer, ids in zip(answers, prompts, strict=True):
        assert_matches(answer, llama.model, ids)


def test_a_second_turn_reuses_the_first_turn_and_its_answer(llama, served):
    first = prompt(60, seed=1)
    answer = served.ask(first, 10)
    second = (*first, *answer.tokens, *prompt(5))
    again = served.ask(second)
    assert (answer.cached, again.cached) == (0, 64)
    assert_matches(again, llama.model, second)


def test_choices_of_one_prompt_share_it_from_the_start(llama, served):
    ids = prompt(96, seed=2)
    answers = served.together([request(ids)] * 3)
    assert [answer.cached for answer in answers] == [0, 64, 64]
    assert_matches(answers[2], llama.model, ids)


def test_a_full_cache_preempts_and_changes_no_answer(llama, served):
    questions = [request(prompt(25, seed), 70) for seed in range(3)]
    questions += [request(prompt(25), 70, temperature=1.0, seed=5, frequency_penalty=0.5)]
    with serving(llama.folder, kv_cache_bytes=5 * BLOCK_BYTES) as cramped:
        assert cramped.engine.capabilities.context_length == 160
        assert "holds 160 tokens" in cramped.engine.ranks()[0].notes[0]
        answers = cramped.together(questions)
        assert cramped.scheduler.preemptions > 0
    assert_matches(answers[2], llama.model, prompt(25, 2))
    assert [a.tokens for a in answers] == [a.tokens for a in served.together(questions)]


@pytest.mark.parametrize("family", ["llama", "granitemoe"])
def test_an_answer_is_the_same_to_the_last_bit_in_any_company(tmp_path, family):
    make_model(tmp_path, family)
    question = request(prompt(70), 20, temperature=1.3, top_p=0.9, seed=7)
    others = [request(prompt(n), n % 30, temperature=0.7, top_k=n, seed=n) for n in (205, 9, 44)]
    with serving(tmp_path) as served:
        crowded = served.together([*others, question])[-1]
    with serving(tmp_path) as served:
        (alone,) = served.together([question])
        reseeded = served.ask(prompt(70), 20, temperature=1.3, top_p=0.9, seed=8)
    assert alone == crowded
    assert alone.tokens != reseeded.tokens


def test_a_stop_id_ends_the_answer_and_is_left_out(served):
    tokens = served.ask(prompt(8)).tokens
    stopped = served.ask(prompt(8), stop_ids=frozenset({tokens[3]}))
    assert (stopped.tokens, stopped.reason) == (tokens[: tokens.index(tokens[3])], "stop")


def test_repetition_penalty_is_transformers(llama, served):
    expected, _ = generate(llama.model, prompt(40), 25, repetition_penalty=1.6)
    assert served.ask(prompt(40), 25, repetition_penalty=1.6).tokens == expected
    assert served.ask(prompt(40), 25).tokens != expected


def test_closing_a_stream_frees_its_slot_at_once(llama, monkeypatch):
    with serving(llama.folder, max_batch_size=1) as served:
        steps, gate, real = [], threading.Semaphore(2), decoder.Decoder.__call__

        def counted(*arguments):
            steps.append(gate.acquire())
            return real(*arguments)

        async def scenario():
            stream = served.engine.generate(request(prompt(4), 250))
            await anext(stream)
            await stream.aclose()
            gate.release(1000)
            return await ask(served.engine, request(prompt(5), 3))

        monkeypatch.setattr(decoder.Decoder, "__call__", counted)
        assert_matches(asyncio.run(scenario()), llama.model, prompt(5))
    assert len(steps) <= 3 + 3


@pytest.mark.parametrize(
    "question", [request([]), request([131]), request([-1]), request([1], logit_bias={131: 1.0})]
)
def test_a_bad_request_fails_alone(served, question):
    with pytest.raises(InvalidRequest):
        served.together([question])
    assert served.ask([1]).reason == "length"


def test_logits_that_are_not_numbers_fail_only_their_request(llama, tmp_path):
    def poison(tensors):
        tensors["model.embed_tokens.weight"][7] = torch.nan
        return tensors

    shutil.copytree(llama.folder, tmp_path, dirs_exist_ok=True)
    edit_weights(tmp_path / "model.safetensors", poison)
    with serving(tmp_path) as served:
        with pytest.raises(AntiphonError, match="not finite"):
            served.ask([7] * 20, temperature=1.0)
        assert_matches(served.ask([1, 2], 2), llama.model, [1, 2])


def test_a_failure_of_the_model_reaches_every_request_and_check(llama, monkeypatch):
    with serving(llama.folder) as served:
        monkeypatch.setattr(CpuBackend, "add_norm", lambda *_: 1 / 0)
        with pytest.raises(Unavailable, match="division by zero"):
            served.together([request([1]), request([2])])
        with pytest.raises(Unavailable):
            served.engine.check()


def test_kernels_that_fail_their_check_give_way_to_plain_torch(tmp_path, monkeypatch):
    model = make_model(tmp_path, "qwen2_moe")
    real = CpuBackend.swiglu
    monkeypatch.setattr(CpuBackend, "swiglu", lambda self, x: real(self, x) * 1.01)
    with serving(tmp_path) as served:
        assert served.path == "torch"
        assert "SwiGLU is off" in served.engine.ranks()[0].notes[0]
        answers = served.together([request(prompt(n)) for n in (2, 70)])
    assert_matches(answers[1], model, prompt(70))


@pytest.mark.slow
def test_the_default_model_keeps_generates_ids_under_pressure():
    from transformers import AutoTokenizer

    from antiphon.chat.types import DEFAULT_CHAT_MODEL
    from tests.service.chat.engines.hf.models import load_model
    from tests.service.chat.engines.hf.ranks import chat_prompts

    prompts = chat_prompts(AutoTokenizer.from_pretrained(DEFAULT_CHAT_MODEL))
    questions = [request(ids, 40) for ids in prompts]
    with serving(DEFAULT_CHAT_MODEL, kv_cache_bytes=6 * 32 * 46080) as served:
        answers, again = served.together(questions), served.together(questions[-1:])
        assert served.scheduler.preemptions > 0 and again[0].cached > 0
    model = load_model(DEFAULT_CHAT_MODEL)
    for answer, ids in zip([*answers, *again], [*prompts, prompts[-1]], strict=True):
        assert_matches(answer, model, ids)


def test_an_answer_that_is_not_read_gives_way_and_is_the_same_when_it_is(llama, monkeypatch):
    monkeypatch.setattr(threaded, "_MOST_UNREAD", 8)
    with serving(llama.folder, max_batch_size=1) as served:
        questions = request(prompt(4), 60), request(prompt(5))
        late, answer, written = asyncio.run(ask_beside_an_unread_answer(served.engine, *questions))
        assert late == served.ask(prompt(4), 60).tokens and written < 60
    assert_matches(answer, llama.model, prompt(5))
