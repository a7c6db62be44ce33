"""The two HTTP routes."""

from fastapi import APIRouter, Request, Response

from antiphon.gateway.chat.chat_responses import chat_chunks, chat_completion
from antiphon.gateway.chat.completion_responses import completion, completion_chunks
from antiphon.gateway.http.bodies import documented, read_json, write_json
from antiphon.gateway.http.sse import EventStream
from antiphon.gateway.state import CurrentGateway
from antiphon_client.types.answer import ChatCompletion
from antiphon_client.types.chat import ChatCompletionRequest
from antiphon_client.types.completion import Completion, CompletionRequest

router = APIRouter(tags=["chat"])


@router.post(
    "/v1/chat/completions",
    response_model=ChatCompletion,
    openapi_extra=documented(ChatCompletionRequest),
)
async def create_chat_completion(request: Request, gateway: CurrentGateway) -> Response:
    """Answer a conversation."""
    with gateway.admitting("chat"):
        body = await read_json(request, ChatCompletionRequest, gateway.limits)
    if body.stream:
        return EventStream(chat_chunks(body, gateway))
    return await write_json(await chat_completion(body, gateway))


@router.post(
    "/v1/completions", response_model=Completion, openapi_extra=documented(CompletionRequest)
)
async def create_completion(request: Request, gateway: CurrentGateway) -> Response:
    """Continue a text, with no template."""
    with gateway.admitting("chat"):
        body = await read_json(request, CompletionRequest, gateway.limits)
    if body.stream:
        return EventStream(completion_chunks(body, gateway.catalog))
    return await write_json(await completion(body, gateway.catalog))
