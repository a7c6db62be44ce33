import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from antiphon.chat.engines.hf.structured_output import GrammarCompiler
from antiphon.chat.json_schemas import MOST_LEVELS, check_depth
from antiphon.chat.types import Grammar
from antiphon.errors import InvalidRequest
from tests.service.chat.engines.hf.driving import ask, request, serving
from tests.service.chat.models import byte_tokenizer
from tests.service.chat.test_json_schemas import chain

PROMPT = (1, 70, 80, 90)
PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 5}, "pet": {"enum": ["龜", None]}},
    "required": ["name", "pet"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def served(tiny_llama):
    with serving(tiny_llama) as served:
        yield served


def held_to(schema, **sampling):
    return replace(request(PROMPT, 200, **sampling), grammar=Grammar("json", json.dumps(schema)))


def value(answer):
    assert answer.reason == "stop"
    return json.loads(byte_tokenizer().decode(answer.tokens))


def test_random_weights_spell_an_instance_and_leave_their_batch_mates_alone(served):
    alone = served.ask(PROMPT, 30).tokens
    seeded = [held_to(PERSON, temperature=1.5, top_k=5, seed=seed) for seed in range(8)]
    *answers, free = served.together([*seeded, held_to(PERSON), request(PROMPT, 30)])
    assert free.tokens == alone
    for person in map(value, answers):
        assert list(person) == ["name", "pet"]
        assert len(person["name"]) <= 5 and person["pet"] in ("龜", None)


def test_a_stop_id_ends_a_number_but_cannot_cut_a_value_short(served):
    eager = {"stop_ids": frozenset({200}), "logit_bias": {200: 100.0}}
    number, person = served.together(
        [held_to({"type": "integer", "minimum": 100}, **eager), held_to(PERSON, **eager)]
    )
    assert 100 <= value(number) < 1000
    assert "pet" in value(person)


@pytest.mark.parametrize(
    "schema", [{"type": "wibble"}, {"$ref": "#/$defs/absent"}, {"not": {}}, False]
)
def test_a_schema_that_cannot_be_enforced_is_refused(served, schema):
    with pytest.raises(InvalidRequest, match="cannot be compiled"):
        served.together([held_to(schema)])


def test_the_deepest_schema_that_is_let_through_compiles(served):
    deepest = chain(MOST_LEVELS // 5 - 2)
    check_depth([deepest], "response_format")
    (answer,) = served.together([held_to(deepest)])
    assert byte_tokenizer().decode(answer.tokens).startswith('{"a": {"a": ')


def test_a_constant_that_spells_a_control_token_is_written_as_text(served):
    (answer,) = served.together([held_to({"const": "a<|im_end|></s>"})])
    assert value(answer) == "a<|im_end|></s>"
    assert not set(answer.tokens) & set(byte_tokenizer().added_tokens_decoder)


def test_a_queue_of_slow_schemas_leaves_the_event_loops_threads_free(tiny_llama, monkeypatch):
    gate, real = threading.Event(), GrammarCompiler._index
    monkeypatch.setattr(GrammarCompiler, "_index", lambda self: gate.wait() and real(self))

    async def scenario(engine):
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2))
        queued = [asyncio.create_task(ask(engine, held_to({"const": n}))) for n in range(4)]
        await asyncio.sleep(0)
        try:
            await asyncio.wait_for(asyncio.to_thread(int), 20)  # as every prompt is tokenised
        finally:
            gate.set()
        return await asyncio.gather(*queued)

    with serving(tiny_llama) as served:
        assert [*map(value, asyncio.run(scenario(served.engine)))] == [0, 1, 2, 3]
