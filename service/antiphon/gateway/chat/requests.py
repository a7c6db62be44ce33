"""From OpenAI's bodies to what a chat worker is asked."""

from dataclasses import replace
from typing import Any

from antiphon.chat.types import SEEDS, ChatRequest, Generation, JsonSchema, Tool
from antiphon.errors import InvalidRequest, suggestion
from antiphon_client.types import chat as wire
from antiphon_client.types.completion import CompletionRequest
from antiphon_client.types.generation import GenerationFields

_COMPLETION_MAX_TOKENS = 16  # OpenAI's default
_MOST_CHOICES = 128
_GENERATION_FIELDS = GenerationFields.model_fields.keys() & Generation.__annotations__

# OpenAI's fields that change nothing in an answer.
_BOOKKEEPING = {
    "metadata", "prediction", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention",
    "safety_identifier", "service_tier", "store", "user",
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
}


def chat_request(body: wire.ChatCompletionRequest) -> ChatRequest:
    """All but its messages, which may take time to prepare."""
    if body.top_logprobs and not body.logprobs:
        raise InvalidRequest("top_logprobs needs logprobs to be true", param="top_logprobs")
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
        json_schema=_schema(body.response_format),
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
    if body.prompt == []:
        raise InvalidRequest("the prompt is an empty list", param="prompt")
    one = isinstance(body.prompt, str) or isinstance(body.prompt[0], int)
    prompts: list[Any] = [body.prompt] if one else list(body.prompt)
    if len(prompts) * generation.n > _MOST_CHOICES:
        message = f"the number of prompts times n may be at most {_MOST_CHOICES}"
        raise InvalidRequest(message, param="prompt")
    return [
        ChatRequest(prompt=prompt, generation=generation)
        if isinstance(prompt, str)
        else ChatRequest(prompt_ids=tuple(prompt), generation=generation)
        for prompt in prompts
    ]


def _generation(body: GenerationFields) -> Generation:
    _check_other_fields(body)
    stops = [body.stop] if isinstance(body.stop, str) else body.stop or []
    given = body.model_dump(include=_GENERATION_FIELDS - {"stop"}, exclude_none=True)
    if abs(given.get("seed", 0)) >= SEEDS:  # the link's numbers have 64 bits
        given["seed"] %= SEEDS
    return Generation(**given, stop=tuple(filter(None, stops)))


def _check_other_fields(body: GenerationFields) -> None:
    """A setting that would have no effect is refused, never ignored."""
    for name, value in (body.model_extra or {}).items():
        if value is None or name in _BOOKKEEPING or value in _NOT_OFFERED.get(name, ()):
            continue
        if name in _NOT_OFFERED:
            message = f"`{name}` is not supported"
            raise InvalidRequest(message, param=name, code="unsupported_parameter")
        message = f"`{name[:200]}` is not a known field.{suggestion(name, type(body).model_fields)}"
        raise InvalidRequest(message, param=name[:200], code="unknown_parameter")


def _tool(given: wire.Function) -> Tool:
    return Tool(given.name, given.description or "", given.parameters, bool(given.strict))


def _schema(given: wire.ResponseFormat | None) -> JsonSchema | None:
    if given is None or given.type == "text":
        return None
    if given.type == "json_object":
        return {"type": "object"}
    if given.json_schema is None:
        param = "response_format.json_schema"
        raise InvalidRequest(
            f"{param}: this type needs it, with the schema as `schema`", param=param
        )
    described = (
        {"description": given.json_schema.description} if given.json_schema.description else {}
    )
    return described | given.json_schema.schema_
