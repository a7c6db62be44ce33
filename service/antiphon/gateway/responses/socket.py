"""`WS /v1/responses`: each `response.create` gets the events that HTTP would stream.

Requests with one `stream_id` are answered in turn, and those with different ones at once.
"""

import asyncio
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, NamedTuple

from fastapi import APIRouter, WebSocket, status
from pydantic import BaseModel, Field

from antiphon.errors import AntiphonError, InvalidRequest
from antiphon.gateway.chat.multiplexer import RequestMultiplexer
from antiphon.gateway.http.bodies import checked, validated
from antiphon.gateway.http.json_socket import Disconnected
from antiphon.gateway.resources.accounts import Account, current_account
from antiphon.gateway.responses.records import Record
from antiphon.gateway.responses.run import ResponseRun, error_event
from antiphon.gateway.state import CurrentGateway, GatewayState
from antiphon_client.types.response import ResponseRequest

router = APIRouter()

_LANES_REMEMBERED = 32


class _Envelope(BaseModel):
    type: str
    stream_id: str | None = Field(default=None, max_length=256)


class _Remembered(NamedTuple):
    record: Record
    account: Account  # which is charged for it


@router.websocket("/v1/responses")
async def responses_socket(websocket: WebSocket, gateway: CurrentGateway) -> None:
    await _ResponsesSocket(websocket, gateway).serve()


class _ResponsesSocket(RequestMultiplexer):
    """It remembers each lane's latest response that was not stored, so that one can be followed."""

    def __init__(self, websocket: WebSocket, gateway: GatewayState) -> None:
        super().__init__(websocket, gateway)
        self._last_in_lane: dict[str | None, asyncio.Task[None]] = {}
        self._remembered: dict[str | None, _Remembered] = {}  # by lane, the oldest first

    async def serve(self) -> None:
        try:
            await super().serve()
        finally:
            for lane in list(self._remembered):
                self._forget(lane)

    async def _handle(self, message: dict[str, Any]) -> None:
        envelope = validated(_Envelope, message)
        lane = envelope.stream_id
        content = {
            key: value for key, value in message.items() if key not in _Envelope.model_fields
        }
        try:
            if envelope.type != "response.create":
                cause = f"{envelope.type[:100]!r} is not supported here, only response.create"
                raise InvalidRequest(cause, param="type", code="unsupported_parameter")
            task = self._start(partial(self._answer, content, lane, self._last_in_lane.get(lane)))
        except AntiphonError as error:
            await self._report(error, lane)
        else:
            self._last_in_lane = {k: v for k, v in self._last_in_lane.items() if not v.done()}
            self._last_in_lane[lane] = task

    async def _report(self, error: Exception, lane: str | None = None) -> None:
        await self._socket.send_text(error_event(error, lane).model_dump_json())

    async def _end_idle(self, seconds: float) -> int:
        """With no event: a client that reads only after asking would take it for the answer."""
        return status.WS_1000_NORMAL_CLOSURE

    async def _answer(
        self, content: dict[str, Any], lane: str | None, ahead: asyncio.Task[None] | None
    ) -> None:
        if ahead:
            await asyncio.wait([ahead])
        run = None
        try:
            body = await checked(ResponseRequest, content, self._gateway.limits)
            run = ResponseRun(body, self._gateway, self._recall, lane)
            async with aclosing(run.events()) as events:
                async for event in events:
                    text = await run.encoded(event)
                    if run.record:
                        await self._remember(lane, run.record)
                    await self._socket.send_text(text)
        except Disconnected:
            raise
        except Exception as error:
            if run and run.has_begun:  # clients read up to one last event, so `error` cannot follow
                await self._socket.send_text(await run.encoded(run.failed(error_event(error))))
            else:
                await self._report(error, lane)

    def _recall(self, response_id: str) -> Record | None:
        records = (each.record for each in self._remembered.values())
        return next((record for record in records if record.response.id == response_id), None)

    async def _remember(self, lane: str | None, record: Record) -> None:
        self._forget(lane)
        if record.response.store:
            return
        size = await current_account().run(lambda: record.memory_bytes)
        if len(self._remembered) == _LANES_REMEMBERED:
            self._forget(next(iter(self._remembered)))
        account = current_account().another()
        with suppress(AntiphonError):  # with no room, the client has to send its history again
            account.memory.add(size)
            self._remembered[lane] = _Remembered(record, account)

    def _forget(self, lane: str | None) -> None:
        if remembered := self._remembered.pop(lane, None):
            remembered.account.release()
