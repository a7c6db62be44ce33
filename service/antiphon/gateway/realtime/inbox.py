"""The messages of a Realtime socket, from their arrival until a session takes them."""

from antiphon.gateway.http.json_socket import JsonSocket
from antiphon.gateway.realtime.backlog import MessageBacklog
from antiphon.gateway.realtime.progress import StreamProgress
from antiphon.gateway.resources.accounts import current_account


class Inbox:
    def __init__(self, most_bytes: int) -> None:
        self.progress = StreamProgress()
        self._backlog = MessageBacklog(most_bytes, current_account().another())
        self._returned: bytes | None = None

    def __bool__(self) -> bool:
        return self._returned is not None or bool(self._backlog)

    async def fill_from(self, socket: JsonSocket) -> None:
        while True:
            await self.put(await socket.receive_frame())

    async def put(self, frame: bytes) -> None:
        self.progress.note_queued(frame)
        await self._backlog.put(frame)

    async def arrival(self) -> None:
        if self._returned is None:
            await self._backlog.arrival()

    async def get(self) -> bytes:
        frame, self._returned = self._returned, None
        if frame is None:
            self.progress.note_taken(frame := await self._backlog.get())
        return frame

    def put_back(self, frame: bytes) -> None:
        """The message that was taken last comes next once more."""
        self._returned = frame

    def close(self) -> None:
        self._backlog.close()
