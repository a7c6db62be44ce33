"""Cuts timed words into subtitles that can be read at a glance."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from antiphon_client.types.subtitles import TimedWord
from antiphon_client.types.transcription import VerboseTranscription, Word

Phrase = Sequence[TimedWord]

LINE_LENGTH = 42
LONGEST_SECONDS = 7
SHORTEST_SECONDS = 1

_SAME_TIME_SECONDS = 0.01
_BRIEFEST_SECONDS = 0.002  # times are written in milliseconds, and an end must follow its start
# A terminal's escape sequences, control characters other than white space, and non-characters.
_NOT_TEXT = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|(?!\s)[\x00-\x1f\x7f-\x9f\ufeff\ufffe\uffff]")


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
    cues = sorted((cue for cue in cues if any(cue.lines)), key=lambda cue: cue.start)
    channels: defaultdict[int | None, list[list[SubtitleCue]]] = defaultdict(list)
    for cue in cues:
        cue.start = max(0, min(cue.start, duration - _SAME_TIME_SECONDS))
        groups = channels[cue.channel]
        if groups and _start_together(groups[-1][0], cue):
            groups[-1].append(cue)
        else:
            groups.append([cue])
    for groups in channels.values():
        limits = [*(group[0].start for group in groups[1:]), duration]
        for group, limit in zip(groups, limits, strict=True):
            _take_turns(group, limit)
    return sorted(cues, key=lambda cue: cue.start)


def _start_together(first: SubtitleCue, second: SubtitleCue) -> bool:
    """Whether the second would replace the first before that has been said or can be read."""
    needed = min(first.end, first.start + SHORTEST_SECONDS)
    return second.start < max(needed, first.start + _SAME_TIME_SECONDS)


def _take_turns(group: list[SubtitleCue], limit: float) -> None:
    """Share out the time until `limit` between cues that start together."""
    start = group[0].start
    readable = max(start + len(group) * SHORTEST_SECONDS, *(cue.end for cue in group))
    end = max(min(readable, limit), start + len(group) * _BRIEFEST_SECONDS)
    times = [start + (end - start) * turn / len(group) for turn in range(len(group))]
    for cue, span in zip(group, pairwise([*times, end]), strict=True):
        cue.start, cue.end = span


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
    may_fit = brief and sum(len(word.word.strip()) for word in words) <= 4 * LINE_LENGTH
    if len(words) == 1 or (may_fit and max(map(len, _lines(words))) <= LINE_LENGTH):
        yield words
        return
    pauses = [after.start - before.end for before, after in pairwise(words)]
    cut = max(range(1, len(words)), key=lambda n: pauses[n - 1] - abs(n / len(words) - 0.5))
    yield from _split(words[:cut])
    yield from _split(words[cut:])


def _lines(words: Phrase) -> list[str]:
    """One line if that fits, or else the two that are most nearly equal."""
    parts = [part for word in words for part in _NOT_TEXT.sub("", word.word).split()]
    widths = list(accumulate(len(part) + 1 for part in parts))
    if len(parts) < 2 or widths[-1] - 1 <= LINE_LENGTH:
        return [" ".join(parts)]
    cut = min(range(1, len(parts)), key=lambda n: abs(2 * widths[n - 1] - widths[-1]))
    return [" ".join(parts[:cut]), " ".join(parts[cut:])]
