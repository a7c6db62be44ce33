"""Finds stop strings in text that arrives in pieces."""

from collections.abc import Collection, Iterable


class StopStringMatcher:
    """Passes text on up to the first stop string, holding back what may be the start of one."""

    def __init__(self, stops: Iterable[str], *, keep_stop: bool = False) -> None:
        self._keep_stop = keep_stop
        self._stops = tuple(stop for stop in stops if stop)
        self._held = ""
        self.stopped = False

    def feed(self, piece: str) -> str:
        if self.stopped:
            return ""
        text = self._held + piece
        # The stop that is complete first wins, so the result does not depend on the pieces.
        found = [(at + len(stop), at) for stop in self._stops if (at := text.find(stop)) >= 0]
        if found:
            self.stopped, self._held = True, ""
            end, start = min(found)
            return text[: end if self._keep_stop else start]
        safe = min((start_of_partial(text, stop) for stop in self._stops), default=len(text))
        self._held = text[safe:]
        return text[:safe]

    def flush(self) -> str:
        """What was held back for a stop that never came."""
        held, self._held = self._held, ""
        return held


def start_of_partial(text: str, marker: str) -> int:
    """Where the longest ending of `text` that begins `marker` starts, or else `len(text)`."""
    start = text.find(marker[0], max(0, len(text) - len(marker) + 1))
    while start >= 0 and not marker.startswith(text[start:]):
        start = text.find(marker[0], start + 1)
    return start if start >= 0 else len(text)


def split_at_marker(text: str, markers: Collection[str]) -> tuple[str, str, str]:
    """The text before the first marker, that marker, and the rest.

    With no whole marker, the rest is what to hold back: white space, and what may begin one.
    """
    if found := [(at, marker) for marker in markers if (at := text.find(marker)) >= 0]:
        at, marker = min(found)
        return text[:at].rstrip(), marker, text[at + len(marker) :]
    safe = text[: min(start_of_partial(text, marker) for marker in markers)].rstrip()
    return safe, "", text[len(safe) :]
