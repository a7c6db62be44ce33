"""The header of a KenLM binary: which variant follows, and whether that can be read."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from antiphon_kernels.lm.formats.binary import ByteReader, DamagedFile
from antiphon_kernels.lm.formats.input_file import InputFile
from antiphon_kernels.lm.ngrams import MAX_ORDER

MAGIC = b"mmap lm http://kheafield.com/code"
_REBUILD = "Use the ARPA file that it was made from, or run a current `build_binary` on that"

_VERSION = re.compile(re.escape(MAGIC) + rb" format version (\d{1,4})\n")
# Known numbers follow the version, which a machine with another byte order writes otherwise.
_OPENING = struct.pack("<56s3f3IQ", MAGIC + b" format version 5\n", 0, 1, -0.5, 1, 2**32 - 1, 0, 1)
_SETTINGS = struct.Struct("<B3xfI?3xI")
_PROBING, _REST_PROBING, _TRIE, _QUANTIZED, _ARRAY, _QUANTIZED_ARRAY = _VARIANTS = range(6)


class Header(NamedTuple):
    counts: list[int]  # for each order
    variant: int
    slots_per_entry: float  # of a probing file's tables

    @property
    def is_probing(self) -> bool:
        return self.variant in (_PROBING, _REST_PROBING)

    @property
    def has_rest_costs(self) -> bool:
        return self.variant == _REST_PROBING

    @property
    def is_quantized(self) -> bool:
        return self.variant in (_QUANTIZED, _QUANTIZED_ARRAY)

    @property
    def compresses_pointers(self) -> bool:
        return self.variant in (_ARRAY, _QUANTIZED_ARRAY)


class UnreadableVariant(Exception):
    """Its message completes "this KenLM binary"."""


@contextmanager
def explained(source: InputFile) -> Iterator[None]:
    """Turns what the readers raise into an `LmError` that names the file and the way out."""
    try:
        yield
    except DamagedFile as error:
        message = f"the KenLM binary is damaged: {error}. Copy or build it again"
        raise source.error(message) from None
    except UnreadableVariant as error:
        raise source.error(f"this KenLM binary {error}. {_REBUILD}") from None


def check_version(part: str, found: int, expected: int) -> None:
    if found != expected:
        raise UnreadableVariant(f"has {part} version {found}, and only {expected} can be read")


def read_header(cursor: ByteReader) -> Header:
    opening = cursor.data[: len(_OPENING)]
    if opening.startswith(MAGIC + b" incomplete"):
        raise UnreadableVariant("is unfinished: `build_binary` failed or was stopped")
    if version := _VERSION.match(opening):
        check_version("format", int(version[1]), 5)
    if cursor.take("u1", len(_OPENING)).tobytes() != _OPENING:
        raise UnreadableVariant("is damaged, or is from a big-endian or an old 32-bit machine")
    order, slots_per_entry, variant, has_words, layout = _SETTINGS.unpack(
        cursor.take("u1", _SETTINGS.size).data
    )
    if variant not in _VARIANTS:
        raise UnreadableVariant(f"is of the unknown type {variant}, neither probing nor trie")
    if not 2 <= order <= MAX_ORDER:
        raise UnreadableVariant(f"has the order {order}, outside 2 to {MAX_ORDER}")
    header = Header(cursor.take("<u8", order).tolist(), variant, slots_per_entry)
    check_version(*(("probing", layout, 0) if header.is_probing else ("trie", layout, 1)))
    if not has_words:
        raise UnreadableVariant(
            "lacks its words, as those made with `-v` do, such as DeepSpeech's and Coqui's scorers"
        )
    if not header.counts[0] or max(header.counts) >= 2**40:
        raise DamagedFile("its counts are impossible")
    cursor.take("u1", -cursor.position % 8)
    return header
