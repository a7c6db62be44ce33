"""Where `Chat.chat` sends an answer while it is being written."""

import queue
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol


class Streamer(Protocol):
    def put(self, text: str) -> None: ...

    def end(self, error: BaseException | None = None) -> None:
        """The answer is over, because of `error` if there is one."""


class PrintingStreamer:
    def put(self, text: str) -> None:
        print(text, end="", flush=True)

    def end(self, error: BaseException | None = None) -> None:
        print(flush=True)


class Abandoned(Exception):
    """Raised by a streamer's `put` to end an answer that nobody is reading any longer."""


@dataclass
class _AnswerQueue:
    """One answer's pieces, followed by None or by what went wrong."""

    pieces: queue.SimpleQueue[str | BaseException | None] = field(default_factory=queue.SimpleQueue)
    abandoned: bool = False


class IterableStreamer:
    """Carries answers to another thread. Each loop over it gives the pieces of one answer.

    A failure is raised in the reader too. Leaving the loop early stops the answer.
    """

    def __init__(self) -> None:
        self._unread: queue.SimpleQueue[_AnswerQueue] = queue.SimpleQueue()
        self._open_pipe()

    def put(self, text: str) -> None:
        if self._pipe.abandoned:
            raise Abandoned
        self._pipe.pieces.put(text)

    def end(self, error: BaseException | None = None) -> None:
        finished = self._pipe
        self._open_pipe()
        finished.pieces.put(error)

    def __iter__(self) -> Iterator[str]:
        pipe = self._unread.get()
        try:
            while isinstance(piece := pipe.pieces.get(), str):
                yield piece
        finally:
            pipe.abandoned = True
        if piece is not None:
            raise piece

    def _open_pipe(self) -> None:
        self._pipe = _AnswerQueue()
        self._unread.put(self._pipe)
