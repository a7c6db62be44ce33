"""Tries the ways of running something, fastest first, and says why any is passed over."""

import logging
from collections.abc import Callable, Mapping
from typing import TypeVar

log = logging.getLogger(__name__)

Outcome = TypeVar("Outcome")

_REASON_WIDTH = 300


def first_that_works(
    what: str, attempts: Mapping[str, Callable[[], Outcome]]
) -> tuple[Outcome | None, list[str]]:
    """What the first attempt that does not raise returns, and why those before it failed."""
    notes: list[str] = []
    for name, attempt in attempts.items():
        try:
            return attempt(), notes
        except Exception as error:  # drivers and compilers raise all kinds
            notes.append(f"{what} {name} was passed over: {describe_error(error)}")
            log.warning("%s", notes[-1])
            log.debug("The error in full", exc_info=True)
    return None, notes


def describe_error(error: BaseException) -> str:
    """One line for the error that began a chain of them."""
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:_REASON_WIDTH]
