"""Answers many requests at once, and gives the answers in order."""

import threading
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import takewhile
from typing import Protocol

from antiphon.chat.types import ChatDelta, ChatRequest, join_deltas
from antiphon.errors import InvalidRequest

# How many batches may be started while the first answer in line is still being written.
_BATCHES_AHEAD = 4


class StreamingModel(Protocol):
    """A model in this process, or on a server."""

    def stream(self, request: ChatRequest) -> Generator[ChatDelta, None, None]: ...


def answer_all(
    model: StreamingModel, requests: Iterable[ChatRequest], batch_size: int
) -> Generator[ChatDelta | InvalidRequest, None, None]:
    """Keeps `batch_size` requests running. A refused one gives its error, and the rest go on."""
    abandoned = threading.Event()

    def answer(request: ChatRequest) -> ChatDelta | InvalidRequest:
        try:
            with closing(model.stream(request)) as stream:
                return join_deltas(list(takewhile(lambda _: not abandoned.is_set(), stream)))
        except InvalidRequest as error:
            return error

    pool = ThreadPoolExecutor(batch_size, thread_name_prefix="antiphon-batch")
    in_line: deque[Future[ChatDelta | InvalidRequest]] = deque()
    try:
        for request in requests:
            in_line.append(pool.submit(answer, request))
            if len(in_line) >= _BATCHES_AHEAD * batch_size:
                yield in_line.popleft().result()
        while in_line:
            yield in_line.popleft().result()
    finally:
        abandoned.set()
        pool.shutdown(wait=False, cancel_futures=True)
