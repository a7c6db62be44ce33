"""From OpenAI's bodies to what a chat worker is asked."""

import json
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from antiphon.chat.types import SEEDS, ChatRequest, Generation, Grammar, JsonSchema, Tool
from antiphon.errors import InvalidRequest, suggestion
from antiphon.gateway.http.error_responses import unknown_field, unsupported_field
from antiphon_client.types import chat as wire
from antiphon_client.types.completion import CompletionRequest
from antiphon_client.types.generation import GenerationFields, StructuredOutputs

_COMPLETION_MAX_TOKENS = 16  # OpenAI's default
_MOST_CHOICES = 128
_ANY_OBJECT = {"type": "object"}
_GENERATION_FIELDS = GenerationFields.model_fields.keys() & Generation.__annotations__

# OpenAI's and vLLM's fields that change nothing in an answer.
_BOOKKEEPING = {
    "metadata", "prediction", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention",
    "safety_identifier", "service_tier", "store", "user", "request_id",
}  # fmt: skip
# OpenAI's fields that Antiphon does not offer, with the values that ask for nothing.
_NOT_OFFERED: dict[str, tuple[Any, ...]] = {
    "audio": (),
    "best_of": (1,),
    "echo": (False,),
    "function_call": ("none", "auto"),
    "functions": ([],),
    "modalities": (["text"],),
    "moderation": (),
    "parallel_tool_calls": (True, False),  # this and the next four: on /v1/completions
    "reasoning_effort": ("none",),
    "response_format": ({"type": "text"},),
    "tool_choice": ("none", "auto"),
    "tools": ([],),
    "suffix": ("",),
    "verbosity": ("medium",),
    "web_search_options": (),
    # And vLLM's.
    "add_special_tokens": (False,),  # on /v1/chat/completions
    "allowed_token_ids": (),
    "bad_words": ([],),
    "cache_salt": (),
    "chat_template": (),
    "documents": ([],),
    "guided_decoding_backend": ("auto",),
    "guided_whitespace_pattern": (),
    "length_penalty": (1,),
    "priority": (0,),
    "return_token_ids": (False,),
    "return_tokens_as_token_ids": (False,),
    "spaces_between_special_tokens": (False,),
    "truncate_prompt_tokens": (),
    "use_beam_search": (False,),
}


def chat_request(body: wire.ChatCompletionRequest) -> ChatRequest:
    """All but its messages, which may take time to prepare."""
    if body.top_logprobs and not body.logprobs:
        raise InvalidRequest("top_logprobs needs logprobs to be true", param="top_logprobs")
    if body.continue_final_message and body.add_generation_prompt:
        message = "continue_final_message and add_generation_prompt cannot both be true"
        raise InvalidRequest(message, param="continue_final_message")
    generation = replace(
        _generation(body),
        max_tokens=body.max_completion_tokens or body.max_tokens,
        logprobs=(body.top_logprobs or 0) if body.logprobs else None,
    )
    request = ChatRequest(
        generation=generation,
        template_kwargs=body.chat_template_kwargs or {},
        reasoning_effort=body.reasoning_effort,
        truncation=body.truncation or "disabled",
        **_structure(body, _schema(body.response_format)),
        add_generation_prompt=body.add_generation_prompt is not False,
        continue_final_message=bool(body.continue_final_message),
        tools=tuple(_tool(tool.function) for tool in body.tools or ()),
        parallel_tool_calls=body.parallel_tool_calls is not False,
        plugins=None if body.plugins is None else tuple(body.plugins),
    )
    match body.tool_choice:
        case wire.NamedTool(function=named):
            return replace(
                request,
                tool_choice="required",
                allowed_tools=(named.name,),
                parallel_tool_calls=False,
            )
        case wire.AllowedTools(allowed_tools=subset):
            names = tuple(tool.function.name for tool in subset.tools)
            return replace(request, tool_choice=subset.mode, allowed_tools=names)
        case choice:
            return replace(request, tool_choice=choice or "auto")


