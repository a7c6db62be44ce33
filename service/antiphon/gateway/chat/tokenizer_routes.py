"""vLLM's routes for a chat model's tokenizer, which lives in its workers."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Request, Response

from antiphon.chat import messages as m
from antiphon.chat.types import ChatRequest
from antiphon.errors import InvalidRequest, TooLarge
from antiphon.gateway.chat.message_parts import MessageConverter
from antiphon.gateway.chat.requests import chat_request
from antiphon.gateway.chat.target import ChatTarget
from antiphon.gateway.http.bodies import documented, json_response, read_json
from antiphon.gateway.resources.accounts import current_account
from antiphon.gateway.state import CurrentGateway, GatewayState
from antiphon.gateway.workers.load import Load
from antiphon_client.types import tokenizer as wire
from antiphon_client.types.chat import ChatCompletionRequest, ImagePart

router = APIRouter(tags=["tokenizer"])

_TOKEN_BYTES = 150  # of memory, for an id and its spelling until the response is written
_CHAT_FIELDS = wire.TokenizeRequest.model_fields.keys() & ChatCompletionRequest.model_fields.keys()


@router.post(
    "/tokenize", response_model=wire.Tokens, openapi_extra=documented(wire.TokenizeRequest)
)
async def tokenize(request: Request, gateway: CurrentGateway) -> Response:
    """The ids of a text, or of the prompt that a conversation would have."""
    with gateway.admitting("chat"):
        body = await read_json(request, wire.TokenizeRequest, gateway.limits)
    asked = await _request(body, gateway)
    characters = len(asked.prompt or "") + sum(len(each.content) for each in asked.messages)
    _check_length(characters, "characters", "messages" if asked.messages else "prompt", gateway)
    spelled = bool(body.return_token_strs)
    pieces, context_length = await _ask(
        gateway, body.model, lambda adapter: m.Tokenize(replace(asked, adapter=adapter), spelled)
    )

    def respond() -> Response:
        ids = [id_ for piece in pieces for id_ in piece.ids]
        texts = [text for piece in pieces for text in piece.pieces] if spelled else None
        return json_response(
            wire.Tokens(count=len(ids), max_model_len=context_length, tokens=ids, token_strs=texts)
        )

    return await current_account().run(respond)


@router.post(
    "/detokenize", response_model=wire.Text, openapi_extra=documented(wire.DetokenizeRequest)
)
async def detokenize(request: Request, gateway: CurrentGateway) -> Response:
    """The text of some ids, special tokens included."""
    with gateway.admitting("chat"):
        body = await read_json(request, wire.DetokenizeRequest, gateway.limits)
    _check_length(len(body.tokens), "tokens", "tokens", gateway)
    pieces, _ = await _ask(gateway, body.model, lambda adapter: m.Detokenize(body.tokens, adapter))
    return await current_account().run(
        lambda: json_response(wire.Text(prompt="".join(piece.text for piece in pieces)))
    )


@router.get("/tokenizer_info")
async def tokenizer_info(
    request: Request, gateway: CurrentGateway, model: str = "default"
) -> wire.TokenizerInfo:
    """Its special tokens, and the Jinja template that is in use."""
    request.state.spend()  # unlike other reading, it is work for a model
    (described,), context_length = await _ask(gateway, model, m.DescribeTokenizer)
    return wire.TokenizerInfo(**described.settings, model_max_length=context_length)


async def _request(body: wire.TokenizeRequest, gateway: GatewayState) -> ChatRequest:
    given = {name for name, value in body if value is not None}
    if ("prompt" in given) == ("messages" in given):
        raise InvalidRequest("give either prompt or messages", param="prompt")
    if body.messages is None:
        if stray := sorted(given & _CHAT_FIELDS - {"model"}):
            raise InvalidRequest(f"{stray[0]} needs messages, not a prompt", param=stray[0])
        special = body.add_special_tokens is not False
        return ChatRequest(prompt=body.prompt, add_special_tokens=special)
    if body.add_special_tokens:
        message = "with messages, it is the template that adds special tokens"
        raise InvalidRequest(message, param="add_special_tokens", code="unsupported_parameter")
    chat = ChatCompletionRequest.model_construct(**{n: getattr(body, n) for n in _CHAT_FIELDS})

    def without_messages() -> ChatRequest:
        parts = (
            part
            for each in chat.messages
            if isinstance(each.content, list)
            for part in each.content
        )
        if any(isinstance(part, ImagePart) for part in parts):
            message = "an image's tokens are counted only in an answer's usage"
            raise InvalidRequest(message, param="messages", code="unsupported_parameter")
        return chat_request(chat)

    asked = await current_account().run(without_messages)
    return replace(asked, messages=await MessageConverter(chat, gateway).messages())


def _check_length(length: int, unit: str, param: str, gateway: GatewayState) -> None:
    if length > (most := gateway.limits.text_characters):
        message = f"{length:,} {unit} are more than the {most:,} allowed (limits.text_characters)"
        raise TooLarge(message, param=param)


async def _ask(
    gateway: GatewayState, name: str, job: Callable[[str | None], m.Job]
) -> tuple[list[Any], int]:
    """The events of `job(adapter)`, and the model's context length."""
    catalog, memory = gateway.catalog, current_account().memory
    load, events = Load(bytes=memory.size), []
    async with (
        ChatTarget.resolve(catalog, name) as target,
        catalog.serving("chat", target.model, load=load) as model,
    ):
        replica = catalog.choose(model, load)
        async with target.call(replica, job(target.adapter), load) as stream:
            async for event in stream:
                if isinstance(event, m.Tokenized):
                    memory.add(_TOKEN_BYTES * len(event.ids))
                elif isinstance(event, m.Detokenized):
                    memory.add(12 * len(event.text))
                events.append(event)
    return events, replica.info.context_length or 0
