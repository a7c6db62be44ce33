"""Writes a Responses request as a chat request, and words that one's refusals for the caller."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from antiphon.errors import InvalidRequest, suggestion
from antiphon.gateway.http.bodies import validated
from antiphon.gateway.http.error_responses import unknown_field, unsupported_field
from antiphon.gateway.responses.items import parts_of, text_of
from antiphon_client.types import chat
from antiphon_client.types import response_items as wire
from antiphon_client.types.response import (
    AllowedFunctions,
    NamedFunction,
    ResponseRequest,
    SchemaFormat,
)

# Chat's fields that Responses lacks, and that mean the same here.
_FROM_CHAT = {
    "chat_template_kwargs", "frequency_penalty", "ignore_eos", "logit_bias", "min_tokens",
    "plugins", "presence_penalty", "repetition_penalty", "seed", "stop", "stop_token_ids", "top_k",
}  # fmt: skip
# OpenAI's fields that change nothing in an answer. `max_tool_calls` counts only hosted tools.
_BOOKKEEPING = {
    "access_programs", "image", "max_tool_calls", "prompt_cache_key", "prompt_cache_options",
    "prompt_cache_retention", "safety_identifier", "service_tier", "storage_routing",
    "stream_options", "user",
}  # fmt: skip
# OpenAI's fields that Antiphon does not offer, unless they are false or empty.
_NOT_OFFERED = {
    "background", "background_options", "context_management", "conversation", "moderation",
    "prompt",
}  # fmt: skip
_NAMES_HERE = {
    "messages": "input",
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "reasoning_effort": "reasoning.effort",
    "response_format": "text.format",
}
_MESSAGE = re.compile(r"messages\[(\d+)\]")


def check_other_fields(body: ResponseRequest) -> None:
    for name, value in (body.model_extra or {}).items():
        if name in _NOT_OFFERED and value:
            raise unsupported_field(name)
        if value is not None and name not in _FROM_CHAT | _BOOKKEEPING | _NOT_OFFERED:
            hint = suggestion(name, {*ResponseRequest.model_fields, *_FROM_CHAT})
            if name in _NAMES_HERE:
                hint = f" Here it is `{_NAMES_HERE[name]}`."
            raise unknown_field(name, hint)


class Translation:
    """`items` is the whole conversation, which ends with those of `body.input`."""

    def __init__(self, body: ResponseRequest, items: Sequence[wire.Item]) -> None:
        self._messages: list[chat.Message] = []
        self._origins: list[str] = []  # for each message, the field that it came from
        self._calls: set[str] = set()
        self._shown: list[tuple[str, chat.Message]] = []  # the images of the latest outputs
        if body.instructions:
            self._add("instructions", chat.Message(role="system", content=body.instructions))
        for number, item in enumerate(items, len(body.input) - len(items)):
            self._add_item(f"input[{number}]" if number >= 0 else "previous_response_id", item)
        self._show_images()
        if not self._messages:
            raise InvalidRequest("there is nothing to answer: give an `input`", param="input")
        fields = _settings(body) | {"messages": self._messages}
        self.chat_body = validated(chat.ChatCompletionRequest, fields)

    @contextmanager
    def refusals(self) -> Iterator[None]:
        """Within this, a refusal names the field that the caller sent."""
        try:
            yield
        except InvalidRequest as error:
            was = error.param or ""
            if message := _MESSAGE.match(was):
                origin = self._origins[int(message[1])]
                error.param = origin + was[message.end() :] * origin.endswith("]")
            else:
                error.param = _NAMES_HERE.get(was, error.param)
            if error.param and error.message.startswith(f"{was}:"):
                error.message = error.param + error.message.removeprefix(was)
            raise

    def _add_item(self, origin: str, item: wire.Item) -> None:
        if isinstance(item, wire.FunctionOutputItem):
            self._add_output(origin, item)
            return
        self._show_images()
        last = self._messages[-1] if self._messages else None
        if isinstance(item, wire.FunctionCallItem):
            self._calls.add(item.call_id)
            if not (last and last.role == "assistant"):
                self._add(origin, last := chat.Message(role="assistant"))
            function = chat.FunctionCall(name=item.name, arguments=item.arguments)
            last.tool_calls = last.tool_calls or []
            last.tool_calls.append(chat.ToolCall(id=item.call_id, function=function))
        elif isinstance(item, wire.MessageItem):
            role = "system" if item.role == "developer" else item.role
            parts = [*map(_chat_part, parts_of(item))]
            # Many templates take one system message, and need an output to follow its call.
            joins = last and last.role == role and (role == "system" or last.tool_calls)
            if last and joins and all(isinstance(part, chat.TextPart) for part in parts):
                if not isinstance(last.content, list):
                    last.content = [chat.TextPart(text=last.content)] if last.content else []
                last.content += parts
            else:
                self._add(origin, chat.Message(role=role, content=parts))

    def _add_output(self, origin: str, item: wire.FunctionOutputItem) -> None:
        if item.call_id not in self._calls:
            raise InvalidRequest(
                f"{origin}: no earlier function_call has the call_id {item.call_id[:100]!r}",
                param=f"{origin}.call_id",
            )
        parts = [*map(_chat_part, parts_of(item))]
        texts: list[chat.Part] = [part for part in parts if isinstance(part, chat.TextPart)]
        self._add(origin, chat.Message(role="tool", content=texts, tool_call_id=item.call_id))
        images: list[chat.Part] = [part for part in parts if isinstance(part, chat.ImagePart)]
        if images:
            self._shown.append((f"{origin}.output", chat.Message(role="user", content=images)))

    def _show_images(self) -> None:
        """Templates have a place for images only in a user's message."""
        for origin, message in self._shown:
            self._add(origin, message)
        self._shown = []

    def _add(self, origin: str, message: chat.Message) -> None:
        self._origins.append(origin)
        self._messages.append(message)


def _chat_part(part: wire.Content) -> chat.Part:
    if isinstance(part, wire.InputImage):
        return chat.ImagePart(image_url=chat.ImageUrl(url=part.image_url))
    return chat.TextPart(text=text_of(part))


def _settings(body: ResponseRequest) -> dict[str, Any]:
    same = {"model", "temperature", "top_p", "top_logprobs", "parallel_tool_calls", "truncation"}
    return body.model_dump(include=same | _FROM_CHAT) | {
        "max_tokens": body.max_output_tokens,
        "logprobs": bool(body.top_logprobs)
        or "message.output_text.logprobs" in (body.include or ()),
        "reasoning_effort": body.reasoning and body.reasoning.effort,
        "response_format": _response_format(body),
        "tools": [chat.Tool(function=tool) for tool in body.tools or ()],
        "tool_choice": _tool_choice(body),
    }


def _response_format(body: ResponseRequest) -> chat.ResponseFormat | None:
    given = body.text.format if body.text else None
    if isinstance(given, SchemaFormat):
        schema = chat.NamedSchema(description=given.description, schema=given.schema_)
        return chat.ResponseFormat(type="json_schema", json_schema=schema)
    return chat.ResponseFormat(type=given.type) if given else None


def _tool_choice(body: ResponseRequest) -> chat.ToolChoice | None:
    def named(function: NamedFunction) -> chat.NamedTool:
        return chat.NamedTool(function=chat.FunctionName(name=function.name))

    choice = body.tool_choice
    if isinstance(choice, AllowedFunctions):
        subset = chat.ToolSubset(mode=choice.mode, tools=[*map(named, choice.tools)])
        return chat.AllowedTools(allowed_tools=subset)
    return named(choice) if isinstance(choice, NamedFunction) else choice