def completion_requests(body: CompletionRequest) -> list[ChatRequest]:
    """One request for each prompt."""
    generation = replace(_generation(body), logprobs=body.logprobs)
    if "max_tokens" not in body.model_fields_set:
        generation = replace(generation, max_tokens=_COMPLETION_MAX_TOKENS)
    if body.max_tokens == 0:
        if not body.echo:
            raise InvalidRequest("max_tokens must be at least 1, without echo", param="max_tokens")
        generation = replace(generation, max_tokens=1)
    if body.echo and body.logprobs is not None:
        top = max(body.logprobs, body.prompt_logprobs or 0)
        generation = replace(generation, prompt_logprobs=top)
    if body.prompt == []:
        raise InvalidRequest("the prompt is an empty list", param="prompt")
    one = isinstance(body.prompt, str) or isinstance(body.prompt[0], int)
    prompts: list[Any] = [body.prompt] if one else list(body.prompt)
    if len(prompts) * generation.n > _MOST_CHOICES:
        message = f"the number of prompts times n may be at most {_MOST_CHOICES}"
        raise InvalidRequest(message, param="prompt")
    request = ChatRequest(
        generation=generation,
        **_structure(body, None),
        add_special_tokens=body.add_special_tokens is not False,
        echo=bool(body.echo),
        prompt_only=body.max_tokens == 0,
    )
    return [
        replace(request, prompt=prompt)
        if isinstance(prompt, str)
        else replace(request, prompt_ids=tuple(prompt))
        for prompt in prompts
    ]


def _generation(body: GenerationFields) -> Generation:
    _check_other_fields(body)
    stops = [body.stop] if isinstance(body.stop, str) else body.stop or []
    given = body.model_dump(include=_GENERATION_FIELDS - {"stop"}, exclude_none=True)
    if abs(given.get("seed", 0)) >= SEEDS:  # the link's numbers have 64 bits
        given["seed"] %= SEEDS
    given["stop_token_ids"] = tuple(body.stop_token_ids or ())
    return Generation(**given, stop=tuple(filter(None, stops)))


def refuse_streamed_prompt_logprobs(body: GenerationFields) -> None:
    if body.prompt_logprobs is not None:
        raise InvalidRequest("prompt_logprobs cannot be streamed", param="prompt_logprobs")


def _structure(body: GenerationFields, schema: JsonSchema | None) -> dict[str, Any]:
    """A request's `json_schema` or `grammar`. `schema` is that of its `response_format`."""
    outputs = body.structured_outputs or StructuredOutputs()
    for name, value in (outputs.model_extra or {}).items():
        if value:
            raise unsupported_field(f"structured_outputs.{name[:200]}")
    fields: dict[str, tuple[Any, Any]] = {
        "response_format": ("json", schema),
        "structured_outputs.json": ("json", outputs.json_),
        "structured_outputs.json_object": ("json", _ANY_OBJECT if outputs.json_object else None),
        "guided_json": ("json", body.guided_json),
    }
    for kind in ("regex", "choice", "grammar"):
        fields[f"structured_outputs.{kind}"] = kind, getattr(outputs, kind)
        fields[f"guided_{kind}"] = kind, getattr(body, f"guided_{kind}")
    given = [param for param, (_, value) in fields.items() if value is not None]
    if len(given) > 1:
        raise InvalidRequest(f"give only one of {' and '.join(given)}", param=given[1])
    if not given:
        return {}
    kind, value = fields[given[0]]
    if kind == "json":
        return {"json_schema": _parsed(value, given[0]) if isinstance(value, str) else value}
    text = json.dumps(value, ensure_ascii=False) if kind == "choice" else value
    return {"grammar": Grammar(kind, text)}


def _parsed(schema: str, param: str) -> JsonSchema:
    try:
        parsed = from_json(schema, allow_inf_nan=False)
    except ValueError as error:
        raise InvalidRequest(f"{param} is not valid JSON: {error}", param=param) from error
    if not isinstance(parsed, dict):
        raise InvalidRequest(f"{param} must be a JSON object", param=param)
    return parsed


def _check_other_fields(body: GenerationFields) -> None:
    """A setting that would have no effect is refused, never ignored."""
    for name, value in (body.model_extra or {}).items():
        if value is None or name in _BOOKKEEPING or value in _NOT_OFFERED.get(name, ()):
            continue
        if name in _NOT_OFFERED:
            raise unsupported_field(name)
        raise unknown_field(name, suggestion(name, type(body).model_fields))


def _tool(given: wire.Function) -> Tool:
    return Tool(given.name, given.description or "", given.parameters, bool(given.strict))


def _schema(given: wire.ResponseFormat | None) -> JsonSchema | None:
    if given is None or given.type == "text":
        return None
    if given.type == "json_object":
        return _ANY_OBJECT
    if given.json_schema is None:
        param = "response_format.json_schema"
        raise InvalidRequest(
            f"{param}: this type needs it, with the schema as `schema`", param=param
        )
    described = (
        {"description": given.json_schema.description} if given.json_schema.description else {}
    )
    return described | given.json_schema.schema_
