import json

import pytest

from antiphon.chat.json_schemas import MOST_LEVELS, SchemaCache, for_llguidance
from antiphon.chat.types import Grammar, Tool
from antiphon.errors import InvalidRequest
from tests.service.chat.actor import acting, ask


def holding(inner):
    return {"type": "object", "properties": {"a": inner}, "required": ["a"]}


def chain(links):
    """Flat as JSON, and as deep as it is long once its references are followed."""
    parts = {f"d{n}": holding({"$ref": f"#/$defs/d{n + 1}"}) for n in range(links)}
    return holding({"$ref": "#/$defs/d0"}) | {"$defs": parts | {f"d{links}": {"type": "null"}}}


def linked_by_name(number):
    return holding({"$anchor": f"t{number}"} | holding({"$ref": f"#t{number + 1}"}))


def with_one_relative_reference(links):
    parts = {str(n): {"$id": "urn:" + "n/" * n} | holding({"$ref": "n/"}) for n in range(links)}
    return {"$defs": parts}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"json_schema": chain(1000)}, "response_format"),
        ({"json_schema": with_one_relative_reference(300)}, "response_format"),
        ({"tools": (Tool("f", "", chain(1000), strict=True),)}, "tools"),
        ({"tools": tuple(Tool(f"f{n}", "", linked_by_name(n), True) for n in range(128))}, "tools"),
    ],
)
def test_references_that_would_overflow_the_compilers_stack_are_refused(fields, param):
    responder = acting(engine={"context_length": 10**6})
    with pytest.raises(InvalidRequest, match="too many references") as refusal:
        ask(responder, **fields)
    assert (refusal.value.param, refusal.value.code) == (param, "invalid_schema")


def test_many_tools_and_many_uses_of_one_definition_are_not_deep():
    wide = {"properties": {f"p{n}": {"$ref": "#/$defs/a"} for n in range(MOST_LEVELS)}}
    tools = tuple(Tool(f"f{n}", "", chain(5)) for n in range(128))
    responder = acting("No", "No", "{}", engine={"context_length": 10**6})
    assert ask(responder, json_schema=wide | {"$defs": {"a": {}}}, tools=tools).content == "{}"


def test_a_schema_cannot_ask_for_free_white_space():
    loose = json.dumps({"type": "object", "x-guidance": {"whitespace_pattern": r"\s*"}})
    assert for_llguidance(loose) == for_llguidance('{"type": "object"}')


def test_compiled_schemas_are_kept_by_their_size_and_not_by_their_number():
    compiled = []
    cache = SchemaCache(compiled.append)
    small = [Grammar("json", str(n)) for n in range(100)]
    large = [Grammar("json", str(n) * 150_000) for n in range(3)]
    for schema in small * 2 + large * 2:
        cache.get(schema)
    assert compiled == small + large * 2
