"""The compiled inner loop of the ARPA reader: lines of n-grams to arrays.

Fields are split on ASCII space and tab only, since NeMo spells some tokens as Unicode spaces.
The text must end in a newline, which is what stops every scan.
"""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.jit import helper, kernel
from antiphon_kernels.lm.ngrams import LN_10, NGramTable

Bytes = NDArray[np.uint8]

_NEWLINE, _SPACE, _TAB, _RETURN, _BACKSLASH = b"\n \t\r\\"
_MINUS, _PLUS, _POINT, _ZERO, _NINE, _E, _I, _N, _F = b"-+.09einf"
_LOWER_CASE_BIT = 0x20
_POWERS_OF_TEN = 10.0 ** np.arange(301)
_LOWEST = -99.0  # stands in for minus infinity
_LARGEST = 1e6  # keeps sums of weights finite
_ROUNDING = 0.01  # IRSTLM writes log probabilities slightly above zero


class ParseStop(IntEnum):
    """Why `parse_entries` returned."""

    END_OF_TEXT = 0
    HEADING = 1
    BAD_PROBABILITY = 2
    POSITIVE_PROBABILITY = 3
    TOO_FEW_WORDS = 4
    UNKNOWN_WORD = 5
    BAD_BACKOFF = 6
    TOO_MANY_FIELDS = 7


class WordIndex(NamedTuple):
    """A hash table from spellings to word ids."""

    keys: NDArray[np.uint64]  # [slots], 0 if free; see `_scan_word`
    entries: NDArray[np.int32]  # [slots, 2], the word's id, and where `text` spells it
    text: Bytes  # the spellings, each ended by a newline


def index_words(ids: Mapping[bytes, int]) -> WordIndex:
    slots = 1 << (2 * len(ids)).bit_length()
    text = np.frombuffer(b"\n".join([*ids, b""]), np.uint8)
    index = WordIndex(np.zeros(slots, np.uint64), np.zeros((slots, 2), np.int32), text)
    _fill_index(index, np.fromiter(ids.values(), np.int32, len(ids)))
    return index


@helper
def _is_gap(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _TAB) | (byte == _RETURN)


@helper
def _ends_field(byte: int) -> bool:
    return byte <= _SPACE and (_is_gap(byte) or byte == _NEWLINE)


@helper
def _byte(text: Bytes, at: int) -> int:
    return text[np.uint64(at)]  # type: ignore[no-any-return]  # unsigned: no wrap-around check


@helper
def _skip_gaps(text: Bytes, at: int) -> int:
    while _is_gap(_byte(text, at)):
        at += 1
    return at


@helper
def _scan_word(text: Bytes, at: int) -> tuple[np.uint64, int]:
    """A word's key and its end. The key is its bytes in base 257, so up to 7 fit exactly."""
    key = np.uint64(1)
    while not _ends_field(_byte(text, at)):
        key = key * np.uint64(257) + np.uint64(_byte(text, at))
        at += 1
    return max(key, np.uint64(1)), at


@helper
def _first_slot(index: WordIndex, key: np.uint64) -> int:
    mixed = (key * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)
    return int(np.int64(mixed)) & (len(index.keys) - 1)


@helper
def _find_word(index: WordIndex, key: np.uint64, text: Bytes, start: int, end: int) -> int:
    slot = _first_slot(index, key)
    while index.keys[slot] != 0:
        if index.keys[slot] == key and (
            end - start <= 7 or _spells(index.text, index.entries[slot, 1], text, start, end)
        ):
            return int(index.entries[slot, 0])
        slot = (slot + 1) & (len(index.keys) - 1)
    return -1


@helper
def _spells(known: Bytes, at: int, text: Bytes, start: int, end: int) -> bool:
    while start < end and _byte(known, at) == _byte(text, start):
        at += 1
        start += 1
    return start == end and _byte(known, at) == _NEWLINE


@kernel
def _fill_index(index: WordIndex, ids: NDArray[np.int32]) -> None:
    start = 0
    for word in ids:
        key, end = _scan_word(index.text, start)
        slot = _first_slot(index, key)
        while index.keys[slot] != 0:
            slot = (slot + 1) & (len(index.keys) - 1)
        index.keys[slot] = key
        index.entries[slot, 0], index.entries[slot, 1] = word, start
        start = end + 1


