"""Ties a request's work to its client. Pure ASGI: `BaseHTTPMiddleware` would hide a disconnect."""

import asyncio

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from antiphon.gateway.http.error_responses import error_response
from antiphon.system.concurrency import first_of


class CancelOnDisconnect:
    """Cancels a request's work once its client has gone, or its connection has been closed."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body_read = asyncio.Event()
        started = answered = False

        async def watched_receive() -> Message:
            message = await receive()
            if message["type"] == "http.request" and not message.get("more_body"):
                body_read.set()
            return message

        async def watched_send(message: Message) -> None:
            nonlocal started, answered
            started = True
            answered = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        async def work() -> None:
            try:
                await self._app(scope, watched_receive, watched_send)
            except ClientDisconnect:
                pass
            except Exception as error:
                if started:
                    raise
                await error_response(error)(scope, receive, send)

        async def disconnect() -> None:
            await body_read.wait()
            await receive()  # after the body, a disconnect is the only message
            if answered:  # it also comes after a whole answer, whose clean-up must finish
                await asyncio.Future()

        return await first_of(work(), disconnect())
