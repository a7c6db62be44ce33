"""Gives a text's words the times of the recognised words that they match."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np

from antiphon.speech.alignment.matching import UNPAIRED, Letters, match_letters
from antiphon.speech.alignment.script import Script, split_unspaced
from antiphon.speech.segments import Segmenter, SentenceCaser
from antiphon.speech.types import Segment, Word

_LONGEST_UNMATCHED_SECONDS = 0.3  # of a word for which nothing was recognised
_MOST_WORDS_IN_A_SEGMENT = 100

_Times = tuple[float, float]


def align(script: Script, transcript: Sequence[Segment], duration: float) -> list[Segment]:
    """A word's confidence is the share of its letters that were recognised at its place."""
    recognised, recognised_ends = [], []
    for segment in transcript:
        parts = [part for word in segment.words for part in _parts(word)]
        recognised += parts
        recognised_ends += [False] * (len(parts) - 1) + [True]
    ends = [word.ends_sentence or after.opens_line for word, after in pairwise(script.words)]
    ours = Letters([word.letters for word in script.words], [*ends, True])
    theirs = Letters([script.speller.spell(word.text)[0] for word in recognised], recognised_ends)
    matching = match_letters(ours, theirs)
    ranges: list[tuple[int, int] | None] = []
    confidences: list[float] = []
    for start, end in pairwise(ours.offsets.tolist()):
        partners = [each for each in matching.partners[start:end].tolist() if each != UNPAIRED]
        ranges.append((partners[0], partners[-1]) if partners else None)
        if end > start:
            confidences.append(int(matching.is_same[start:end].sum()) / (end - start))
        else:
            confidences.append(confidences[-1] if confidences else 1.0)
    times = _fill_in(_times(ranges, recognised, theirs), duration)
    words = [
        Word(word.text, start, end, confidence, joined=word.joined)
        for word, (start, end), confidence in zip(script.words, times, confidences, strict=True)
    ]
    return _segments(script, words)


def _parts(word: Word) -> Iterator[Word]:
    """Split as the text's words are."""
    texts = [part for spaced in word.text.split() for part in split_unspaced(spaced)] or [""]
    step = (word.end - word.start) / len(texts)
    for number, text in enumerate(texts):
        start = word.start + number * step
        yield replace(word, text=text, start=start, end=start + step)


def _times(
    ranges: Sequence[tuple[int, int] | None], recognised: Sequence[Word], letters: Letters
) -> list[_Times | None]:
    """A recognised word goes whole to the words that have its letters, shared out by those."""
    owners = np.repeat(np.arange(len(recognised)), np.diff(letters.offsets))

    def time_of(letter: int) -> float:
        word, (first, end) = recognised[owners[letter]], letters.offsets[owners[letter] :][:2]
        return float(word.start + (word.end - word.start) * (letter - first) / (end - first))

    found = [each for each in ranges if each]
    times = [
        [recognised[owners[first]].start, recognised[owners[last]].end] for first, last in found
    ]
    for number, ((_, last), (first, _)) in enumerate(pairwise(found)):
        if owners[last] == owners[first]:
            times[number][1] = times[number + 1][0] = time_of(first)
    in_order = iter(np.maximum.accumulate(np.ravel(times)).reshape(-1, 2).tolist())
    return [tuple(next(in_order)) if each else None for each in ranges]


def _fill_in(times: Sequence[_Times | None], duration: float) -> list[_Times]:
    """Words that were not recognised share the pause at their place, which may be none."""
    filled: list[_Times] = []
    for is_unmatched, group in groupby(times, key=lambda each: each is None):
        run = list(group)
        if not is_unmatched:
            filled += filter(None, run)
            continue
        following = next(filter(None, times[len(filled) + len(run) :][:1]), None)
        start, end = filled[-1][1] if filled else 0, following[0] if following else duration
        step = min(max(0, end - start) / len(run), _LONGEST_UNMATCHED_SECONDS)
        if following and not filled:
            start = max(0, end - step * len(run))
        edges = [min(start + step * number, max(start, end)) for number in range(len(run) + 1)]
        filled += pairwise(edges)
    return filled


def _segments(script: Script, words: Sequence[Word]) -> list[Segment]:
    punctuates = any(word.ends_sentence for word in script.words[:-1])
    segmenter = Segmenter(SentenceCaser(recase=False, english=False, punctuates=punctuates))
    segments: list[Segment] = []
    held = 0
    for written, word in zip(script.words, words, strict=True):
        if written.opens_line or held >= _MOST_WORDS_IN_A_SEGMENT:
            segments += segmenter.finish()
            held = 0
        closed = segmenter.feed([word])
        segments += closed
        held += 1 - sum(len(segment.words) for segment in closed)
    return segments + segmenter.finish()