@helper
def _scan_digits(text: Bytes, at: int, value: float) -> tuple[float, int]:
    while _ZERO <= _byte(text, at) <= _NINE:
        value = value * 10 + (_byte(text, at) - _ZERO)
        at += 1
    return value, at


@helper
def _scan_sign(text: Bytes, at: int) -> tuple[int, int]:
    if _byte(text, at) == _MINUS:
        return -1, at + 1
    return 1, at + (_byte(text, at) == _PLUS)


@helper
def _is_letter(text: Bytes, at: int, letter: int) -> bool:
    return _byte(text, at) | _LOWER_CASE_BIT == letter


@helper
def _scan_number(text: Bytes, at: int) -> tuple[float, int]:
    """A field's value, NaN if it is no usable number, and its end."""
    sign, start = _scan_sign(text, at)
    value, at = _scan_digits(text, start, 0.0)
    digits, exponent = at - start, 0
    if _byte(text, at) == _POINT:
        value, end = _scan_digits(text, at + 1, value)
        exponent = at + 1 - end
        digits, at = digits - exponent, end
    if digits == 0:
        if sign < 0 and _is_letter(text, at, _I) and _is_letter(text, at + 1, _N):
            return (_LOWEST if _is_letter(text, at + 2, _F) else np.nan), _scan_word(text, at)[1]
        return np.nan, at
    if _is_letter(text, at, _E):
        exponent_sign, start = _scan_sign(text, at + 1)
        stated, at = _scan_digits(text, start, 0.0)
        if at == start:
            return np.nan, at
        exponent += exponent_sign * int(min(stated, 1000.0))
    scale = _POWERS_OF_TEN[min(abs(exponent), 300)]
    value = sign * (value / scale if exponent < 0 else value * scale)
    if value > _LARGEST or not _ends_field(_byte(text, at)):
        return np.nan, at
    return max(value, -_LARGEST), at


@kernel
def parse_entries(
    text: Bytes, at: int, order: int, index: WordIndex, table: NGramTable
) -> tuple[int, int, int]:
    """Fill `table`, which has a row for every line, from `text[at:]`.

    Unigrams have no ids yet, so their rows get the word's start and end. Returns a `ParseStop`, the
    place of the heading or field that caused it, and the number of rows filled.
    """
    row = 0
    while at < len(text):
        at = _skip_gaps(text, at)
        if _byte(text, at) == _NEWLINE:
            at += 1
            continue
        if _byte(text, at) == _BACKSLASH:
            return ParseStop.HEADING.value, at, row

        log_prob, end = _scan_number(text, at)
        if np.isnan(log_prob):
            return ParseStop.BAD_PROBABILITY.value, at, row
        if log_prob > _ROUNDING:
            return ParseStop.POSITIVE_PROBABILITY.value, at, row

        for column in range(order):
            at = _skip_gaps(text, end)
            key, end = _scan_word(text, at)
            if end == at:
                return ParseStop.TOO_FEW_WORDS.value, at, row
            if order == 1:
                table.rows[row, 0], table.rows[row, 1] = at, end
            else:
                word = _find_word(index, key, text, at, end)
                if word < 0:
                    return ParseStop.UNKNOWN_WORD.value, at, row
                table.rows[row, column] = word

        backoff = 0.0
        at = _skip_gaps(text, end)
        if _byte(text, at) != _NEWLINE:
            backoff, end = _scan_number(text, at)
            if np.isnan(backoff):
                return ParseStop.BAD_BACKOFF.value, at, row
            at = _skip_gaps(text, end)
            if _byte(text, at) != _NEWLINE:
                return ParseStop.TOO_MANY_FIELDS.value, at, row

        table.log_probs[row] = min(log_prob, 0.0) * LN_10
        table.backoffs[row] = backoff * LN_10
        row += 1
        at += 1
    return ParseStop.END_OF_TEXT.value, at, row
