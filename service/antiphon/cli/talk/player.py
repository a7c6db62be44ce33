"""Plays answers as they arrive, and knows how much of one has been heard."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager

from antiphon.cli.transcribe.microphone import load_sounddevice
from antiphon.errors import StartupError

_ECHO_SECONDS = 0.4  # in the sound card's buffers, and in the room


class Player:
    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._lock = threading.Lock()
        self._waiting: deque[tuple[str, bytearray]] = deque()
        self._item: str | None = None  # the latest to be played, and its bytes so far
        self._played = 0
        self._silent_at = 0.0

    @property
    def is_audible(self) -> bool:
        return bool(self._waiting) or time.monotonic() < self._silent_at

    def play(self, item_id: str, pcm: bytes) -> None:
        with self._lock:
            self._waiting.append((item_id, bytearray(pcm)))

    def stop(self) -> tuple[str, int] | None:
        """The item that was cut off, if any, and the milliseconds of it that were played."""
        with self._lock:
            item_id = self._waiting[0][0] if self._waiting else None
            self._waiting.clear()
            played = self._played if item_id == self._item else 0
        return (item_id, 500 * played // self._rate) if item_id else None

    def take(self, size: int) -> bytes:
        """The next bytes for the sound card, with silence after them if they run out."""
        taken = bytearray()
        with self._lock:
            while self._waiting and len(taken) < size:
                item_id, pcm = self._waiting[0]
                piece = pcm[: size - len(taken)]
                del pcm[: len(piece)]
                taken += piece
                self._played = len(piece) + (self._played if item_id == self._item else 0)
                self._item, self._silent_at = item_id, time.monotonic() + _ECHO_SECONDS
                if not pcm:
                    self._waiting.popleft()
        return bytes(taken.ljust(size, b"\0"))


@contextmanager
def loudspeaker(rate: int) -> Iterator[Player]:
    sounddevice, player = load_sounddevice(), Player(rate)

    def fill(buffer: memoryview, *_: object) -> None:
        buffer[:] = player.take(len(buffer))

    try:
        stream = sounddevice.RawOutputStream(rate, channels=1, dtype="int16", callback=fill)
    except sounddevice.PortAudioError as error:
        raise StartupError(f"there is no loudspeaker to speak through: {error}") from error
    with closing(stream):
        stream.start()
        yield player
