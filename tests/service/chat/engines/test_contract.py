"""What every engine must do. `make test` runs this on hf, and `make test-engines` on the others.

ANTIPHON_TEST_ENGINE names the engine. ANTIPHON_TEST_SPEC is a JSON object of ChatSpec's fields,
laid over each spec that is opened here.
"""

import asyncio
import json
import os
import random
import re
import shutil
from contextlib import aclosing, contextmanager

import pytest
import torch
from transformers import AutoTokenizer

from antiphon.chat import ChatModel
from antiphon.chat.engines.interface import EngineRequest, Sampling
from antiphon.chat.responder import Responder
from antiphon.chat.types import (
    DEFAULT_CHAT_MODEL,
    ChatRequest,
    ChatSpec,
    Generation,
    Grammar,
    Message,
    join_deltas,
)
from antiphon.errors import InvalidRequest, StartupError
from antiphon.system.callers import caller_id
from tests.service.chat.models import (
    CONTEXT,
    VOCAB,
    byte_tokenizer,
    generate,
    load_reference,
    save_random_lora,
)

ENGINE = os.environ.get("ANTIPHON_TEST_ENGINE", "hf")
OVERRIDES = json.loads(os.environ.get("ANTIPHON_TEST_SPEC", "{}"))
SLOTS = 4
EOS = 2


def spec_fields(**fields):
    return {"engine": ENGINE, "dtype": "float32", "max_batch_size": SLOTS, **fields, **OVERRIDES}


def random_prompt(length, seed=0):
    """Ends in a token that no script continues."""
    return (1, *random.Random(seed).choices(range(3, 259), k=length - 2), 90)


class Served:
    """An open engine, with the layer above it, driven from ordinary test code."""

    def __init__(self, runner, responder):
        self.run = runner.run
        self.responder = responder
        self.engine = responder.engine

    async def outputs(self, prompt, adapter=None, **sampling):
        request = EngineRequest(tuple(prompt), Sampling(**sampling), adapter)
        return [output async for output in self.engine.generate(request)]

    async def ids_async(self, prompt, **options):
        return [id_ for out in await self.outputs(prompt, **options) for id_ in out.token_ids]

    def ids(self, prompt, **options):
        return self.run(self.ids_async(prompt, **options))

    def together(self, *coroutines):
        async def gather():
            return await asyncio.gather(*coroutines)

        return self.run(gather())

    def deltas(self, request):
        async def collect():
            return [delta async for delta in self.responder.respond(request)]

        return self.run(collect())

    def refuses(self, **setting):
        """Whether the engine lacks this setting, in which case it must be refused by name."""
        (name,) = setting
        if name not in self.engine.capabilities.unsupported:
            return False
        generation = Generation(**{"max_tokens": 1, "temperature": 1.0, **setting})
        with pytest.raises(InvalidRequest, match=name) as refusal:
            self.deltas(ChatRequest(prompt="hi", generation=generation))
        assert refusal.value.param == name
        return True


@contextmanager
def serving(**fields):
    with asyncio.Runner() as runner:
        responder = runner.run(Responder.open(ChatSpec(**spec_fields(**fields))))
        try:
            yield Served(runner, responder)
        finally:
            runner.run(responder.engine.close())


@pytest.fixture(scope="module")
def reference(tiny_llama):
    return load_reference(tiny_llama)


def step_logits(model, prompt, answer):
    """[answer, vocab]: the logits from which each token of the answer was chosen."""
    with torch.no_grad():
        return model(torch.tensor([[*prompt, *answer]])).logits[0, len(prompt) - 1 : -1]


# Each class opens one engine, and closes it before the next class starts.


