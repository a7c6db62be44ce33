"""The compiled file format, which opens by mmap.

    magic (12 bytes) | version (u32) | SHA-256 (32 bytes) | header length (u64) | JSON header
    states | arcs | final weights | words, each ended by a newline

Numbers are little-endian, and each part starts on a multiple of 3 KiB. The digest covers the
header, and the sums of the rows and columns of the rest laid out in rows of that size: hashing
every byte would take ten times as long as opening does.

The decoders check no bounds, and anyone can give a bad file a good checksum, so every index is
checked at every opening too.
"""

import hashlib
import json
import mmap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.files import atomic_write
from antiphon_kernels.lm.automaton.layout import ARC, STATE, Automaton
from antiphon_kernels.lm.automaton.validation import find_defect
from antiphon_kernels.lm.formats.input_file import InputFile
from antiphon_kernels.lm_origins import PREFIX
from antiphon_kernels.vocabulary import Vocabulary

MAGIC = b"Antiphon LM\n"
VERSION = 1
_ROW = 3072
_BATCH = 128 * _ROW  # stays in the CPU's cache between passes
_DTYPES: tuple[np.dtype[Any], ...] = (STATE, ARC, np.dtype("<f4"), np.dtype(np.uint8))


@dataclass(frozen=True, eq=False)
class CompiledLm:
    """All that makes up a compiled model."""

    automaton: Automaton
    order: int
    num_ngrams: int
    spellings: bytes  # a word model's words, each ended by a newline
    vocab: Vocabulary | None  # a token model's vocabulary
    name: str | None = None  # of the built-in model that this is, or is built on
    origin: dict[str, str] | None = None  # for a cached model, what it was compiled from


def write(contents: CompiledLm, path: Path) -> None:
    automaton, vocab = contents.automaton, contents.vocab
    arrays = [*automaton[:3], np.frombuffer(contents.spellings, np.uint8)]
    header = {
        "order": contents.order,
        "num_ngrams": contents.num_ngrams,
        "start": automaton.start,
        "lengths": [len(array) for array in arrays],
        "vocab": vocab and {"tokens": vocab.tokens, "blank": vocab.blank},
        "name": contents.name,
        "origin": contents.origin,
    }
    text = json.dumps(header).encode()
    text = text.ljust(_padded(PREFIX.size + len(text)) - PREFIX.size)
    parts = [np.ascontiguousarray(array).view(np.uint8) for array in arrays]
    with atomic_write(path) as file:
        file.write(PREFIX.pack(MAGIC, VERSION, _digest(text, parts), len(text)) + text)
        for part in parts:
            file.write(part.data)
            file.write(bytes(_padded(len(part)) - len(part)))


def read(source: InputFile) -> CompiledLm:
    data = source.mapped(MAGIC)
    if len(data) < PREFIX.size:
        raise source.error("the compiled LM is cut off")
    _, version, digest, header_size = PREFIX.unpack_from(data)
    if version != VERSION:
        raise source.error(
            f"the compiled LM has format version {version}, and this release reads version "
            f"{VERSION}; upgrade Antiphon, or compile the LM again"
        )
    text = data[PREFIX.size : PREFIX.size + min(header_size, len(data))]
    try:
        header = json.loads(text)
        parts = _split(data, PREFIX.size + header_size, header["lengths"])
        if _digest(text, parts) != digest:
            raise ValueError("its checksum does not match")
        return _assemble(header, parts)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        plain = type(error) is ValueError
        cause = str(error) if plain else "its header cannot be read"
        raise source.error(f"the compiled LM is damaged: {cause}") from None


def _padded(size: int) -> int:
    return -(-size // _ROW) * _ROW


def _split(data: mmap.mmap | bytes, offset: int, lengths: list[int]) -> list[NDArray[np.uint8]]:
    sizes = [length * dtype.itemsize for length, dtype in zip(lengths, _DTYPES, strict=True)]
    expected = offset + sum(map(_padded, sizes))
    if expected != len(data) or min(sizes) < 0 or offset % _ROW:
        raise ValueError(f"it has {len(data):,} bytes, and its header promises {expected:,}")
    parts = []
    for size in sizes:
        parts.append(np.frombuffer(data, np.uint8, _padded(size), offset))
        offset += _padded(size)
    return parts


def _assemble(header: dict[str, Any], parts: list[NDArray[np.uint8]]) -> CompiledLm:
    states, arcs, final_weights, spellings = (
        np.frombuffer(part, dtype, length)
        for part, dtype, length in zip(parts, _DTYPES, header["lengths"], strict=True)
    )
    if not all(type(header[key]) is int for key in ("start", "order", "num_ngrams")):
        raise TypeError
    vocab = Vocabulary(**header["vocab"]) if header["vocab"] else None
    label_count = len(vocab.spellings) if vocab else int(np.count_nonzero(spellings == ord("\n")))
    automaton = Automaton(states, arcs, final_weights, header["start"])
    if defect := find_defect(automaton, label_count, header["order"], vocab.blank if vocab else -1):
        raise ValueError(defect)
    order, num_ngrams = header["order"], header["num_ngrams"]
    name = header["name"] and str(header["name"])
    return CompiledLm(automaton, order, num_ngrams, spellings.tobytes(), vocab, name)


def _digest(header: bytes, parts: list[NDArray[np.uint8]]) -> bytes:
    digest = hashlib.sha256(header)
    for rows in _batches(parts):
        digest.update(rows.sum(axis=0).data)
        digest.update(rows.sum(axis=1).data)
    return digest.digest()


def _batches(parts: list[NDArray[np.uint8]]) -> Iterator[NDArray[np.uint64]]:
    for part in parts:
        for start in range(0, len(part), _BATCH):
            batch = part[start : start + _BATCH]
            if len(batch) % _ROW:
                batch = np.pad(batch, (0, -len(batch) % _ROW))
            yield batch.view("<u8").reshape(-1, _ROW // 8)
