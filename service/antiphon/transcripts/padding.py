"""Widens a span of words to its speech: a model's times lie within a word, and mostly end early."""

_LEAD_SECONDS, _TAIL_SECONDS = 0.1, 0.2


def padded_span(
    start: float, end: float, pause_before: float, pause_after: float
) -> tuple[float, float]:
    """It takes at most half of each pause, and leaves the other half to its neighbour."""
    return start - min(_LEAD_SECONDS, pause_before / 2), end + min(_TAIL_SECONDS, pause_after / 2)