class TestBaseModel:
    @pytest.fixture(scope="class")
    @staticmethod
    def served(tiny_llama):
        with serving(model=tiny_llama) as served:
            yield served

    def test_it_describes_itself(self, served):
        capabilities = served.engine.capabilities
        assert capabilities.name.startswith(ENGINE)
        assert (capabilities.context_length, capabilities.vocab_size) == (CONTEXT, VOCAB)
        assert served.engine.ranks()[0].rank == 0
        served.engine.check()

    @pytest.mark.parametrize("length", [2, 17, 64, 700])
    def test_greedy_ids_equal_those_of_transformers(self, served, reference, length):
        prompt = random_prompt(length, seed=length)
        assert served.ids(prompt, max_tokens=24) == generate(reference, prompt, 24)

    def test_tokens_stream_and_only_the_last_output_has_a_reason(self, served):
        outputs = served.run(served.outputs(random_prompt(8), max_tokens=100))
        assert len(outputs) > 1
        assert sum(len(output.token_ids) for output in outputs) == 100
        assert [out.finish_reason for out in outputs] == [None] * (len(outputs) - 1) + ["length"]

    def test_an_answer_can_fill_the_context(self, served):
        outputs = served.run(served.outputs(random_prompt(CONTEXT - 3), max_tokens=3))
        assert sum(len(output.token_ids) for output in outputs) == 3
        assert outputs[-1].finish_reason == "length"

    @pytest.mark.parametrize("place", [0, 2, 5])
    def test_a_stop_id_ends_the_answer_and_is_left_out(self, served, reference, place):
        prompt = random_prompt(12)
        expected = generate(reference, prompt, 6)
        assert expected.index(expected[place]) == place
        stop_ids = frozenset({expected[place], VOCAB - 1})
        outputs = served.run(served.outputs(prompt, max_tokens=6, stop_ids=stop_ids))
        assert [id_ for out in outputs for id_ in out.token_ids] == expected[:place]
        assert outputs[-1].finish_reason == "stop"

    def test_eos_is_an_ordinary_token_unless_it_is_a_stop_id(self, served, reference):
        prompt = byte_tokenizer().encode("2")
        ids = served.ids(prompt, max_tokens=8)
        assert ids[2] == EOS
        assert ids == generate(reference, prompt, 8)

    def test_temperature_gives_the_distribution_that_it_should(self, served, reference):
        prompt = random_prompt(8)
        answer = served.ids(prompt, max_tokens=300, temperature=0.4)
        logits = step_logits(reference, prompt, answer)
        best_chosen = (logits.argmax(-1) == torch.tensor(answer)).sum()

        def deviations(temperature):
            chance = (logits / temperature).softmax(-1).amax(-1)
            return abs(best_chosen - chance.sum()) / (chance * (1 - chance)).sum().sqrt()

        assert deviations(0.4) < 5.5 < min(deviations(1.0), deviations(0.1))

    def test_no_top_k_applies_unless_it_is_asked_for(self, served, reference):
        prompt = random_prompt(8)
        answer = served.ids(prompt, max_tokens=60, temperature=2.0)
        logits = step_logits(reference, prompt, answer)
        assert (logits > logits[range(60), answer, None]).sum(-1).max() > 100

    def test_top_k_samples_from_the_best_k(self, served, reference):
        if not served.refuses(top_k=3):
            prompt = random_prompt(8)
            answer = served.ids(prompt, max_tokens=80, temperature=2.0, top_k=3)
            logits = step_logits(reference, prompt, answer)
            places = (logits > logits[range(80), answer, None] + 1e-3).sum(-1)
            assert set(places.tolist()) == {0, 1, 2}

    def test_top_p_samples_from_the_nucleus(self, served, reference):
        if not served.refuses(top_p=0.3):
            prompt = random_prompt(8)
            answer = served.ids(prompt, max_tokens=120, temperature=1.0, top_p=0.3)
            chances = step_logits(reference, prompt, answer).softmax(-1)
            better = (chances * (chances > chances[range(120), answer, None] * 1.001)).sum(-1)
            assert 0.15 < better.max() < 0.301

    def test_repetition_penalty_is_that_of_transformers(self, served, reference):
        if not served.refuses(repetition_penalty=1.5):
            prompt = random_prompt(120)
            expected = generate(reference, prompt, 30, repetition_penalty=1.5)
            assert expected != generate(reference, prompt, 30)
            assert served.ids(prompt, max_tokens=30, repetition_penalty=1.5) == expected

    @pytest.mark.parametrize("name", ["presence_penalty", "frequency_penalty"])
    def test_openai_penalties_count_the_answer_alone(self, served, reference, name):
        if not served.refuses(**{name: -1.0}):
            prompt = random_prompt(120)
            answer = served.ids(prompt, max_tokens=60, **{name: -1.0})
            logits = step_logits(reference, prompt, answer)
            chosen = torch.nn.functional.one_hot(torch.tensor(answer), VOCAB)
            counts = chosen.cumsum(0) - chosen
            bonus = counts if name == "frequency_penalty" else counts.clamp(max=1)
            assert answer == (logits + bonus).argmax(-1).tolist() != logits.argmax(-1).tolist()

    def test_logit_bias_forces_and_bans_tokens(self, served, reference):
        if not served.refuses(logit_bias={7: 100.0}):
            prompt = random_prompt(8)
            assert served.ids(prompt, max_tokens=3, logit_bias={7: 100.0}) == [7, 7, 7]
            best, second = step_logits(reference, prompt, [0])[0].topk(2).indices.tolist()
            assert served.ids(prompt, max_tokens=1, logit_bias={best: -100.0}) == [second]

    def test_a_seed_repeats_an_answer_whatever_runs_beside_it(self, served):
        if not served.refuses(seed=1):
            seeds = [1, 2, 2**63 - 1, None, None]
            options = {"prompt": random_prompt(8), "max_tokens": 16, "temperature": 1.0}
            alone = served.ids(seed=1, **options)
            answers = served.together(*(served.ids_async(seed=s, **options) for s in seeds))
            assert answers[0] == alone
            assert len(set(map(tuple, answers))) == len(seeds)

    @pytest.mark.parametrize("runners_up", [0, 4])
    def test_logprobs_are_the_models_own(self, served, reference, runners_up):
        if served.refuses(logprobs=runners_up):
            return
        prompt = random_prompt(8)
        outputs = served.run(
            served.outputs(prompt, max_tokens=10, temperature=2.0, logprobs=runners_up)
        )
        answer = [id_ for output in outputs for id_ in output.token_ids]
        steps = [step for output in outputs for step in output.logprobs]
        expected = step_logits(reference, prompt, answer).log_softmax(-1)
        assert len(steps) == 10
        for id_, step, row in zip(answer, steps, expected, strict=True):
            assert step.chosen == pytest.approx(row[id_].item(), abs=2e-3)
            best = row.topk(runners_up).values.tolist()
            assert [logprob for _, logprob in step.top] == pytest.approx(best, abs=2e-3)
            assert [row[other].item() for other, _ in step.top] == pytest.approx(best, abs=4e-3)

    def test_more_requests_than_slots_each_get_their_own_answer(self, served, reference):
        asked = [(random_prompt(5 + 23 * n, seed=n), 20 - n) for n in range(2 * SLOTS + 1)]
        answers = served.together(*(served.ids_async(p, max_tokens=n) for p, n in asked))
        assert answers == [generate(reference, prompt, count) for prompt, count in asked]

    def test_a_second_turn_equals_a_cold_start(self, served, reference):
        first = random_prompt(200, seed=5)
        second = (*first, *served.ids(first, max_tokens=20), *random_prompt(9))
        outputs = served.run(served.outputs(second, max_tokens=12))
        assert [id_ for out in outputs for id_ in out.token_ids] == generate(reference, second, 12)
        assert 128 <= outputs[0].cached_tokens < len(second)

    @pytest.mark.parametrize("how", ["closed", "cancelled"])
    def test_an_abandoned_answer_frees_its_slot(self, served, reference, how):
        """All slots hold long answers. A new one can end before the first only in a freed slot."""
        prompt = random_prompt(8)
        long = EngineRequest(prompt, Sampling(max_tokens=CONTEXT - len(prompt)))

        async def read(stream):
            async with aclosing(stream):
                return [output async for output in stream]

        async def abandon_all_but_one():
            streams = [served.engine.generate(long) for _ in range(SLOTS)]
            for stream in streams:  # some slots may be kept from the first caller
                caller_id.set("second" if stream is streams[-1] else "first")
                await anext(stream)
            witness = asyncio.create_task(read(streams.pop(0)))
            readers = [asyncio.create_task(read(served.engine.generate(long)))]  # it must queue
            if how == "cancelled":
                readers += [asyncio.create_task(read(stream)) for stream in streams]
            await asyncio.sleep(0.01)
            for reader in readers:
                reader.cancel()
            await asyncio.gather(*readers, return_exceptions=True)
            for stream in streams:
                await stream.aclose()
            answer = await served.ids_async(prompt, max_tokens=5)
            overtook = not witness.done()
            witness.cancel()
            await asyncio.gather(witness, return_exceptions=True)
            return answer, overtook

        assert served.run(abandon_all_but_one()) == (generate(reference, prompt, 5), True)

    @pytest.mark.parametrize(
        ("prompt", "settings", "text", "reason"),
        [
            ("1", {}, "a.\n\nb", "stop"),
            ("1", {"stop": ("\n\n",)}, "a.", "stop"),
            ("2", {"stop": ("END",)}, "EN", "stop"),
            ("2", {"stop": ("END",), "max_tokens": 2}, "EN", "length"),
            ("3", {}, "龜🫠é", "stop"),
            ("3", {"max_tokens": 5}, "龜", "length"),
        ],
    )
    def test_text_ends_in_the_right_place(self, served, prompt, settings, text, reason):
        deltas = served.deltas(ChatRequest(prompt=prompt, generation=Generation(**settings)))
        assert "".join(delta.content for delta in deltas) == text
        assert deltas[-1].finish_reason == reason

    def test_a_template_that_writes_bos_gives_one_bos(self, served, reference):
        tokenizer = byte_tokenizer()
        prompt = tokenizer.encode("<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n")
        assert prompt.count(tokenizer.bos_token_id) == 1
        generation = Generation(max_tokens=12, ignore_eos=True)
        chat = served.deltas(ChatRequest((Message("user", "hi"),), generation=generation))
        raw = served.deltas(ChatRequest(prompt_ids=tuple(prompt), generation=generation))
        assert chat[-1].usage.prompt_tokens == len(prompt)
        assert "".join(d.content for d in chat) == "".join(d.content for d in raw) != ""


