"""Cuts a transcript into excerpts to embed, and gives its words the speakers of those."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

from antiphon.speech.speakers.types import Excerpt
from antiphon.speech.types import Segment, Word
from antiphon.transcripts.padding import padded_span

_LONGEST_SECONDS, _USUAL_SECONDS = 2.5, 2.0
_MID_SPEECH_SECONDS = 1.25  # are enough to tell that a speaker goes on, and save time
_PAUSE_SECONDS = 0.3
_COMMA_SECONDS = 0.2  # a cut at a comma is worth a pause this much longer
_OFF_CENTRE_COST = 0.4  # in seconds of pause, for each second
_AT_A_SENTENCE, _AT_A_PAUSE, _IN_MID_SPEECH = 0.25, 0.75, 2.0  # what a change of speaker costs


def cut_excerpts(segments: Sequence[Segment]) -> list[Excerpt]:
    """They hold every word once, in order, and are cut where a speaker may well change."""
    runs = [(run, n == 0) for segment in segments for n, run in enumerate(_runs(segment.words))]
    excerpts: list[Excerpt] = []
    for number, (run, opens_segment) in enumerate(runs):
        start, end = run[0].start, run[-1].end
        pause = start - runs[number - 1][0][-1].end if number else math.inf
        next_pause = runs[number + 1][0][0].start - end if number + 1 < len(runs) else math.inf
        start, end = padded_span(start, end, pause, next_pause)
        start = max(start, excerpts[-1].end if excerpts else 0)
        end = max(end, start)
        if opens_segment or pause >= _PAUSE_SECONDS:
            cost = _AT_A_SENTENCE if opens_segment else _AT_A_PAUSE
        else:
            cost, start = _IN_MID_SPEECH, max(start, end - _MID_SPEECH_SECONDS)
        excerpts.append(Excerpt(start, end, len(run), cost))
    return excerpts


def with_speakers(
    segments: Sequence[Segment], excerpts: Sequence[Excerpt], names: Sequence[str]
) -> list[Segment]:
    """A segment is split where its speaker changes. `names` has one for each excerpt."""
    of_words = (
        name for excerpt, name in zip(excerpts, names, strict=True) for _ in range(excerpt.words)
    )
    return [
        Segment(tuple(words))
        for segment in segments
        for _, words in groupby(
            [replace(word, speaker=next(of_words)) for word in segment.words],
            key=lambda word: word.speaker,
        )
    ]


def _runs(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    waiting = [words]
    while waiting:
        run = waiting.pop()
        if cut := _best_cut(run):
            waiting += run[cut:], run[:cut]
        else:
            yield run


def _best_cut(words: Sequence[Word]) -> int | None:
    """How many words come before it. None if they are short enough, and hold no pause."""
    pauses = [after.start - before.end for before, after in pairwise(words)]
    if pauses and max(pauses) >= _PAUSE_SECONDS:
        return 1 + pauses.index(max(pauses))
    seconds = words[-1].end - words[0].start
    if not pauses or seconds <= _LONGEST_SECONDS:
        return None
    parts = math.ceil(seconds / _USUAL_SECONDS)
    aim = words[0].start + seconds * (parts // 2) / parts
    merits = [
        pause
        + _COMMA_SECONDS * word.text.endswith(",")
        - _OFF_CENTRE_COST * abs(word.end + pause / 2 - aim)
        for word, pause in zip(words, pauses, strict=False)
    ]
    return 1 + merits.index(max(merits))
