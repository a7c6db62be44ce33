"""Cuts timed words into subtitles that can be read at a glance."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from antiphon.transcripts.line_breaks import Piece, best_break, fitted, wrap
from antiphon_client.types.subtitles import SubtitleLayout, TimedWord
from antiphon_client.types.transcription import VerboseTranscription, Word
from antiphon_kernels.text.scripts import WIDE_LETTER

Phrase = Sequence[TimedWord]

DEFAULT_LAYOUT = SubtitleLayout()
LINE_WIDTH, WIDE_LINE_WIDTH = 42, 16
SHORTEST_SECONDS = 1

_SAME_TIME_SECONDS = 0.01
_BRIEFEST_SECONDS = 0.002  # times are written in milliseconds, and an end must follow its start
# A terminal's escape sequences, control characters other than white space, and non-characters.
_NOT_TEXT = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|(?!\s)[\x00-\x1f\x7f-\x9f\ufeff\ufffe\uffff]")


@dataclass
class SubtitleCue:
    start: float
    end: float
    lines: list[str]
    channel: int | None
    speaker: str | None = None


def speaker_label(speaker: str | None, channel: int | None) -> str | None:
    """What text and subtitles call whoever speaks, if anything."""
    return _plain(speaker or "") or (None if channel is None else f"channel {channel}")


def make_cues(
    result: VerboseTranscription, layout: SubtitleLayout = DEFAULT_LAYOUT
) -> list[SubtitleCue]:
    return cut_phrases(words_by_segment(result), result.duration, layout)


def cut_phrases(
    phrases: Iterable[Phrase], duration: float, layout: SubtitleLayout = DEFAULT_LAYOUT
) -> list[SubtitleCue]:
    """No cue spans two phrases, and none overlaps the next one of its channel."""
    cues = [
        cue
        for phrase in phrases
        for _, words in groupby(phrase, key=lambda word: word.speaker)
        for cue in _cues_of(list(words), layout)
    ]
    cues.sort(key=lambda cue: cue.start)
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
    for cue in cues:
        cue.end = min(cue.end, cue.start + layout.max_cue_seconds)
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


def words_by_segment(result: VerboseTranscription) -> Iterator[list[Word]]:
    """A segment's text is its words, joined. A word can hold spaces of its own."""
    words = iter(result.words)
    for segment in result.segments:
        taken: list[Word] = []
        length = -1
        while length < len(segment.text) and (word := next(words, None)):
            length += len(word.word) + (not (taken and word.joined))
            taken.append(word)
        if taken:
            yield taken


def _plain(text: str) -> str:
    return " ".join(_NOT_TEXT.sub("", text).split())


def _cues_of(phrase: Phrase, layout: SubtitleLayout) -> Iterator[SubtitleCue]:
    texts = [_plain(word.word) for word in phrase]
    whole = "".join(texts)
    is_wide = not whole.isascii() and 2 * len(WIDE_LETTER.findall(whole)) > len(whole)
    width = layout.max_line_width or (WIDE_LINE_WIDTH if is_wide else LINE_WIDTH)
    pieces = [
        piece
        for word, text in zip(phrase, texts, strict=True)
        if text
        for piece in fitted(
            Piece(text, word.start, word.end, bool(word.joined)), width, layout.max_cue_seconds
        )
    ]
    waiting = [pieces] if pieces else []
    while waiting:
        part = waiting.pop()
        is_brief = len(part) == 1 or part[-1].end - part[0].start <= layout.max_cue_seconds
        if is_brief and (lines := wrap(part, width, layout.max_line_count)):
            yield SubtitleCue(
                part[0].start, part[-1].end, lines, phrase[0].channel, phrase[0].speaker
            )
        else:
            edge = max(1, len(part) // 8)  # so that a long phrase takes few rounds
            cut = best_break(part, range(edge, len(part) - edge + 1), share=0.5, pauses=1.0)
            waiting += part[cut:], part[:cut]
