"""Writes ARPA files that KenLM and other toolkits read."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.files import atomic_write
from antiphon_kernels.jit import helper, kernel
from antiphon_kernels.lm.ngrams import LN_10, NGrams, NGramTable

Bytes = NDArray[np.uint8]

_SUFFIXES = (".arpa", ".arpa.gz", ".arpa.bz2", ".arpa.xz")
_LEVELS = {"gz": 3, "xz": 1, "bz2": 9}  # higher ones take many times as long as the estimate
_BATCH = 1 << 16
_DECIMALS = 7
_LARGEST = 9999.0
_NUMBER_BYTES = len(f"{-_LARGEST:.{_DECIMALS}f}\t")
_NEWLINE, _SPACE, _TAB, _MINUS, _POINT, _ZERO = b"\n \t-.0"


def has_arpa_suffix(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES)


def write_arpa(ngrams: NGrams, path: Path) -> None:
    from xopen import xopen

    packing = path.suffix.lower()[1:]
    with atomic_write(path) as file, ExitStack() as stack:
        if level := _LEVELS.get(packing):
            file = stack.enter_context(xopen(file, "wb", level, threads=0, format=packing))
        for text in _text_pieces(ngrams):
            file.write(text)


def _text_pieces(ngrams: NGrams) -> Iterator[bytes]:
    spellings = np.frombuffer("\n".join([*ngrams.words, ""]).encode(), np.uint8)
    starts = np.concatenate([[0], np.flatnonzero(spellings == _NEWLINE) + 1])
    lengths = np.diff(starts)

    yield b"\\data\\\n"
    for order, level in enumerate(ngrams.levels, 1):
        yield b"ngram %d=%d\n" % (order, len(level.words))
    for order, level in enumerate(ngrams.levels, 1):
        yield b"\n\\%d-grams:\n" % order
        for first in range(0, len(level.words), _BATCH):
            batch = slice(first, first + _BATCH)
            table = NGramTable(
                ngrams.rows(order, batch), level.log_probs[batch], level.backoffs[batch]
            )
            text = np.empty(lengths[table.rows].sum() + 2 * _NUMBER_BYTES * _BATCH, np.uint8)
            yield text[: _format_entries(table, spellings, starts, text)].tobytes()
    yield b"\n\\end\\\n"


@helper
def _format_weight(weight: float, text: Bytes, at: int) -> int:
    scaled = int(min(abs(weight / LN_10), _LARGEST) * 10**_DECIMALS + 0.5)
    if weight < 0:
        text[at] = _MINUS
        at += 1
    end = at + _DECIMALS + 2
    whole = scaled // 10**_DECIMALS
    while whole >= 10:
        whole //= 10
        end += 1
    for place in range(end - 1, at - 1, -1):
        if place == end - 1 - _DECIMALS:
            text[place] = _POINT
        else:
            text[place] = _ZERO + scaled % 10
            scaled //= 10
    return end


@kernel
def _format_entries(
    table: NGramTable, spellings: Bytes, starts: NDArray[np.int64], text: Bytes
) -> int:
    at = 0
    for row in range(len(table.rows)):
        at = _format_weight(table.log_probs[row], text, at)
        for column in range(table.rows.shape[1]):
            text[at] = _SPACE if column else _TAB
            at += 1
            word = table.rows[row, column]
            for index in range(starts[word], starts[word + 1] - 1):
                text[at] = spellings[index]
                at += 1
        if table.backoffs[row] != 0:
            text[at] = _TAB
            at = _format_weight(table.backoffs[row], text, at + 1)
        text[at] = _NEWLINE
        at += 1
    return at
