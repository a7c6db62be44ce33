"""Reads the trie binaries of CMU Sphinx (`.lm.bin`).

After the counts come tables of quantised weights, the unigrams, a bit-packed array for each
further order, and the words. The trie runs backwards: a child is the *previous* word.
"""

import math

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.lm.formats.binary import ByteReader, DamagedFile, PackedRecords, markers_first
from antiphon_kernels.lm.formats.input_file import InputFile
from antiphon_kernels.lm.ngrams import MAX_ORDER, NEVER, NGrams, NGramTable, link_ngrams

MAGIC = b"Trie Language Model"
_UNIGRAM = np.dtype([("log_prob", "<f4"), ("backoff", "<f4"), ("first_child", "<u4")])
_INDEX_BITS = 16
_TO_NATURAL = math.log(1.0001)


def read_sphinx(source: InputFile) -> NGrams:
    try:
        return _read(ByteReader(source.read(), len(MAGIC)))
    except DamagedFile as error:
        raise source.error(f"the Sphinx binary is damaged: {error}") from None


def _read(cursor: ByteReader) -> NGrams:
    order = int(cursor.take(np.uint8, 1)[0])
    if not 1 <= order <= MAX_ORDER:
        raise DamagedFile(f"its order is {order}")
    counts: list[int] = cursor.take("<u4", order).tolist()
    if order > 1:
        cursor.take("<i4", 1)  # unused
    # Probabilities, then back-offs, for each order from 2; the last has no back-offs.
    weights = [_natural(cursor.take("<f4", 1 << _INDEX_BITS)) for _ in range(2 * order - 3)]

    unigrams = cursor.take(_UNIGRAM, counts[0] + 1)
    rows = np.arange(counts[0], dtype=np.int32)[:, None]
    tables = [
        NGramTable(rows, _natural(unigrams["log_prob"][:-1]), _natural(unigrams["backoff"][:-1]))
    ]
    children = unigrams["first_child"].astype(np.int64)
    word_bits = counts[0].bit_length()
    for level in range(1, order):
        count = int(children[-1])  # the header's count can be too high
        if children[0] != 0 or count > counts[level] or (np.diff(children) < 0).any():
            raise DamagedFile(f"its pointers to {level + 1}-grams are out of order")
        last = level == order - 1
        child_bits = 0 if last else counts[level + 1].bit_length()
        width = word_bits + (1 if last else 2) * _INDEX_BITS + child_bits
        packed = PackedRecords(cursor, counts[level], width)
        previous = packed.field(0, word_bits, count)
        if (previous >= counts[0]).any():
            raise DamagedFile(f"a {level + 1}-gram has a word that does not exist")
        rows = np.column_stack([previous.astype(np.int32), rows.repeat(np.diff(children), axis=0)])
        prob_at = width - child_bits - _INDEX_BITS
        log_probs = weights[2 * level - 2][packed.field(prob_at, _INDEX_BITS, count)]
        backoffs = np.zeros(count, np.float32)
        if not last:
            backoffs = weights[2 * level - 1][packed.field(word_bits, _INDEX_BITS, count)]
            children = packed.field(width - child_bits, child_bits, count + 1)
        tables.append(NGramTable(rows, log_probs, backoffs))

    words, ids = _words(cursor, counts[0])
    return link_ngrams(words, [table._replace(rows=ids[table.rows]) for table in tables])


def _words(cursor: ByteReader, count: int) -> tuple[list[str], NDArray[np.int32]]:
    spellings = cursor.take(np.uint8, int(cursor.take("<u4", 1)[0])).tobytes().split(b"\0")[:-1]
    if len(spellings) != count or any(word.split() != [word] for word in spellings):
        raise DamagedFile("its words do not match its counts")
    return markers_first(spellings)


def _natural(values: NDArray[np.float32]) -> NDArray[np.float32]:
    natural = np.nan_to_num(values, nan=-np.inf) * _TO_NATURAL
    return np.asarray(natural.clip(NEVER, -NEVER), np.float32)
