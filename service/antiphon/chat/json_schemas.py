"""What holds for a schema or another grammar on every engine: its depth, and its refusal."""

import json
import threading
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Generic, TypeVar

from antiphon.chat.types import Grammar, JsonSchema
from antiphon.errors import InvalidRequest
from antiphon.system.wording import first_line

Compiled = TypeVar("Compiled")

_CACHE_BYTES = 128 << 20
# Grammar compilers do not say what a result takes. llguidance's take less than this.
_BYTES_PER_SCHEMA, _BYTES_PER_CHARACTER = 1 << 20, 400
# Grammar compilers recurse along references. From about 1,500 levels llguidance overflows its
# stack, which ends the process and everyone's answers with it.
MOST_LEVELS = 1000
_MOST_GRAMMAR_CHARACTERS = 100_000
# As json.dumps writes it. With free white space, a small model can pad an answer without end.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class SchemaCache(Generic[Compiled]):
    """Keeps what the latest schemas were compiled to, within a number of bytes. For any thread."""

    def __init__(self, compile_schema: Callable[[Grammar], Compiled]) -> None:
        self._compile = compile_schema

    def get(self, grammar: Grammar) -> Compiled:
        return self._sized(grammar)[0]

    @cached_property
    def _sized(self) -> Callable[[Grammar], tuple[Compiled, int]]:
        from cachetools import LRUCache, cached  # only here, so that models run without it

        @cached(LRUCache(_CACHE_BYTES, lambda entry: entry[1]), lock=threading.Lock())
        def sized(grammar: Grammar) -> tuple[Compiled, int]:
            size = _BYTES_PER_SCHEMA + _BYTES_PER_CHARACTER * len(grammar.text)
            return self._compile(grammar), size

        return sized


def check_depth(schemas: Iterable[JsonSchema], param: str) -> None:
    """Refuse schemas that could nest too deeply, once they are compiled together."""
    levels, by_name = [0], False
    for schema in schemas:
        deepest, references = _measure(schema)
        # A compiler follows each reference at most once on its way down.
        levels.append(deepest + sum(references.values()))
        by_name |= any(target.partition("/")[0] != "#" for _, target in references)
    # Only a reference to an $id or an $anchor can lead from one schema into another.
    if (sum(levels) if by_name else max(levels)) > MOST_LEVELS:
        raise InvalidRequest(
            f"The schema has too many references: they could nest more than {MOST_LEVELS:,} "
            "levels deep.",
            param=param,
            code="invalid_schema",
        )


def check_size(grammar: Grammar, param: str) -> None:
    """As `check_depth`, for the other kinds. In any notation, a level takes a colon or bracket."""
    if len(grammar.text) > _MOST_GRAMMAR_CHARACTERS:
        cause = f"is longer than {_MOST_GRAMMAR_CHARACTERS:,} characters"
    elif grammar.kind != "choice" and sum(map(grammar.text.count, ":([{")) > MOST_LEVELS:
        cause = f"has more than {MOST_LEVELS:,} rules and brackets, so it could nest too deeply"
    else:
        return
    raise InvalidRequest(f"The {grammar.kind} {cause}.", param=param, code="invalid_schema")


def _measure(schema: JsonSchema) -> tuple[int, dict[tuple[int, str], int]]:
    """The deepest level, and that of each reference, told apart by the `$id` that it is under."""
    deepest = 0
    references: dict[tuple[int, str], int] = {}
    waiting: list[tuple[Any, int, int]] = [(schema, 1, 0)]
    while waiting:
        node, level, scope = waiting.pop()
        deepest = max(deepest, level)
        if isinstance(node, dict):
            scope = id(node) if isinstance(node.get("$id") or node.get("id"), str) else scope
            if isinstance(target := node.get("$ref"), str):
                references[scope, target] = max(level, references.get((scope, target), 0))
            node = node.values()
        waiting += ((inner, level + 1, scope) for inner in node if isinstance(inner, dict | list))
    return deepest, references


def for_llguidance(schema: str) -> str:
    """The schema with llguidance's options for white space, in place of any that it has."""
    try:
        parsed = json.loads(schema)
    except ValueError as error:
        raise uncompilable(error) from error
    if parsed is True:
        parsed = {}
    if not isinstance(parsed, dict):
        raise uncompilable("it must be an object")
    return json.dumps(parsed | {"x-guidance": _LAYOUT})


def uncompilable(cause: object, kind: str = "json") -> InvalidRequest:
    """Later lines of `cause` show the parser's state, with the answer so far."""
    what = "schema" if kind == "json" else kind
    return InvalidRequest(f"The {what} cannot be compiled: {first_line(cause)}")