class TestAdapters:
    @pytest.fixture(scope="class")
    @staticmethod
    def loras(tiny_llama, tmp_path_factory):
        """For each name, the adapter's folder and the model with it merged in."""
        folders = {name: tmp_path_factory.mktemp(f"lora-{name}") for name in "ab"}
        return {
            name: (str(folder), save_random_lora(folder, tiny_llama, seed=ord(name)))
            for name, folder in folders.items()
        }

    def test_each_adapter_answers_as_from_a_cold_start(self, tiny_llama, reference, loras):
        prompt = random_prompt(300)
        expected = {name: generate(model, prompt, 12) for name, (_, model) in loras.items()}
        expected[None] = generate(reference, prompt, 12)
        assert len(set(map(tuple, expected.values()))) == 3
        adapters = {name: folder for name, (folder, _) in loras.items()}
        with serving(model=tiny_llama, adapters=adapters) as served:
            for name in ("a", "b", None, "a"):
                assert served.ids(prompt, adapter=name, max_tokens=12) == expected[name]
            at_once = (served.ids_async(prompt, adapter=name, max_tokens=12) for name in expected)
            assert served.together(*at_once) == list(expected.values())

    def test_the_main_adapter_answers_to_the_models_own_name(self, tiny_llama, loras):
        prompt = random_prompt(20)
        with serving(model=tiny_llama, adapter=loras["a"][0], adapters={"b": loras["b"][0]}) as s:
            assert s.ids(prompt, max_tokens=12) == generate(loras["a"][1], prompt, 12)
            assert s.ids(prompt, adapter="b", max_tokens=12) == generate(loras["b"][1], prompt, 12)

    def test_a_lora_whose_keys_match_no_module_is_refused_by_name(self, tiny_llama, tmp_path):
        save_random_lora(tmp_path, tiny_llama, seed=0, key_prefix="base_model.model.elsewhere.")
        with (
            pytest.raises(StartupError, match=r"elsewhere\.model\.layers"),
            serving(model=tiny_llama, adapter=str(tmp_path)),
        ):
            pass


