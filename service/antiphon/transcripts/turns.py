"""Speakers' turns: how text shows them, and OpenAI's `diarized_json`."""

import math
from collections.abc import Iterator
from itertools import pairwise

from antiphon.transcripts.cues import words_by_segment
from antiphon.transcripts.padding import padded_span
from antiphon_client.types.transcription import (
    DiarizedSegment,
    DiarizedTranscription,
    Transcription,
    VerboseTranscription,
    Word,
)

_PAUSE_SECONDS = 1.5  # a longer one ends a turn
_LONG_SECONDS = 30  # a longer turn ends with its sentence


def separator(label: str | None, previous: str | None, *, is_first: bool, joined: bool) -> str:
    """What goes before a segment's text. A change of label starts a line that shows it."""
    if label == previous:
        return " " * (not is_first and not joined)
    return "\n" * (not is_first) + f"[{label}] "


def diarized(result: VerboseTranscription) -> DiarizedTranscription:
    shared = {name: getattr(result, name) for name in Transcription.model_fields}
    segments = [segment for segment, _ in turns(result)]
    return DiarizedTranscription(
        **shared, task=result.task, duration=result.duration, segments=segments
    )


def turns(result: VerboseTranscription) -> Iterator[tuple[DiarizedSegment, str]]:
    """Each, with what it adds to the text."""
    runs = list(_runs(result))
    between = (max(0, after[0].start - before[-1].end) for before, after in pairwise(runs))
    pauses = [math.inf, *between, math.inf]
    for number, run in enumerate(runs):
        first, previous = run[0], runs[number - 1][0].speaker if number else None
        start, end = padded_span(first.start, run[-1].end, pauses[number], pauses[number + 1])
        segment = DiarizedSegment(
            id=f"seg_{number}",
            start=round(max(start, 0), 3),
            end=min(round(min(end, result.duration), 3), result.duration),
            speaker=first.speaker or "A",
            text="".join(" " * (not word.joined) + word.word for word in run).lstrip(),
            channel=first.channel,
        )
        before = separator(first.speaker, previous, is_first=not number, joined=bool(first.joined))
        yield segment, before + segment.text


def _runs(result: VerboseTranscription) -> Iterator[list[Word]]:
    run: list[Word] = []
    for words in words_by_segment(result):
        for word in words:
            if run and (
                (word.speaker, word.channel) != (run[0].speaker, run[0].channel)
                or word.start - run[-1].end > _PAUSE_SECONDS
                or (word is words[0] and words[-1].end - run[0].start > _LONG_SECONDS)
            ):
                yield run
                run = []
            run.append(word)
    if run:
        yield run
