"""Pairs the letters of a text with those that were recognised. It knows nothing of time.

Runs of equal words are anchors. Between two anchors, dynamic programming pairs single letters.
Leaving letters out costs the same however many they are, and least from one sentence's edge to
another's, so a passage that only one side has pulls none of its neighbours' words to itself.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import LCSseq

Indices = NDArray[np.intp]

UNPAIRED = -1

_SAME, _DIFFERENT = 2, -2
_AT_A_SENTENCE, _AT_A_WORD, _WITHIN_A_WORD = 1, 2, 3  # what each end of a gap costs
_ANCHOR_MARGIN = 2  # words at each end of a run, which may be equal by chance
_MOST_CELLS = 4_000_000
_COMPARABLE_LENGTHS = 3  # what is this many times longer than the other is no misspelling of it


class Letters:
    """One side: all the letters of its words, in a row."""

    def __init__(self, words: Sequence[str], ends_sentence: Sequence[bool]) -> None:
        self.words = words
        self.codes = np.frombuffer("".join(words).encode("utf-32-le"), np.uint32)
        self.offsets: Indices = np.cumsum([0, *map(len, words)])  # of each word, and of the end
        self.gap_costs = np.full(len(self.codes) + 1, _WITHIN_A_WORD, np.int32)  # before each
        self.gap_costs[self.offsets] = _AT_A_WORD
        self.gap_costs[self.offsets[np.array([True, *ends_sentence], bool)]] = _AT_A_SENTENCE
        self.gap_costs[-1] = _AT_A_SENTENCE


@dataclass(frozen=True)
class Matching:
    """For each letter of the text."""

    partners: Indices  # the recognised letter at its place, or `UNPAIRED`. They never go back.
    is_same: NDArray[np.bool_]


class _Span(NamedTuple):
    side: Letters
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


def match_letters(text: Letters, recognised: Letters) -> Matching:
    partners = np.full(len(text.codes), UNPAIRED, np.intp)
    at_text = at_recognised = 0
    for start, recognised_start, size in _anchors(text, recognised):
        for letter, partner in _pairs(
            _Span(text, at_text, start), _Span(recognised, at_recognised, recognised_start)
        ):
            partners[letter] = partner
        at_text, at_recognised = start + size, recognised_start + size
        partners[start:at_text] = np.arange(recognised_start, at_recognised)
    is_same = partners != UNPAIRED
    is_same[is_same] = text.codes[is_same] == recognised.codes[partners[is_same]]
    _pair_the_rest(partners, text, recognised)
    return Matching(partners, is_same)


def _anchors(text: Letters, recognised: Letters) -> Iterator[tuple[int, int, int]]:
    """Where each starts in both, and its letters. The last is empty, and at the end of both."""
    for block in LCSseq.editops(text.words, recognised.words).as_matching_blocks():
        if block.size > 2 * _ANCHOR_MARGIN:
            start = text.offsets[block.a + _ANCHOR_MARGIN]
            end = text.offsets[block.a + block.size - _ANCHOR_MARGIN]
            yield start, recognised.offsets[block.b + _ANCHOR_MARGIN], end - start
    yield len(text.codes), len(recognised.codes), 0


def _pairs(one: _Span, other: _Span) -> Iterator[tuple[int, int]]:
    if one.size > other.size:  # the loop in Python goes over the shorter
        yield from ((ours, theirs) for theirs, ours in _pairs(other, one))
    elif one.size:
        rows = _ends_of(one, int(_MOST_CELLS**0.5))
        columns = _ends_of(other, _MOST_CELLS // len(rows))
        path = _best_path(
            one.side.codes[rows],
            other.side.codes[columns],
            one.side.gap_costs[np.append(rows, one.end)],
            other.side.gap_costs[np.append(columns, other.end)],
        )
        yield from ((rows[row], columns[column]) for row, column in path)


def _ends_of(span: _Span, most: int) -> Indices:
    """The middle of a long passage with no anchor is left out."""
    letters = np.arange(span.start, span.end)
    return letters if span.size <= most else np.append(letters[: most // 2], letters[-most // 2 :])


def _best_path(
    rows: NDArray[np.uint32],
    columns: NDArray[np.uint32],
    row_costs: NDArray[np.int32],
    column_costs: NDArray[np.int32],
) -> Iterator[tuple[int, int]]:
    """Gotoh's alignment, with nothing to pay for extending a gap. The pairs come last first."""
    best = np.empty((len(rows) + 1, len(columns) + 1), np.int32)  # of the prefixes
    best[0] = -column_costs[0] - column_costs
    best[0, 0] = 0
    in_gap = best[0] - row_costs[0]
    for row, code in enumerate(rows, 1):
        scores = in_gap - row_costs[row]
        paired = best[row - 1, :-1] + np.where(columns == code, _SAME, _DIFFERENT)
        np.maximum(scores[1:], paired, out=scores[1:])
        best[row] = np.maximum(scores, np.maximum.accumulate(scores - column_costs) - column_costs)
        np.maximum(in_gap, best[row] - row_costs[row], out=in_gap)
    row, column = len(rows), len(columns)
    while row and column:
        score = _SAME if rows[row - 1] == columns[column - 1] else _DIFFERENT
        if best[row, column] == best[row - 1, column - 1] + score:
            row, column = row - 1, column - 1
            yield row, column
            continue
        openings = best[:row, column] - row_costs[:row]
        if openings.max() - row_costs[row] == best[row, column]:
            row = int(openings.argmax())
        else:
            column = int((best[row, :column] - column_costs[:column]).argmax())


def _pair_the_rest(partners: Indices, text: Letters, recognised: Letters) -> None:
    """Where both sides have letters left over, the one was recognised as the other."""
    paired = np.flatnonzero(partners != UNPAIRED)
    ours = np.concatenate([[-1], paired, [len(partners)]])
    theirs = np.concatenate([[-1], partners[paired], [len(recognised.codes)]])
    for gap in np.flatnonzero((np.diff(ours) > 1) & (np.diff(theirs) > 1)):
        one = _Span(text, ours[gap] + 1, ours[gap + 1])
        other = _Span(recognised, theirs[gap] + 1, theirs[gap + 1])
        if other.size > _COMPARABLE_LENGTHS * one.size:
            partners[one.start : one.end] = _at_the_ends(one, other)
        elif one.size > _COMPARABLE_LENGTHS * other.size:
            partners[_at_the_ends(other, one)] = np.arange(other.start, other.end)
        else:
            places = np.linspace(other.start, other.end - 1, one.size)
            partners[one.start : one.end] = places.round()


def _at_the_ends(short: _Span, long: _Span) -> Indices:
    """Places in `long` for the letters of `short`, parted at its likeliest sentence end."""
    before = int(short.side.gap_costs[short.start : short.end + 1].argmin())
    after = short.size - before
    return np.append(
        np.arange(long.start, long.start + before), np.arange(long.end - after, long.end)
    )
