"""Gives each request an account, and keeps that open until its response has been sent."""

import asyncio
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from antiphon.errors import AntiphonError, Overloaded
from antiphon.gateway.http.error_responses import error_response
from antiphon.gateway.resources.accounts import Account, GatewayResources
from antiphon.gateway.resources.budget import Reservation
from antiphon.system.callers import caller_id

_PROBES = ("/health", "/ready")
_PIECE_BYTES = 1 << 16


class ResourceAccounting:
    """Middleware. It leaves `state.account` in the scope, for a socket's unread messages."""

    def __init__(self, app: ASGIApp, resources: GatewayResources) -> None:
        self._app, self._resources = app, resources

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def paced_send(message: Message) -> None:
            if message.get("status") == Overloaded.status:
                account.release()
                await asyncio.sleep(self._resources.pacer.refusal_delay(caller, time.monotonic()))
            body = message.get("body", b"")
            if len(body) <= _PIECE_BYTES:
                return await send(message)
            # uvicorn would take a whole body at once, and keep it after the request has ended.
            for start in range(0, len(body), _PIECE_BYTES):
                piece = body[start : start + _PIECE_BYTES]
                await send({**message, "body": piece, "more_body": True})
            return await send({**message, "body": b""})

        if scope["path"] in _PROBES:
            return await self._app(scope, receive, send)
        caller = caller_id.get()
        if scope.get("method") != "GET":
            self._resources.pacer.note(caller)
        account = scope["state"]["account"] = Account(self._resources, caller)
        with Reservation(self._resources.connections, caller) as connection, account.charged():
            try:
                connection.add(1)
            except AntiphonError as error:
                return await error_response(error)(scope, receive, send)
            return await self._app(scope, receive, paced_send)
