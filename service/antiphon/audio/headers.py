"""Where the header of WAV, AIFF and their kin says that the samples lie."""

import struct
from typing import NamedTuple

from antiphon.audio.source import FileView

_MOST_CHUNKS = 1000  # before the samples
_UNKNOWN_SIZE = 0x7F00_0000  # recorders that cannot seek write zero, or a size from here up


class ChunkFormat(NamedTuple):
    first: int  # the offset of the first chunk
    header: struct.Struct  # a chunk's name and size
    size: struct.Struct  # the size alone, which ends the header
    alignment: int = 2
    counted: int = 0  # the bytes of the header that its size includes


_LITTLE = ChunkFormat(12, struct.Struct("<4sI"), struct.Struct("<I"))
_BIG = ChunkFormat(12, struct.Struct(">4sI"), struct.Struct(">I"))
_CHUNKED = {
    b"RIFF": _LITTLE,
    b"RF64": _LITTLE,
    b"BW64": _LITTLE,
    b"RIFX": _BIG,
    b"FORM": _BIG,
    b"riff": ChunkFormat(40, struct.Struct("<4s12xQ"), struct.Struct("<Q"), 8, counted=24),
    b"caff": ChunkFormat(8, struct.Struct(">4sQ"), struct.Struct(">Q"), 1),
}
_AU_SIZES = {b".snd": _BIG.size, b"dns.": _LITTLE.size}
_AU_HEADER_BYTES = 24
_BYTES_BEFORE_SAMPLES = {b"FORM": 8, b"caff": 4}  # within their chunk
_RF64_SIZE_AT = 28  # in the ds64 chunk, which comes first


class DataChunk(NamedTuple):
    start: int  # of the samples
    origin: int  # from which the size counts
    size: int
    size_at: int
    size_format: struct.Struct
    chunks: ChunkFormat | None  # of what may follow

    @property
    def end(self) -> int:
        return self.origin + self.size

    @property
    def is_size_unknown(self) -> bool:
        return self.end <= self.start or self.size >= _UNKNOWN_SIZE

    def size_field(self, end: int) -> bytes:
        """What the header should hold, or its largest number, for samples that stop at `end`."""
        return self.size_format.pack(min(end - self.origin, 256**self.size_format.size - 1))


def find_data_chunk(view: FileView, start: int) -> DataChunk | None:
    """Of the file that begins at `start`. None if it is of another kind, or has none."""
    signature = view.read_at(start, 4)
    try:
        if number := _AU_SIZES.get(signature):
            samples = start + max(_AU_HEADER_BYTES, _read(view, start + 4, number))
            size = _read(view, start + 8, number)
            return DataChunk(samples, samples, size, start + 8, number, None)
        return _walk_chunks(view, start, signature) if signature in _CHUNKED else None
    except struct.error:  # the file ends inside its header
        return None


def _walk_chunks(view: FileView, start: int, signature: bytes) -> DataChunk | None:
    chunks = _CHUNKED[signature]
    position = start + chunks.first
    for _ in range(_MOST_CHUNKS):
        name, size = chunks.header.unpack(view.read_at(position, chunks.header.size))
        body = position + chunks.header.size
        if name in (b"data", b"SSND"):
            size_at, number = body - chunks.size.size, chunks.size
            if view.read_at(start + chunks.first, 4) == b"ds64":
                size_at, number = start + _RF64_SIZE_AT, struct.Struct("<Q")
            samples = body + _BYTES_BEFORE_SAMPLES.get(signature, 0)
            size = _read(view, size_at, number)
            return DataChunk(samples, body - chunks.counted, size, size_at, number, chunks)
        position = body - chunks.counted + size + -size % chunks.alignment
    return None


def _read(view: FileView, position: int, number: struct.Struct) -> int:
    return int(number.unpack(view.read_at(position, number.size))[0])
