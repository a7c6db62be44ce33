"""Lists the n-grams of a KenLM trie, with or without quantisation (`-q`) and `-a`.

The trie runs backwards: a child is the *previous* word. Each order from 2 is a bit-packed array
of (word, weights, first child). The last order has neither back-off weights nor children.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.lm.formats.binary import ByteReader, DamagedFile, PackedRecords
from antiphon_kernels.lm.formats.input_file import InputFile
from antiphon_kernels.lm.formats.kenlm.header import (
    MAGIC,
    Header,
    check_version,
    explained,
    read_header,
)
from antiphon_kernels.lm.formats.kenlm.words import read_words
from antiphon_kernels.lm.ngrams import LN_10, NGrams, NGramTable, link_ngrams
from antiphon_kernels.lm.probing.layout import LARGEST_WEIGHT

_UNIGRAM = np.dtype([("log_prob", "<f4"), ("backoff", "<f4"), ("first_child", "<i8")])
_MOST_INDEX_BITS = 25


class _WeightField(NamedTuple):
    """Where a weight lies among a record's weights. Quantised, it is an index into `values`."""

    offset: int
    bits: int
    values: NDArray[np.float32] | None = None

    def read(self, records: PackedRecords, start: int, count: int) -> NDArray[np.float32]:
        codes = records.field(start + self.offset, self.bits, count)
        if self.values is not None:
            return _natural(self.values[codes])
        weights = codes.astype(np.uint32).view(np.float32)
        return _natural(weights if self.bits == 32 else -weights)  # a probability has no sign bit


class _Level(NamedTuple):
    words: NDArray[np.int64]  # [n], the first word of each n-gram
    log_probs: NDArray[np.float32]
    backoffs: NDArray[np.float32]
    first_children: NDArray[np.int64]  # [n + 1]; empty in the last order


def read_trie(source: InputFile) -> NGrams:
    cursor = ByteReader(source.mapped(MAGIC))
    with explained(source):
        header = read_header(cursor)
        hashes = cursor.take("<u8", 1 + header.counts[0])  # after their number
        if (word_count := int(hashes[0]) + 1) > header.counts[0]:
            raise DamagedFile("its words do not match its counts")
        fields = _weight_fields(cursor, header)
        unigrams = cursor.take(_UNIGRAM, header.counts[0] + 2)[: word_count + 1]
        weights = _natural(unigrams["log_prob"][:-1]), _natural(unigrams["backoff"][:-1])
        levels = [_Level(np.arange(word_count), *weights, unigrams["first_child"])]
        levels += [_read_level(cursor, header, n, each) for n, each in enumerate(fields, 2)]
        words, ids = read_words(cursor, hashes[1:word_count])
        return link_ngrams(words, _spell_out(levels, ids))


def _weight_fields(cursor: ByteReader, header: Header) -> list[list[_WeightField]]:
    """For each order from 2: the probability, and in a middle order the back-off weight."""
    middle_orders = range(len(header.counts) - 2)
    if not header.is_quantized:
        log_prob, backoff = _WeightField(0, 31), _WeightField(31, 32)
        return [*([log_prob, backoff] for _ in middle_orders), [log_prob]]
    version, prob_bits, backoff_bits = cursor.take("u1", 8)[:3].tolist()
    check_version("quantisation", version, 2)
    if not (0 < prob_bits <= _MOST_INDEX_BITS and 0 < backoff_bits <= _MOST_INDEX_BITS):
        raise DamagedFile(f"it claims weights of {prob_bits} and {backoff_bits} bits")

    def field(offset: int, bits: int) -> _WeightField:
        return _WeightField(offset, bits, cursor.take("<f4", 1 << bits))

    middle = [[field(backoff_bits, prob_bits), field(0, backoff_bits)] for _ in middle_orders]
    return [*middle, [field(0, prob_bits)]]


def _read_level(
    cursor: ByteReader, header: Header, order: int, fields: list[_WeightField]
) -> _Level:
    count, is_last = header.counts[order - 1], order == len(header.counts)
    word_bits = header.counts[0].bit_length()
    child_at = word_bits + sum(field.bits for field in fields)
    child_bits, steps = 0 if is_last else header.counts[order].bit_length(), None
    if header.compresses_pointers and not is_last:
        child_bits, steps = _read_steps(cursor, count + 1, header.counts[order])
    records = PackedRecords(cursor, count, child_at + child_bits)
    first_children = records.field(child_at, child_bits, 0 if is_last else count + 1)
    if steps is not None:
        lengths = np.diff(steps, append=count + 1)
        first_children |= np.arange(len(steps)).repeat(lengths) << child_bits
    log_probs = fields[0].read(records, word_bits, count)
    backoffs = np.zeros_like(log_probs) if is_last else fields[1].read(records, word_bits, count)
    return _Level(records.field(0, word_bits, count), log_probs, backoffs, first_children)


def _read_steps(cursor: ByteReader, pointers: int, largest: int) -> tuple[int, NDArray[np.int64]]:
    """With `-a`: how many low bits of a pointer its record keeps, and where the rest steps up.

    The file has only a limit on the high bits. It uses as many as make it smallest.
    """
    padding = -cursor.position % 8
    version, limit = cursor.take("u1", padding + 8)[:2].tolist()
    check_version("pointer compression", version, 0)
    bits = largest.bit_length()
    choices = range(bits, max(0, bits - limit) - 1, -1)
    low_bits = min(choices, key=lambda kept: 64 * (largest >> kept) + pointers * kept)
    steps = cursor.take("<i8", (largest >> low_bits) + 1)
    cursor.take("u1", 7 - padding)
    if not _rises(steps) or steps[-1] >= pointers:
        raise DamagedFile("its compressed pointers are out of order")
    return low_bits, steps


def _spell_out(levels: list[_Level], ids: NDArray[np.int32]) -> list[NGramTable]:
    """Empties `levels`."""
    above = levels.pop(0)
    tables = [NGramTable(ids[:, None], above.log_probs, above.backoffs)]
    while levels:
        level, starts, order = levels.pop(0), above.first_children, len(tables) + 1
        if not _rises(starts) or starts[-1] != len(level.words):
            raise DamagedFile(f"its pointers to {order}-grams are out of order")
        in_order = np.diff(level.words, prepend=-1, append=len(ids)) > 0
        in_order[starts[:-1]] = True  # siblings are sorted by word
        if not in_order.all() or level.words.max(initial=0) >= len(ids):
            raise DamagedFile(f"the words of its {order}-grams are out of order")
        rows = np.column_stack([ids[level.words], tables[-1].rows.repeat(np.diff(starts), axis=0)])
        tables.append(NGramTable(rows, level.log_probs, level.backoffs))
        above = level
    return tables


def _rises(indices: NDArray[np.int64]) -> bool:
    """Whether they start at 0 and never fall."""
    return bool(indices[0] == 0 and (indices[1:] >= indices[:-1]).all())


def _natural(weights: NDArray[np.float32]) -> NDArray[np.float32]:
    if not (weights <= LARGEST_WEIGHT).all():
        raise DamagedFile("it has a weight that is impossible")
    return np.asarray(weights.clip(min=-LARGEST_WEIGHT) * np.float32(LN_10))
