"""`WS /v1/chat/ws`: several chat requests at once, each under an id of the caller's choosing.

in:   {"type": "request", "id", "body"}    {"type": "cancel", "id"}
out:  {"type": "chunk", "id", "chunk"}     then one of "done", "cancelled" and "error"
"""

import asyncio
from contextlib import aclosing
from functools import partial
from typing import Any, Literal

from fastapi import APIRouter, WebSocket, status
from pydantic import BaseModel, Field

from antiphon.errors import AntiphonError, InvalidRequest
from antiphon.gateway.chat.chat_responses import chat_chunks
from antiphon.gateway.chat.multiplexer import RequestMultiplexer
from antiphon.gateway.http.bodies import checked, validated
from antiphon.gateway.http.error_responses import describe
from antiphon.gateway.http.json_socket import Disconnected, SocketIdle
from antiphon.gateway.state import CurrentGateway, GatewayState
from antiphon_client.types.chat import ChatCompletionRequest

router = APIRouter()


class _Envelope(BaseModel):
    type: Literal["request", "cancel"]
    id: str = Field(min_length=1, max_length=200)
    body: dict[str, Any] = {}


@router.websocket("/v1/chat/ws")
async def chat_socket(websocket: WebSocket, gateway: CurrentGateway) -> None:
    await _ChatSocket(websocket, gateway).serve()


class _ChatSocket(RequestMultiplexer):
    def __init__(self, websocket: WebSocket, gateway: GatewayState) -> None:
        super().__init__(websocket, gateway)
        self._answers: dict[str, asyncio.Task[None]] = {}

    async def _handle(self, message: dict[str, Any]) -> None:
        envelope = validated(_Envelope, message)
        if envelope.type == "request":
            if envelope.id in self._answers:  # reported with no id: that answer goes on
                raise InvalidRequest(f"the id {envelope.id!r} is in use", param="id")
            try:
                self._answers[envelope.id] = self._start(partial(self._answer, envelope))
            except AntiphonError as error:
                await self._socket.send(_error(envelope.id, error))
        elif task := self._answers.pop(envelope.id, None):  # else it has just ended, and said so
            task.cancel()
            await asyncio.wait([task])
            await self._socket.send({"type": "cancelled", "id": envelope.id})

    async def _report(self, error: AntiphonError) -> None:
        await self._socket.send(_error(None, error))

    async def _end_idle(self, seconds: float) -> int:
        await self._report(SocketIdle(seconds))
        return status.WS_1008_POLICY_VIOLATION

    async def _answer(self, request: _Envelope) -> None:
        ending: dict[str, Any] = {"type": "done", "id": request.id}
        try:
            body = await checked(ChatCompletionRequest, request.body, self._gateway.limits)
            async with aclosing(chat_chunks(body, self._gateway)) as chunks:
                async for chunk in chunks:
                    event = {"type": "chunk", "id": request.id, "chunk": chunk.model_dump()}
                    await self._socket.send(event)
        except Disconnected:
            raise
        except Exception as error:
            ending = _error(request.id, error)
        finally:
            self._answers.pop(request.id, None)
        await self._socket.send(ending)


def _error(answer_id: str | None, error: Exception) -> dict[str, Any]:
    code, detail = describe(error)
    return {"type": "error", "id": answer_id, "status": code, "error": detail.model_dump()}
