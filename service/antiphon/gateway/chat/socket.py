"""`WS /v1/chat/ws`: several chat requests at once, each under an id of the caller's choosing.

in:   {"type": "request", "id", "body"}    {"type": "cancel", "id"}
out:  {"type": "chunk", "id", "chunk"}     then one of "done", "cancelled" and "error"
"""

import asyncio
import time
from contextlib import aclosing, suppress
from typing import Any, Literal

from fastapi import APIRouter, WebSocket, status
from pydantic import BaseModel, Field

from antiphon.errors import AntiphonError, InvalidRequest, Overloaded
from antiphon.gateway.chat.chat_responses import chat_chunks
from antiphon.gateway.http.bodies import checked, validated
from antiphon.gateway.http.error_responses import describe
from antiphon.gateway.http.json_socket import Disconnected, JsonSocket, SocketIdle
from antiphon.gateway.resources.accounts import Account, current_account
from antiphon.gateway.state import CurrentGateway, GatewayState
from antiphon.system.concurrency import first_of
from antiphon_client.types.chat import ChatCompletionRequest

router = APIRouter()


class _Envelope(BaseModel):
    type: Literal["request", "cancel"]
    id: str = Field(min_length=1, max_length=200)
    body: dict[str, Any] = {}


@router.websocket("/v1/chat/ws")
async def chat_socket(websocket: WebSocket, gateway: CurrentGateway) -> None:
    socket = JsonSocket(websocket, gateway.limits)
    await socket.accept()
    with suppress(Disconnected):
        await socket.close(await _RequestMultiplexer(socket, gateway).run())


class _RequestMultiplexer:
    def __init__(self, socket: JsonSocket, gateway: GatewayState) -> None:
        self._socket, self._gateway = socket, gateway
        self._answers: dict[str, asyncio.Task[None]] = {}
        self._last_active = time.monotonic()

    async def run(self) -> int:
        """A close code, once the socket is idle, or the gateway drains and all is answered."""
        try:
            return await first_of(self._read(), self._drained(), self._idle())
        finally:
            for task in self._answers.values():
                task.cancel()
            await asyncio.gather(*self._answers.values(), return_exceptions=True)

    async def _read(self) -> int:
        while True:
            await self._take(await self._socket.receive_frame())

    async def _take(self, frame: bytes) -> None:
        self._last_active = time.monotonic()
        try:
            with current_account().another().charged():
                await self._handle(validated(_Envelope, await self._socket.parse(frame)))
        except AntiphonError as error:
            await self._socket.send(_error(None, error))

    async def _drained(self) -> int:
        await self._gateway.drain.begun.wait()
        while self._answers:
            await asyncio.wait(self._answers.values())
        return status.WS_1012_SERVICE_RESTART

    async def _idle(self) -> int:
        seconds = self._gateway.limits.idle_stream_seconds
        while (left := self._last_active + seconds - time.monotonic()) > 0 or self._answers:  # noqa: ASYNC110
            await asyncio.sleep(left if left > 0 else seconds)
        await self._socket.send(_error(None, SocketIdle(seconds)))
        return status.WS_1008_POLICY_VIOLATION

    async def _handle(self, message: _Envelope) -> None:
        if message.type == "request":
            if message.id in self._answers:  # reported with no id: that answer goes on
                raise InvalidRequest(f"the id {message.id!r} is in use", param="id")
            try:
                self._admit()
            except AntiphonError as error:
                await self._socket.send(_error(message.id, error))
                return
            account = current_account().hand_over()
            answer = asyncio.create_task(self._answer(message.id, message.body, account))
            answer.add_done_callback(lambda _: account.release())  # it may never start
            self._answers[message.id] = answer
        elif task := self._answers.pop(message.id, None):  # else it has just ended, and said so
            task.cancel()
            await asyncio.wait([task])
            await self._socket.send({"type": "cancelled", "id": message.id})

    def _admit(self) -> None:
        if self._gateway.drain.begun.is_set():
            raise self._gateway.drain.refusal()
        if len(self._answers) >= (most := self._gateway.limits.queued_requests):
            raise Overloaded(f"this socket has {most} requests open (limits.queued_requests)")
        self._socket.spend()

    async def _answer(self, answer_id: str, content: dict[str, Any], account: Account) -> None:
        ending: dict[str, Any] = {"type": "done", "id": answer_id}
        try:
            with account.charged():
                body = await checked(ChatCompletionRequest, content, self._gateway.limits)
                async with aclosing(chat_chunks(body, self._gateway)) as chunks:
                    async for chunk in chunks:
                        event = {"type": "chunk", "id": answer_id, "chunk": chunk.model_dump()}
                        await self._socket.send(event)
        except Disconnected:
            return
        except Exception as error:
            ending = _error(answer_id, error)
        finally:
            self._answers.pop(answer_id, None)
            self._last_active = time.monotonic()
        with suppress(Disconnected):
            await self._socket.send(ending)


def _error(answer_id: str | None, error: Exception) -> dict[str, Any]:
    code, detail = describe(error)
    return {"type": "error", "id": answer_id, "status": code, "error": detail.model_dump()}
