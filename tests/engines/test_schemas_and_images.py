"""Schemas and images on an external engine. Runs under its own Python.

Each class opens one engine, since a start takes long.
"""

import json
import re

import jsonschema
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoProcessor, LlavaForConditionalGeneration

from antiphon.chat.engines.interface import EngineRequest, Sampling
from antiphon.chat.types import Grammar
from antiphon.errors import InvalidRequest
from tests.service.chat.engines.test_contract import ENGINE, random_prompt, serving
from tests.service.chat.models import CONTEXT, byte_tokenizer, generate
from tests.service.chat.vision_models import drawing, picture, save_tiny_llava

pytestmark = pytest.mark.engines

RED, BLUE = drawing("red"), drawing("blue", "square", (100, 300))
TEXT = "A rather long opening, so that a block ends in it. <image> and <image> Which is red?"
TOKENIZER = byte_tokenizer()


def record(**properties):
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


PERSON = record(name={"type": "string", "maxLength": 5}, pet={"enum": ["龜", None]})
SCHEMAS = [
    PERSON,
    record(call={"const": "add"}, by={"anyOf": [{"type": "boolean"}, {"$ref": "#/$defs/digit"}]})
    | {"$defs": {"digit": {"type": "integer", "minimum": 0, "maximum": 9}}},
    {"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 4},
    record(**{"not": {"type": "string", "pattern": "^[a-c]{3}$"}}),
    {"type": "integer", "minimum": 100, "maximum": 999},
]


def ask(served, *requests):
    """The outputs of each, all asked at once."""

    async def collect(request):
        return [output async for output in served.engine.generate(request)]

    return served.together(*map(collect, requests))


def ids(outputs):
    return [token for output in outputs for token in output.token_ids]


def held_to(schema, max_tokens=200, **sampling):
    settings = Sampling(max_tokens, **sampling)
    return EngineRequest(random_prompt(8), settings, grammar=Grammar("json", json.dumps(schema)))


def instance(outputs, schema):
    assert outputs[-1].finish_reason == "stop"
    value = json.loads(TOKENIZER.decode(ids(outputs)))
    jsonschema.validate(value, schema)
    return value


def showing(prompt, images, max_tokens=8, **sampling):
    settings = Sampling(max_tokens, **sampling)
    return EngineRequest(tuple(prompt), settings, images=tuple(map(picture, images)))


class TestLlama:
    @pytest.fixture(scope="class")
    @staticmethod
    def served(tiny_llama):
        with serving(model=tiny_llama) as served:
            yield served

    def test_random_weights_spell_instances_and_leave_their_batch_mates_alone(self, served):
        assert served.engine.capabilities.json_schema
        free = EngineRequest(random_prompt(8), Sampling(30))
        (alone,) = ask(served, free)
        held = [held_to(s, temperature=t, seed=7) for s in SCHEMAS for t in (0.0, 1.5)]
        beside, *answers = ask(served, free, *held)
        assert ids(beside) == ids(alone)
        for request, outputs in zip(held, answers, strict=True):
            instance(outputs, json.loads(request.grammar.text))

    def test_a_model_that_craves_white_space_gets_only_that_of_json_dumps(self, served):
        schema = record(a={"type": "boolean"}, b=SCHEMAS[2])
        blanks = TOKENIZER.encode(" \n\t", add_special_tokens=False)
        (outputs,) = ask(served, held_to(schema, logit_bias=dict.fromkeys(blanks, 100.0)))
        assert TOKENIZER.decode(ids(outputs)) == json.dumps(instance(outputs, schema))

    def test_no_stop_id_or_special_token_comes_inside_a_value(self, served):
        end, start, quote = TOKENIZER.convert_tokens_to_ids(["<|im_end|>", "<|im_start|>", '"'])
        bias = {end: 100.0, start: 100.0, TOKENIZER.eos_token_id: 100.0, quote: 50.0}
        schema = record(text={"type": "string"})
        request = held_to(schema, stop_ids=frozenset({end, quote}), logit_bias=bias)
        assert instance(*ask(served, request), schema) == {"text": ""}

    def test_a_string_of_bounded_length_holds_no_raw_control_character(self, served):
        (tab,) = TOKENIZER.encode("\t", add_special_tokens=False)
        instance(*ask(served, held_to(PERSON, logit_bias={tab: 100.0})), PERSON)

    def test_a_bare_object_may_have_any_key(self, served):
        (quote,) = TOKENIZER.encode('"', add_special_tokens=False)
        (outputs,) = ask(served, held_to({"type": "object"}, 2, logit_bias={quote: 100.0}))
        assert (TOKENIZER.decode(ids(outputs)), outputs[-1].finish_reason) == ('{"', "length")

    @pytest.mark.parametrize(
        "schema",
        [
            {"type": "wibble"},
            {"$ref": "#/$defs/absent"},
            {"type": "string", "pattern": "("},
            {"enum": []},
            {"not": {}},
            False,
        ],
    )
    def test_a_schema_that_cannot_be_enforced_is_refused_and_harms_nothing(self, served, schema):
        with pytest.raises(InvalidRequest, match="cannot be compiled"):
            ask(served, held_to(schema))
        instance(*ask(served, held_to(SCHEMAS[-1])), SCHEMAS[-1])

    def test_it_takes_no_images(self, served):
        assert served.engine.capabilities.image_token is None
        with pytest.raises(InvalidRequest, match="takes no images"):
            ask(served, showing(random_prompt(8), [RED]))


class TestLlava:
    @pytest.fixture(scope="class")
    @staticmethod
    def llava(tmp_path_factory):
        folder = save_tiny_llava(tmp_path_factory.mktemp("llava"), eos_token_id=None)
        config = AutoConfig.from_pretrained(folder)
        config.text_config.num_attention_heads = 2  # LMDeploy divides the width by this
        config.text_config.architectures = ["LlamaForCausalLM"]
        torch.manual_seed(0)
        model = LlavaForConditionalGeneration(config).eval()
        model.save_pretrained(folder)
        # The names that published checkpoints have, and the only ones that LMDeploy knows.
        file, tower = f"{folder}/model.safetensors", r"^vision_tower\.(vision_model\.)?"
        weights = {
            re.sub(tower, "vision_tower.vision_model.", name): tensor.clone()
            for name, tensor in load_file(file).items()
        }
        save_file(weights, file, {"format": "pt"})
        return folder, model, AutoProcessor.from_pretrained(folder)

    @pytest.fixture(scope="class")
    @staticmethod
    def served(llava):
        with serving(model=llava[0]) as served:
            yield served

    @pytest.fixture
    def prompt(self, llava):
        return llava[2].tokenizer.encode(TEXT)

    def test_it_gives_transformers_ids_and_tells_images_apart(self, served, llava, prompt):
        _, model, processor = llava
        assert served.engine.capabilities.image_token == model.config.image_token_id
        orders, expected = [[RED, BLUE], [BLUE, RED], [RED, RED]], []
        for images in orders:
            inputs = processor(text=TEXT, images=images, return_tensors="pt")
            length = inputs["input_ids"].shape[1]
            whole = model.generate(**inputs, max_new_tokens=8, do_sample=False)
            expected.append(whole[0, length:].tolist())
        assert len(set(map(tuple, expected))) == 3

        questions = [showing(prompt, images) for images in orders]
        in_turn = [ask(served, question)[0] for question in questions]
        *together, plain = ask(served, *questions, showing(prompt[:20], []))
        assert list(map(ids, in_turn)) == list(map(ids, together)) == expected
        assert ids(plain) == generate(model, prompt[:20], 8)
        assert in_turn[0][0].prompt_tokens == length == len(prompt) + 2 * 48
        assert (together[0][0].cached_tokens >= 128) == (ENGINE == "vllm")

    def test_the_context_counts_the_images_tokens(self, served, prompt):
        images = [drawing("green"), drawing("black")]
        full = [*prompt, *[90] * (CONTEXT - len(prompt) - 2 * 48)]
        with pytest.raises(InvalidRequest, match=f"has {CONTEXT} tokens") as refusal:
            ask(served, showing(full, images))
        assert refusal.value.code == "context_length_exceeded"
        (outputs,) = ask(served, showing(full[:-3], images, max_tokens=50))
        assert (len(ids(outputs)), outputs[-1].finish_reason) == (3, "length")

    def test_penalties_know_where_the_expanded_prompt_ends(self, served, prompt):
        token = served.engine.capabilities.image_token  # the prompt's many must not count
        request = showing(prompt, [RED, BLUE], 2, logit_bias={token: 50.0}, frequency_penalty=2.0)
        assert ids(*ask(served, request)) == [token, token]

    def test_a_schema_holds_beside_images(self, served, prompt):
        images = (picture(RED), picture(BLUE))
        grammar = Grammar("json", json.dumps(SCHEMAS[1]))
        request = EngineRequest(tuple(prompt), Sampling(99), None, grammar, images)
        instance(*ask(served, request), SCHEMAS[1])

    def test_too_few_images_are_refused(self, served, prompt):
        with pytest.raises(InvalidRequest, match="2 image tokens for 1 images"):
            ask(served, showing(prompt, [RED]))
