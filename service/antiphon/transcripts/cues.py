"""Cuts timed words into subtitles that can be read at a glance."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from antiphon_client.types.subtitles import TimedWord
from antiphon_client.types.transcription import VerboseTranscription, Word

Phrase = Sequence[TimedWord]

LINE_LENGTH = 42
LONGEST_SECONDS = 7
SHORTEST_SECONDS = 1


@dataclass
class SubtitleCue:
    start: float
    end: float
    lines: list[str]  # one or two
    channel: int | None


def make_cues(result: VerboseTranscription) -> list[SubtitleCue]:
    return cut_phrases(_words_by_segment(result), result.duration)


def cut_phrases(phrases: Iterable[Phrase], duration: float) -> list[SubtitleCue]:
    """No cue spans two phrases, and none overlaps the next one of its channel."""
    cues = [
        SubtitleCue(words[0].start, words[-1].end, _lines(words), words[0].channel)
        for phrase in phrases
        for words in _split(phrase)
    ]
    cues.sort(key=lambda cue: cue.start)
    next_start: dict[int | None, float] = {}
    for cue in reversed(cues):
        readable = max(cue.end, cue.start + SHORTEST_SECONDS)
        cue.end = min(readable, next_start.get(cue.channel, duration))
        next_start[cue.channel] = cue.start
    return cues


def _words_by_segment(result: VerboseTranscription) -> Iterator[list[Word]]:
    """A segment's text is its words joined by spaces; a keyword can hold spaces of its own."""
    words = iter(result.words)
    for segment in result.segments:
        taken: list[Word] = []
        length = -1
        while length < len(segment.text) and (word := next(words, None)):
            taken.append(word)
            length += 1 + len(word.word)
        if taken:
            yield taken


def _split(words: Phrase) -> Iterator[Phrase]:
    """Halve at the longest pause near the middle until each part fits."""
    brief = words[-1].end - words[0].start <= LONGEST_SECONDS
    if len(words) == 1 or (brief and max(map(len, _lines(words))) <= LINE_LENGTH):
        yield words
        return
    pauses = [after.start - before.end for before, after in pairwise(words)]
    cut = max(range(1, len(words)), key=lambda n: pauses[n - 1] - abs(n / len(words) - 0.5))
    yield from _split(words[:cut])
    yield from _split(words[cut:])


def _lines(words: Phrase) -> list[str]:
    """One line if that fits, or else the two that are most nearly equal."""
    parts = [part for word in words for part in word.word.split()]
    widths = list(accumulate(len(part) + 1 for part in parts))
    if len(parts) < 2 or widths[-1] - 1 <= LINE_LENGTH:
        return [" ".join(parts)]
    cut = min(range(1, len(parts)), key=lambda n: abs(2 * widths[n - 1] - widths[-1]))
    return [" ".join(parts[:cut]), " ".join(parts[cut:])]
