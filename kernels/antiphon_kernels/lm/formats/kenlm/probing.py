"""Maps a KenLM probing file, and checks its tables. `lm/probing/layout.py` describes them."""

import math

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.jit import Record, kernel, read_only
from antiphon_kernels.lm.formats.binary import ByteReader, DamagedFile
from antiphon_kernels.lm.formats.input_file import InputFile
from antiphon_kernels.lm.formats.kenlm.header import (
    MAGIC,
    Header,
    check_version,
    explained,
    read_header,
)
from antiphon_kernels.lm.formats.kenlm.words import read_words
from antiphon_kernels.lm.ngrams import BEGIN, END, LN_10, NEVER
from antiphon_kernels.lm.probing.layout import (
    CONTEXT,
    KEY_CELLS,
    LARGEST_WEIGHT,
    LEVEL,
    NO_EXTENSION,
    ProbingLm,
    ProbingTables,
)
from antiphon_kernels.lm.probing.lookup import key_at

_WORD_SLOT = np.dtype([("key", "<u8"), ("word", "<u4")])
_MOST_SLOTS_PER_ENTRY = 1e6


def read_probing(source: InputFile) -> ProbingLm:
    cursor = ByteReader(source.mapped(MAGIC))
    with explained(source):
        header = read_header(cursor)
        if not 1 <= header.slots_per_entry < _MOST_SLOTS_PER_ENTRY:
            raise DamagedFile(f"it claims {header.slots_per_entry:g} slots for each n-gram")
        hashes = _word_hashes(cursor, header)
        cells, levels = _take_tables(cursor, header)
        words, labels = read_words(cursor, hashes)
        best_backoff = max(_check_table(cells, levels, n, header) for n in range(len(levels)))
    if (state_count := int(levels["first_state"][-1])) >= 2**31:
        raise source.error("its tables have more slots than a search can number; prune the LM")

    word_ids = np.full(len(words), -1, np.int32)
    listed, first = np.unique(labels, return_index=True)  # of two alike, the first counts
    word_ids[listed] = first
    begin, word_ids[BEGIN] = int(word_ids[BEGIN]), -1  # it is a context, and is never predicted
    contexts = np.zeros(state_count, CONTEXT)
    contexts["word"][1 : 1 + len(labels)] = np.arange(len(labels))
    tables = ProbingTables(cells, read_only(levels), read_only(word_ids), contexts)
    return ProbingLm(
        tables=tables,
        source=source.name,
        words=tuple(words),
        unigrams=_unigrams(tables),
        start=_state_after(tables, begin),
        num_ngrams=sum(header.counts),
        best_backoff=best_backoff * LN_10,
    )


def _slots(count: int, header: Header) -> int:
    """In single precision, as the file's writer reckons."""
    return max(count + 1, int(np.float32(header.slots_per_entry) * np.float32(count)))


def _word_hashes(cursor: ByteReader, header: Header) -> NDArray[np.uint64]:
    version, count = cursor.take("<u4", 2).tolist()
    check_version("word table", version, 0)
    slots = cursor.take(_WORD_SLOT, _slots(header.counts[0], header))
    filled = slots[slots["key"] != 0]
    if count != len(filled) + 1 or len(filled) > header.counts[0]:
        raise DamagedFile("its words do not match its counts")
    return np.asarray(filled["key"][filled["word"].argsort()])


def _take_tables(cursor: ByteReader, header: Header) -> tuple[NDArray[np.uint32], NDArray[np.void]]:
    weights, order = 3 if header.has_rest_costs else 2, len(header.counts)
    levels, size, states = [], 0, 1
    for n, count in enumerate(header.counts, 1):
        slots, key = (count + 1, 0) if n == 1 else (_slots(count, header), KEY_CELLS)
        stride = key + (1 if n == order else weights)
        levels.append((size + key, slots, stride, states))
        size, states = size + slots * stride, states + slots
    return read_only(cursor.take("<u4", size)), np.array(levels, LEVEL)


def _check_table(
    cells: NDArray[np.uint32], levels: NDArray[np.void], index: int, header: Header
) -> float:
    """Returns its greatest back-off weight."""
    first, slots, stride, _ = levels[index].item()
    if index:
        # KenLM adds the suffixes that pruning removed, and does not count them.
        filled = _count_keys(cells, levels[index])
        if not header.counts[index] <= filled < slots:
            raise DamagedFile(f"its hash table of {index + 1}-grams is corrupt")
    weights = cells.view(np.float32)[first:]
    is_last = index == len(levels) - 1
    best = 0.0 if is_last else float(weights[1::stride][:slots].max())
    if math.isnan(weights[::stride][:slots].max()) or not best <= LARGEST_WEIGHT:
        raise DamagedFile("it has a weight that is impossible")
    return max(best, 0.0)


@kernel
def _count_keys(cells: NDArray[np.uint32], level: Record) -> int:
    """Or -1 if a key lies where no probe would find it, as nearly any changed key does."""
    run = 0  # how many slots before this one are filled
    while run < level.slots and key_at(cells, level, level.slots - 1 - run):
        run += 1
    filled, astray = 0, False
    for slot in range(level.slots):
        key = key_at(cells, level, slot)
        distance = slot - np.int64(key % np.uint64(level.slots))
        distance += level.slots * (distance < 0)
        astray |= (key != 0) & (distance > run)
        filled, run = filled + (key != 0), (run + 1) * (key != 0)
    return -1 if astray else filled


def _unigrams(tables: ProbingTables) -> NDArray[np.float32]:
    stored = tables.cells[tables.word_ids.clip(min=0) * tables.levels["stride"][0]]
    scores: NDArray[np.float32] = abs(stored.view(np.float32)).clip(max=LARGEST_WEIGHT) * -LN_10
    scores[BEGIN] = NEVER
    if tables.word_ids[END] < 0:
        scores[END] = 0
    return read_only(scores)


def _state_after(tables: ProbingTables, word: int) -> int:
    if word < 0 or tables.cells[word * tables.levels["stride"][0] + 1] == NO_EXTENSION:
        return 0
    return 1 + word
