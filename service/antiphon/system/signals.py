"""How a command ends on a signal."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

TERMINATING = (signal.SIGTERM, signal.SIGHUP)
_CLEAN_UP_SECONDS = 10

Handler = Callable[[int, FrameType | None], None] | signal.Handlers


def is_ignored(number: int) -> bool:
    """Such as SIGHUP under `nohup`, which must stay ignored."""
    return signal.getsignal(number) == signal.SIG_IGN


@contextmanager
def handled_by(handler: Handler, *numbers: int) -> Iterator[None]:
    with ExitStack() as stack:
        for number in numbers:
            if not is_ignored(number):
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


def exit_at_once(number: int, _: FrameType | None) -> None:
    """While libraries are imported: they would turn an exception into errors of their own."""
    os._exit(128 + number)


def exit_in_order(number: int, _: FrameType | None) -> None:
    """Clean up as on Ctrl-C, but for a limited time."""
    for each in TERMINATING:  # a terminal that closes sends SIGHUP twice
        signal.signal(each, lambda *_: None)
    signal.alarm(_CLEAN_UP_SECONDS)
    raise SystemExit(128 + number)
