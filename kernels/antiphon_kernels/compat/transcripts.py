"""Spells decoded paths as pyctcdecode's texts and word frames."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.decoding.paths import EMISSION, DecodedPath
from antiphon_kernels.fusion.spelling import HASH_FACTOR, PADDING
from antiphon_kernels.jit import Record, helper, kernel

WordFrames = tuple[str, tuple[int, int]]  # a word, its first frame, and one past its last

_SPACE = ord(" ")
# A word's frames, its place in the text of all paths, and a hash of its letters and first frame.
_WORD = np.dtype([("start", "i4"), ("end", "i4"), ("first", "i4"), ("stop", "i4"), ("hash", "i8")])
_SLOTS = 4096


class _Spelled(NamedTuple):
    characters: NDArray[np.int32]  # of all paths: each word, and a space
    distinct: NDArray[np.void]  # of _WORD
    words: NDArray[np.int64]  # of all paths, as indices of `distinct`
    ends: NDArray[np.int64]  # [1 + paths, 2]: how many characters and words come before each path
    slots: NDArray[np.int32]  # [_SLOTS]: by its hash, the last word that went into `distinct`


class Speller:
    """A beam's paths share most words, so each is made once. Else this outlasts the search."""

    def __init__(self, pieces: Sequence[str]) -> None:
        """`pieces` holds each label's text, whose only white space is the space."""
        self._pieces = pieces
        self._code_points = np.full((len(pieces), max(map(len, pieces))), PADDING, "<i4")
        for row, piece in zip(self._code_points, pieces, strict=True):
            row[: len(piece)] = list(map(ord, piece))

    def text(self, path: DecodedPath) -> str:
        tokens = path.emissions["token"].tolist()
        return " ".join("".join([self._pieces[token] for token in tokens]).split())

    def transcripts(self, paths: Sequence[DecodedPath]) -> list[tuple[str, list[WordFrames]]]:
        emissions = np.frombuffer(b"".join([path.emissions.tobytes() for path in paths]), EMISSION)
        lengths = np.array([len(path.emissions) for path in paths])
        room = len(emissions) * self._code_points.shape[1] + len(paths)
        out = _Spelled(
            characters=np.empty(room, "<i4"),
            distinct=np.empty(room, _WORD),
            words=np.empty(room, np.int64),
            ends=np.zeros((1 + len(paths), 2), np.int64),
            slots=np.zeros(_SLOTS, np.int32),
        )
        count = _spell_paths(self._code_points, emissions, lengths, out)

        ends = out.ends.tolist()
        text = out.characters[: ends[-1][0]].tobytes().decode("utf-32-le", "surrogatepass")
        distinct = [
            (text[first:stop], (start, end))
            for start, end, first, stop, _ in out.distinct[:count].tolist()
        ]
        words = np.fromiter(distinct, object, count)[out.words[: ends[-1][1]]].tolist()
        return [
            (text[begin:end].rstrip(), words[first:stop])
            for (begin, first), (end, stop) in pairwise(ends)
        ]


@helper
def _find_earlier(out: _Spelled, newest: int) -> int:
    """The index of an earlier copy of a word, if one is at hand, or else its own."""
    word: Record = out.distinct[newest]
    slot = (word.hash * HASH_FACTOR >> 40) & (_SLOTS - 1)
    earlier: Record = out.distinct[out.slots[slot]]
    if earlier.hash != word.hash or earlier.end != word.end:
        out.slots[slot] = newest
    return int(out.slots[slot])


@kernel
def _spell_paths(
    code_points: NDArray[np.int32],  # [labels, longest piece]
    emissions: NDArray[np.void],  # of all paths, end to end
    lengths: NDArray[np.int64],  # [paths]
    out: _Spelled,
) -> int:
    """Returns the number of distinct words."""
    read = written = word_count = distinct = 0
    longest = code_points.shape[1]
    for path in range(len(lengths)):
        in_word, stop = False, read + lengths[path]
        for index in range(read, stop + 1):  # one more, for a space that ends the last word
            for position in range(longest):
                character = (
                    code_points[emissions[index].token, position] if index < stop else _SPACE
                )
                if character == PADDING:
                    break
                word: Record = out.distinct[distinct]
                if character != _SPACE:
                    if not in_word:
                        word.start = word.hash = emissions[index].start
                        word.first = written
                    word.end, word.stop = emissions[index].end, written + 1
                    word.hash = word.hash * HASH_FACTOR + character
                elif in_word:
                    out.words[word_count] = _find_earlier(out, distinct)
                    distinct += out.words[word_count] == distinct
                    word_count += 1
                else:
                    continue
                out.characters[written] = character
                written, in_word = written + 1, character != _SPACE
        read = stop
        out.ends[path + 1, 0], out.ends[path + 1, 1] = written, word_count
    return distinct