class TestVllmsFields:
    @pytest.fixture(scope="class")
    @staticmethod
    def served(tiny_llama, tmp_path_factory):
        slots = {"adapter_dir": str(tmp_path_factory.mktemp("adapters")), "max_loras": 1}
        with serving(model=tiny_llama, **({} if ENGINE == "lmdeploy" else slots)) as served:
            yield served

    def test_a_prompt_is_scored_as_by_transformers_even_if_it_is_cached(self, served, reference):
        prompt = random_prompt(300)
        served.ids(prompt, max_tokens=1)
        first, *later = served.run(served.outputs(prompt, max_tokens=3, prompt_logprobs=2))
        expected = step_logits(reference, prompt[:1], prompt[1:]).log_softmax(-1)
        for token, ours, row in zip(prompt[1:], first.prompt_logprobs, expected, strict=True):
            assert ours.chosen == pytest.approx(float(row[token]), abs=2e-3)
            assert [value for _, value in ours.top] == pytest.approx(
                row.topk(2).values.tolist(), abs=2e-3
            )
            assert ours.rank is None or abs(ours.rank - 1 - int((row > row[token]).sum())) <= 1
        assert not any(output.prompt_logprobs for output in later)
        assert first.token_ids[0] == generate(reference, prompt, 1)[0]

    def test_min_tokens_puts_a_stop_id_off(self, served, reference):
        prompt = random_prompt(9)
        stop = generate(reference, prompt, 1)[0]
        settings = {"max_tokens": 12, "stop_ids": frozenset({stop}), "logit_bias": {stop: 100}}
        *_, last = served.run(served.outputs(prompt, logprobs=1, **settings))
        assert (last.token_ids, last.stop_token[0]) == ((), stop)
        late = ENGINE == "lmdeploy"  # which prepares a step before it has counted the last
        expected = generate(reference, prompt, 5 + late, suppress_tokens=[stop])
        assert served.ids(prompt, min_tokens=5, **settings) == expected

    def test_min_p_keeps_only_tokens_near_the_best(self, served, reference):
        prompt, lowest = random_prompt(9), {}
        for min_p in (0.0, 0.5):
            answer = served.ids(prompt, max_tokens=40, temperature=1.0, seed=1, min_p=min_p)
            odds = step_logits(reference, prompt, answer).softmax(-1)
            lowest[min_p] = (odds[range(40), answer] / odds.amax(-1)).min()
        assert lowest[0.0] < 0.499 < lowest[0.5] < 1

    @pytest.mark.parametrize(
        ("kind", "text", "pattern"),
        [
            ("regex", r"[a-c]{3}/\d{2}", r"[a-c]{3}/\d{2}"),
            ("choice", json.dumps([" a.b", 'c"d\n', "é🫠"]), ' a\\.b|c"d\n|é🫠'),
            ("grammar", 'root ::= "x" digit digit\ndigit ::= [0-9]', "x[0-9]{2}"),
            ("grammar", 'start: "y" DIGIT DIGIT\nDIGIT: /[0-9]/', "y[0-9]{2}"),
        ],
    )
    def test_an_answer_fits_its_grammar(self, served, kind, text, pattern):
        generation = Generation(max_tokens=30, temperature=2.0, seed=0, n=8)
        request = ChatRequest(prompt="hi", generation=generation, grammar=Grammar(kind, text))
        deltas = served.deltas(request)
        answers = [join_deltas([d for d in deltas if d.index == index]) for index in range(8)]
        assert all(re.fullmatch(pattern, answer.content) for answer in answers), answers
        assert {answer.finish_reason for answer in answers} == {"stop"}
        assert len({answer.content for answer in answers}) > 1

    @pytest.mark.parametrize(
        ("kind", "text"), [("regex", "(a"), ("grammar", "root ::= lost"), ("grammar", "start: (")]
    )
    def test_a_broken_grammar_fails_only_its_own_request(self, served, kind, text):
        with pytest.raises(InvalidRequest, match=f"The {kind} cannot be compiled"):
            served.deltas(ChatRequest(prompt="hi", grammar=Grammar(kind, text)))
        assert len(served.ids(random_prompt(4), max_tokens=2)) == 2

    def test_adapters_take_turns_in_a_slot(self, served, tiny_llama, reference, tmp_path):
        if ENGINE == "lmdeploy":
            with pytest.raises(StartupError, match="adapter_dir"):
                served.run(
                    Responder.open(ChatSpec(**spec_fields(model=tiny_llama, adapter_dir=".")))
                )
            return
        prompt = random_prompt(100)
        for seed in (1, 2):
            (folder := tmp_path / str(seed)).mkdir()
            expected = generate(save_random_lora(folder, tiny_llama, seed), prompt, 12)
            served.run(served.responder.add_adapter(str(seed), folder))
            shutil.rmtree(folder)
            outputs, plain = served.together(
                served.outputs(prompt, str(seed), max_tokens=12),
                served.ids_async(prompt, max_tokens=12),
            )
            assert [id_ for output in outputs for id_ in output.token_ids] == expected
            assert outputs[0].cached_tokens == 0
            assert plain == generate(reference, prompt, 12) != expected

            async def abandon(name):
                request = EngineRequest(prompt, Sampling(500), name)
                async with aclosing(served.engine.generate(request)) as stream:
                    await anext(stream)
                await served.responder.remove_adapter(name)

            served.run(abandon(str(seed)))


def test_a_real_model_answers_as_transformers_does():
    """Through the library, so the engine's event loop is not on the main thread."""
    tokenizer = AutoTokenizer.from_pretrained(DEFAULT_CHAT_MODEL)
    question = "What is the capital of France?"
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": question}], add_generation_prompt=True, return_dict=True
    )["input_ids"]
    expected = generate(load_reference(DEFAULT_CHAT_MODEL), prompt, 12)
    expected = expected[: expected.index(tokenizer.eos_token_id)]

    with ChatModel(DEFAULT_CHAT_MODEL, **spec_fields(context_length=512)) as model:
        deltas = list(model.stream(ChatRequest((Message("user", question),))))

    assert "".join(delta.content for delta in deltas) == tokenizer.decode(expected)
    usage = deltas[-1].usage
    assert (usage.prompt_tokens, usage.completion_tokens) == (len(prompt), len(expected))
