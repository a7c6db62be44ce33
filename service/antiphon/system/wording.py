"""Keeps messages short."""

from collections.abc import Sequence


def first_line(cause: object) -> str:
    """Of a library's error, which can run to pages. One with no text is given by its class."""
    line = str(cause).strip().partition("\n")[0][:500]
    return line or (type(cause).__name__ if isinstance(cause, BaseException) else "")


def list_some(items: Sequence[object], most: int) -> str:
    """Such as "a, b and 3 more"."""
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more
