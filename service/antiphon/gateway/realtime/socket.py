"""The route."""

from contextlib import suppress

from fastapi import APIRouter, WebSocket, status

from antiphon.errors import InvalidRequest, Overloaded, Unavailable
from antiphon.gateway.http.json_socket import Disconnected, JsonSocket
from antiphon.gateway.realtime.events import error_event
from antiphon.gateway.realtime.stream import LiveStream
from antiphon.gateway.state import CurrentGateway

router = APIRouter()


@router.websocket("/v1/realtime")
async def realtime(websocket: WebSocket, gateway: CurrentGateway) -> None:
    socket = JsonSocket(websocket, gateway.limits)
    model_name = websocket.query_params.get("model") or "default"
    # What can be refused now is refused with an HTTP status, in place of the handshake.
    stream = LiveStream(socket, gateway, model_name)
    gateway.catalog.check_room(gateway.catalog.find("speech", model_name), live=True)
    await socket.accept()
    try:
        await stream.run()
    except Disconnected:
        return
    except Exception as error:
        with suppress(Disconnected):
            await socket.send(error_event(error))
        await socket.close(_close_code(error))


def _close_code(error: Exception) -> int:
    if isinstance(error, Overloaded | Unavailable):
        return status.WS_1013_TRY_AGAIN_LATER
    if isinstance(error, InvalidRequest):
        return status.WS_1008_POLICY_VIOLATION
    return status.WS_1011_INTERNAL_ERROR
