"""A schema or a grammar as LMDeploy's `response_format`, which it enforces with XGrammar."""

import json
import re
from collections.abc import Iterator
from typing import Any

from antiphon.chat.json_schemas import SchemaCache, uncompilable
from antiphon.chat.types import Grammar

# XGrammar passes over these, so an answer could break them.
_UNENFORCED = (
    "not",
    "if",
    "contains",
    "uniqueItems",
    "multipleOf",
    "dependentRequired",
    "dependentSchemas",
)
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_INNER_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
# In a string of bounded length XGrammar allows raw control characters, which JSON does not.
_LOOSE_CHARACTER = r"[^\"\\\r\n]"
_JSON_CHARACTER = r"[^\0-\x1f\"\\]"
_LARK_START = re.compile(r"^\s*start\s*:(?!:=)", re.MULTILINE)
_LOG_PREFIX = re.compile(r"^\[[\d:]+\] \S+:\d+: ")  # a time, and a line of XGrammar's source


def _response_format(given: Grammar) -> dict[str, Any]:
    """Blocks. LMDeploy's own `json_schema` allows white space without end, so it gets a grammar."""
    import xgrammar

    try:
        tag = {"type": "structural_tag", "format": {"type": "grammar", "grammar": _ebnf(given)}}
        # LMDeploy compiles it on the model's loop, where a failure would end every request.
        single_bytes = xgrammar.TokenizerInfo([bytes([byte]) for byte in range(256)])
        compiler = xgrammar.GrammarCompiler(single_bytes, max_threads=1)
        matcher = xgrammar.GrammarMatcher(compiler.compile_structural_tag(json.dumps(tag)))
    except (RuntimeError, ValueError) as error:
        raise uncompilable(_LOG_PREFIX.sub("", str(error)), given.kind) from error
    allowed = xgrammar.allocate_token_bitmask(1, single_bytes.vocab_size)
    matcher.fill_next_token_bitmask(allowed)
    if not allowed.any():
        raise uncompilable("no value fits it", given.kind)
    return tag


def _ebnf(grammar: Grammar) -> str:
    import xgrammar

    text, read = grammar.text, xgrammar.Grammar
    match grammar.kind:
        case "json":
            refuse_unenforced(json.loads(text))
            loose = str(read.from_json_schema(text, any_whitespace=False))
            return loose.replace(_LOOSE_CHARACTER, _JSON_CHARACTER)
        case "regex":
            return str(read.from_regex(text))
        case "choice":
            choices = (json.dumps(choice, ensure_ascii=False) for choice in json.loads(text))
            return f"root ::= {' | '.join(choices)}"
        case "grammar":
            return str(read.from_lark(text)) if _LARK_START.search(text) else text


response_format = SchemaCache(_response_format).get


def refuse_unenforced(schema: Any) -> None:
    for part in _parts(schema):
        for keyword in _UNENFORCED:
            if keyword in part and (keyword != "uniqueItems" or part[keyword]):
                raise uncompilable(f"LMDeploy cannot enforce {keyword!r}")
        if isinstance(part.get("allOf"), list) and len(part["allOf"]) > 1:
            raise uncompilable("LMDeploy cannot enforce an 'allOf' of several schemas")
        if part.keys() & {"pattern", "format"} and part.keys() & {"minLength", "maxLength"}:
            raise uncompilable("LMDeploy cannot enforce a length beside a pattern or a format")


def _parts(schema: Any) -> Iterator[dict[str, Any]]:
    """A schema, or a list of them, and every schema inside."""
    if isinstance(schema, list):
        for inner in schema:
            yield from _parts(inner)
    elif isinstance(schema, dict):
        yield schema
        yield from _parts([schema.get(keyword) for keyword in _INNER_SCHEMAS])
        for keyword in _NAMED_SCHEMAS:
            if isinstance(named := schema.get(keyword), dict):
                yield from _parts(list(named.values()))
