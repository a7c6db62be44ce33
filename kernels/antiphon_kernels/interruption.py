"""Lets whoever runs a long computation step in between its parts, to do other work or end it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_handler: ContextVar[Callable[[], None] | None] = ContextVar("pause_handler", default=None)


def pause_point() -> None:
    """Call this only where the same code could be entered again, and where raising is safe."""
    if handler := _handler.get():
        handler()


@contextmanager
def at_pause_points(handler: Callable[[], None]) -> Iterator[None]:
    """Within this, each `pause_point` of this thread calls `handler`."""
    token = _handler.set(handler)
    try:
        yield
    finally:
        _handler.reset(token)
