"""What a request allows its answer to be, as the schemas that an engine enforces."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

from antiphon.chat.json_schemas import check_depth, check_size
from antiphon.chat.parsing.output_parser import OutputParser, PlainTextParser
from antiphon.chat.tools.call_parser import ToolCallParser
from antiphon.chat.tools.formats import ToolFormat
from antiphon.chat.types import ChatRequest, Grammar, JsonSchema, Tool
from antiphon.errors import InvalidRequest


@dataclass(frozen=True)
class OutputConstraints:
    format: ToolFormat
    names: tuple[str, ...] = ()  # of the tools that may be called
    required: bool = False
    parallel: bool = True
    call_schema: Grammar | None = None  # None: calls are read as the model writes them
    content_schema: Grammar | None = None

    @classmethod
    def of(cls, request: ChatRequest, tool_format: ToolFormat) -> "OutputConstraints":
        tools, required = _callable_tools(request), request.tool_choice == "required"
        if content := request.grammar:
            check_size(content, "structured_outputs")
        if request.json_schema is not None:
            check_depth([request.json_schema], "response_format")
            content = _grammar(request.json_schema)
        chosen = request.allowed_tools is not None
        enforced = tools and (required or chosen or content or any(t.strict for t in tools))
        if enforced:
            check_depth((tool.parameters or {} for tool in tools), "tools")
        parallel = request.parallel_tool_calls
        return cls(
            tool_format,
            tuple(tool.name for tool in tools),
            required,
            parallel,
            _grammar(_call_schema(tools, tool_format, parallel)) if enforced else None,
            None if required else content,
        )

    @property
    def schemas(self) -> dict[str, Grammar]:
        """Each under the name of the field that it came from."""
        content = self.content_schema
        field = "structured_outputs" if content and content.kind != "json" else "response_format"
        both = {"tools": self.call_schema, field: content}
        return {param: schema for param, schema in both.items() if schema}

    @property
    def call_beginnings(self) -> tuple[str, ...]:
        """How an answer that begins with a call can begin."""
        bare = [f'{{"name": "{name}"' for name in self.names]
        typed = [f'{{"type": "function", {start[1:]}' for start in bare]
        return (*self.format.openers, *bare, *typed, *(f"[{start}" for start in bare))

    def parser(self) -> OutputParser:
        if not self.names:
            return PlainTextParser()
        # A call that the generator did not see begin would escape its schema.
        unmarked = () if self.call_schema and self.format.before else self.names
        return ToolCallParser(self.format, unmarked, parallel=self.parallel)


def _callable_tools(request: ChatRequest) -> list[Tool]:
    names = Counter(tool.name for tool in request.tools)
    for tool in request.tools:
        if names[tool.name] > 1:
            raise InvalidRequest(f"Two tools are named {tool.name}.", param="tools")
        if (tool.parameters or {}).get("type", "object") != "object":
            raise InvalidRequest(
                f"The parameters of {tool.name} must be a schema of the type object.", param="tools"
            )
    allowed = names if request.allowed_tools is None else request.allowed_tools
    if unknown := [name for name in allowed if name not in names]:
        raise InvalidRequest(
            f"tool_choice names {unknown[0]}, which is not among the tools.", param="tool_choice"
        )
    tools = [tool for tool in request.tools if tool.name in allowed]
    if request.tool_choice == "required" and not tools:
        raise InvalidRequest("tool_choice needs a tool to call.", param="tool_choice")
    return [] if request.tool_choice == "none" else tools


def _call_schema(tools: list[Tool], tool_format: ToolFormat, parallel: bool) -> JsonSchema:
    definitions, calls = {}, []
    for number, tool in enumerate(tools):
        home = f"#/$defs/tool{number}"
        definitions[f"tool{number}"] = _moved(_arguments_schema(tool), home)
        fields = {"name": {"const": tool.name}, tool_format.arguments_key: {"$ref": home}}
        calls.append(_closed({"type": "object", "properties": fields, "required": list(fields)}))
    schema = calls[0] if len(calls) == 1 else {"anyOf": calls}
    if tool_format.listed:
        schema = {"type": "array", "items": schema, "minItems": 1}
        schema |= {} if parallel else {"maxItems": 1}
    return schema | {"$defs": definitions}


def _arguments_schema(tool: Tool) -> JsonSchema:
    given = tool.parameters or {"properties": {}}
    schema = {"type": "object"} | {k: v for k, v in given.items() if k not in ("$id", "$schema")}
    combined = schema.keys() & {"$ref", "allOf", "anyOf", "oneOf"}
    return _closed(schema) if "properties" in schema and not combined else schema


def _closed(schema: JsonSchema) -> JsonSchema:
    """A function takes no arguments beyond those that it lists, unless it says so."""
    return {"additionalProperties": False} | schema


def _moved(node: Any, home: str) -> Any:
    """A schema whose references to its own parts still hold once it stands at `home`."""
    if isinstance(node, list):
        return [_moved(item, home) for item in node]
    if not isinstance(node, dict):
        return node
    moved = {key: _moved(value, home) for key, value in node.items()}
    if isinstance(target := node.get("$ref"), str) and target.partition("/")[0] == "#":
        moved["$ref"] = home + target[1:]
    return moved


def _grammar(schema: JsonSchema) -> Grammar:
    return Grammar("json", json.dumps(schema, ensure_ascii=False))
