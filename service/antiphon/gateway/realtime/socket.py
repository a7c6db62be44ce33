"""The route. A socket is a transcription session or a conversation, and may change before use."""

import re
from contextlib import closing, suppress

from fastapi import APIRouter, WebSocket, status

from antiphon.errors import InvalidRequest, Overloaded, Unavailable
from antiphon.gateway.http.json_socket import Disconnected, JsonSocket
from antiphon.gateway.realtime.conversation.session import Conversation
from antiphon.gateway.realtime.events import error_event
from antiphon.gateway.realtime.inbox import Inbox
from antiphon.gateway.realtime.session import OtherSessionType
from antiphon.gateway.realtime.stream import LiveStream
from antiphon.gateway.state import CurrentGateway, GatewayState
from antiphon.system.concurrency import first_of

router = APIRouter()

_CONVERSATIONAL = re.compile(r"gpt-(?!.*(whisper|transcribe|translate)).*realtime.*")


@router.websocket("/v1/realtime")
async def realtime(websocket: WebSocket, gateway: CurrentGateway) -> None:
    socket = JsonSocket(websocket, gateway.limits)
    name, intent = websocket.query_params.get("model"), websocket.query_params.get("intent")
    is_conversational = bool(name and _CONVERSATIONAL.fullmatch(name[:100]))
    with closing(Inbox(gateway.limits.audio_bytes)) as inbox:
        # What can be refused now is refused with an HTTP status, in place of the handshake.
        session: LiveStream | Conversation
        if is_conversational and intent != "transcription":
            session = Conversation(socket, inbox, gateway, name or "default")
            gateway.conversations.check_room(gateway.limits.live_streams)
        else:
            name = "default" if is_conversational else name or "default"
            session = LiveStream(socket, inbox, gateway, name)
            gateway.catalog.check_room(gateway.catalog.find("speech", name), live=True)
        await socket.accept()
        try:
            await first_of(inbox.fill_from(socket), _serve(session, socket, inbox, gateway))
        except Disconnected:
            return
        except Exception as error:
            with suppress(Disconnected):
                await socket.send(error_event(error))
            await socket.close(_close_code(error))


async def _serve(
    session: LiveStream | Conversation, socket: JsonSocket, inbox: Inbox, gateway: GatewayState
) -> None:
    while True:
        try:
            await session.run()
        except OtherSessionType:  # whose update is back in the inbox
            other = LiveStream if isinstance(session, Conversation) else Conversation
            session = other(socket, inbox, gateway, "default", is_announced=True)


def _close_code(error: Exception) -> int:
    if isinstance(error, Overloaded | Unavailable):
        return status.WS_1013_TRY_AGAIN_LATER
    if isinstance(error, InvalidRequest):
        return status.WS_1008_POLICY_VIOLATION
    return status.WS_1011_INTERNAL_ERROR
