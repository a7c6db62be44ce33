"""uvicorn's HTTP and WebSocket protocols, kept to the gateway's limits."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import h11
from starlette.status import WS_1013_TRY_AGAIN_LATER
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from antiphon.errors import AntiphonError
from antiphon.gateway.http.connections import KEEP_ALIVE_SECONDS, ConnectionTable
from antiphon.gateway.resources.accounts import Account

_READ_BYTES = 1 << 16  # what is parsed before the next connection has its turn
_COPIES = 3  # of a socket's message, on its way from the wire to the route


class _Tracked(asyncio.Protocol):
    """Tells the table what a connection is doing. It goes before one of uvicorn's protocols."""

    app: Any
    transport: asyncio.Transport
    _is_discarding = False

    def __init__(self, table: ConnectionTable, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._table = table
        app = self.app

        async def tracked(*request: Any) -> None:
            with table.serving(self._connection):
                await app(*request)

        self.app = tracked

    def connection_made(self, transport: Any) -> None:
        self._connection = self._table[transport]
        super().connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._table.remove(self._connection)
        super().connection_lost(exc)

    def pause_writing(self) -> None:
        self._table.note_writing(self._connection)
        super().pause_writing()

    def resume_writing(self) -> None:
        self._table.note_writing(self._connection)
        super().resume_writing()

    def _close_gently(self) -> None:
        """Closing with data unread resets a connection, and its client may then lose the reason.

        So this only stops sending, and discards what comes until the client hangs up.
        """

        def stop_sending() -> None:
            with suppress(OSError):
                self.transport.write_eof()

        self._is_discarding = True
        asyncio.get_running_loop().call_soon(stop_sending)
        self.transport.resume_reading()


class _ResponseTransport:
    """What uvicorn writes a response to, with another way to close."""

    def __init__(self, transport: asyncio.Transport, close: Callable[[], None]) -> None:
        self.write, self.is_closing, self.close = transport.write, transport.is_closing, close


class HttpProtocol(_Tracked, H11Protocol):
    def connection_made(self, transport: Any) -> None:
        transport.max_size = _READ_BYTES
        transport.set_write_buffer_limits(0)  # so that even a last few unread bytes are noticed
        self._table.add(transport)
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self._table.note_data(self._connection)
        if self._is_discarding:
            return
        was_answered_early = self.conn.our_state is h11.DONE
        super().data_received(data)
        if was_answered_early and self.conn.their_state is h11.IDLE:  # that body is over
            self._table.note_idle(self._connection)
        if self.cycle:
            response: Any = _ResponseTransport(self.transport, self._close_after_response)
            self.cycle.transport = response

    def _close_after_response(self) -> None:
        if self.cycle.more_body:
            self._close_gently()
        else:
            self.transport.close()


class SocketProtocol(_Tracked, WebSocketsSansIOProtocol):
    """Charges messages to their caller from their first byte until the route asks for more."""

    _account: Account | None = None
    _arriving = _arrived = 0

    def data_received(self, data: bytes) -> None:
        if self._is_discarding:
            return
        self._arriving += len(data)
        super().data_received(data)
        try:
            self._charge()
        except AntiphonError:
            self.conn.fail(WS_1013_TRY_AGAIN_LATER, "no room for the message (limits.buffer_bytes)")
            self.handle_parser_exception()

    def send_receive_event_to_app(self) -> None:
        self._arriving, self._arrived = 0, self._arrived + self._arriving
        super().send_receive_event_to_app()

    async def receive(self) -> Any:
        if self.queue.empty():
            self._arrived = 0
            with suppress(AntiphonError):
                self._charge()
        return await super().receive()

    def handle_parser_exception(self) -> None:
        if self._is_discarding:
            return
        self.close_sent = True
        code = self.conn.close_sent.code if self.conn.close_sent else 1006
        self.queue.put_nowait({"type": "websocket.disconnect", "code": code})
        self.transport.write(b"".join(self.conn.data_to_send()))
        self.close_timer = self.close_timer or self.loop.call_later(
            KEEP_ALIVE_SECONDS, self.transport.abort
        )
        self._close_gently()
        self._forget_partial_message()

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_discarding = True
        self._forget_partial_message()
        super().connection_lost(exc)

    def _forget_partial_message(self) -> None:
        self.frames.clear()
        self.conn.reader.discard()
        if self._account:
            self._account.release()

    def _charge(self) -> None:
        """Pongs that the client has not read count too."""
        scope = getattr(self, "scope", None)
        if not self._account and scope and (account := scope["state"].get("account")):
            self._account = account.another()
        if self._account and not self._is_discarding:
            unsent = self.transport.get_write_buffer_size()
            self._account.memory.resize(_COPIES * (self._arriving + self._arrived) + unsent)
