"""The words that end a KenLM binary, checked against the hashes that it begins with."""

import re

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.jit import helper, kernel
from antiphon_kernels.lm.formats.binary import ByteReader, DamagedFile, markers_first

_NO_WORD = re.compile(rb"[ \t\r\n]|\0\0")
_FACTOR, _SHIFT = np.uint64(0xC6A4A7935BD1E995), np.uint64(47)


def read_words(
    cursor: ByteReader, hashes: NDArray[np.uint64]
) -> tuple[list[str], NDArray[np.int32]]:
    """As `markers_first` gives them. `hashes` has the file's order, less <unk>, which is first."""
    text = cursor.data[cursor.position :]
    if not b"<unk>\0".startswith(text[:6]):
        raise DamagedFile("its words are not where its counts put them")
    letters = np.frombuffer(text, np.uint8)
    ends = np.flatnonzero(letters == 0)
    if len(ends) <= len(hashes):
        raise DamagedFile("it is cut off")
    found = np.empty(len(ends) - 1, np.uint64)
    _hash_words(letters, ends, found)
    if ends[-1] + 1 < len(text) or _NO_WORD.search(text) or not np.array_equal(found, hashes):
        raise DamagedFile("its words do not match their hashes")
    return markers_first(text.split(b"\0")[:-1])


@kernel
def _hash_words(
    letters: NDArray[np.uint8], ends: NDArray[np.int64], hashes: NDArray[np.uint64]
) -> None:
    """MurmurHash64A, with the seed 0, of each word after the first."""
    for word in range(len(hashes)):
        start, end = ends[word] + 1, ends[word + 1]
        mixed = np.uint64(end - start) * _FACTOR
        while end - start >= 8:
            block = _little_endian(letters, start, start + 8) * _FACTOR
            mixed = (mixed ^ (block ^ block >> _SHIFT) * _FACTOR) * _FACTOR
            start += 8
        if start < end:
            mixed = (mixed ^ _little_endian(letters, start, end)) * _FACTOR
        mixed = (mixed ^ mixed >> _SHIFT) * _FACTOR
        hashes[word] = mixed ^ mixed >> _SHIFT


@helper
def _little_endian(letters: NDArray[np.uint8], start: int, end: int) -> np.uint64:
    number = np.uint64(0)
    for index in range(start, end):
        number |= np.uint64(letters[index]) << np.uint64(8 * (index - start))
    return number
