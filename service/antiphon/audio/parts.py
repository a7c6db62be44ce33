"""Finds the recordings in a file, which may be several joined end to end, and where each stops.

Decoders believe the first header. They drop what follows it, or take tags for sound.
"""

import re
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

from antiphon.audio import frames
from antiphon.audio.headerless import raw_format
from antiphon.audio.headers import ChunkFormat, DataChunk, find_data_chunk
from antiphon.audio.source import BROKEN_OFF, FileView, Part
from antiphon.errors import InvalidRequest

OVERRUN = "the file goes on past the length that its header states; the rest was read as audio"

MOST_PARTS = 25_000
_MOST_STEPS = 500_000  # looks at tags, chunks and boxes: a few seconds' work
_BYTES_PER_STEP = 1000  # a large file may take more
_SCANNED_BYTES = 1 << 17
_LONGEST_MARK = 128
_LONGEST_TEXT = 1 << 16
_STRAY_BYTES = 512  # fewer at the end of a file hold no word


def _any_of(*patterns: bytes) -> re.Pattern[bytes]:
    return re.compile(b"|".join(patterns), re.DOTALL)


_MATROSKA = rb"\x1a\x45\xdf\xa3.{1,40}(?:webm|matroska)"
# Long enough not to turn up in sound by chance. Search is fast as each begins with a literal.
_HEADERS = (
    rb"RIF[FX]....WAVE",
    rb"RF64....WAVE",
    rb"BW64....WAVE",
    rb"riff\x2e\x91\xcf\x11",
    rb"FORM....AIF[FC]",
    rb"\.snd\0\0...{4}\0\0\0",
    rb"dns\...\0\0.{5}\0\0\0",
    rb"caff\0\x01\0\0",
    rb"fLaC[\0\x80]\0\0\x22",
    rb"OggS\0\x02\0{8}",
    rb"#!AMR(?:-WB)?\n",
    _MATROSKA,
)
_XING_FRAME = rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]....\0{7,32}(?:Xing|Info|VBRI)"
_MP4 = rb"\0\0\0.ftyp"
_ID3V2 = rb"ID3[\x02-\x04]\0.[\0-\x7f]{4}"
_ID3V1 = rb"TAG.{90}[\d\0 ]{4}"  # the year follows three texts
_APE = rb"APETAGEX.{24}"
_TAGS = (_ID3V2, _ID3V1, _APE)
_CHUNK_NAMES = (
    *(b"LIST", b"id3 ", b"ID3 ", b"cue ", b"bext", b"iXML", b"_PMX", b"smpl", b"JUNK", b"PEAK"),
    *(b"COMM", b"NAME", b"AUTH", b"ANNO", b"MARK", b"COMT", b"APPL"),
)

_FILE_START = _any_of(*_HEADERS, _XING_FRAME, _MP4)
_HEADED = _any_of(*_HEADERS, _XING_FRAME, _MP4, _ID3V2, b"NIST_1A")
_MPEG_FRAME = _any_of(rb"\xff[\xe0-\xff]")  # MP3 or ADTS; too short to be believed alone
_AFTER_SAMPLES = _any_of(*_HEADERS, *_TAGS, *_CHUNK_NAMES)
_OGG_DATA_PAGE = _any_of(rb"OggS\0[\0\x01\x04\x05]")
_CHUNK_NAME = _any_of(rb"[ -~]{4}")
_NOT_ZERO = _any_of(rb"[^\0]")


def find_parts(view: FileView, name: str = "") -> list[Part]:
    """The file's `name` counts only if it has no header."""
    raw = raw_format(name)
    if raw and view.size and not _HEADED.match(view.read_at(0, _LONGEST_MARK)):
        return [Part(0, view.size, raw=raw)]
    finder, parts, start = _PartFinder(view), list[Part](), 0
    while start < view.size:
        if len(parts) == MOST_PARTS:
            raise InvalidRequest(f"the file joins over {MOST_PARTS:,} recordings", param="file")
        part, start = finder.part_at(start)
        parts.append(part)
    return parts


class _PartFinder:
    def __init__(self, view: FileView) -> None:
        self._view = view
        self._steps = 0

    def part_at(self, start: int) -> tuple[Part, int]:
        """The part, and where the next one starts."""
        body = start
        while self._matches(_ID3V2, body):
            body = self._past_zeros(self._tag_end(body))
        if data := find_data_chunk(self._view, body):
            return self._chunked_part(body, data)
        if self._matches(_MP4, body):
            end = following = self._mp4_end(body)
        elif self._matches(_MATROSKA, body):  # a track's own headers lie inside it
            end, following = self._find_end(_any_of(_MATROSKA), body + 1)
        elif self._matches(_MPEG_FRAME, body) or self._matches(rb"fLaC|OggS|#!AMR", body):
            end, following = self._find_end(self._marks_after(body), self._past_headers(body))
        else:
            end = following = self._view.size
        return Part(start, end), following

    def _marks_after(self, start: int) -> re.Pattern[bytes]:
        """What may end the compressed stream that begins here."""
        header = self._view.read_at(start, 6)
        # Broadcast ADTS has ID3v2 between its frames, which FFmpeg reads past.
        marks = [*_HEADERS, _XING_FRAME, *((_ID3V1, _APE) if frames.is_adts(header) else _TAGS)]
        if frames.starts_stream(self._view, start):
            marks.append(frames.unlike(header))
        elif not self._matches(_MPEG_FRAME, start):
            marks.append(frames.UNLIKE_FLAC)
        return _any_of(*marks)

    def _chunked_part(self, start: int, data: DataChunk) -> tuple[Part, int]:
        """The stated size is believed only if no sound follows it."""
        if data.start < data.end <= self._view.size:
            following = self._next_file(data.end, data.chunks)
            if following is not None:
                return Part(start, following), following
        end, following = self._find_end(_AFTER_SAMPLES, data.start, data.chunks)
        if end == data.start and data.is_size_unknown:  # decoders would take the tags for samples
            return Part(start, end), following
        if data.is_size_unknown:
            warning = None
        elif 0 <= end - data.end < _STRAY_BYTES:
            return Part(start, following), following
        else:
            warning = BROKEN_OFF if end < data.end else OVERRUN
        patch = (data.size_at - start, data.size_field(max(end, data.origin)))
        return Part(start, following, patch, warning), following

    def _find_end(
        self, marks: re.Pattern[bytes], start: int, chunks: ChunkFormat | None = None
    ) -> tuple[int, int]:
        """Where the sound stops, and where the next file starts."""
        for end in self._search(marks, start):
            if self._matches(_MPEG_FRAME, end) and not self._starts_file(end):
                continue  # by chance, every few kilobytes
            if (following := self._next_file(end, chunks)) is not None:
                return end, following
        return self._view.size, self._view.size

    def _next_file(self, start: int, chunks: ChunkFormat | None) -> int | None:
        """The next header or the file's end, if only tags, chunks and padding lie before it."""
        position, tagged = start, False
        while position < self._view.size:
            if self._starts_file(position) or (tagged and self._matches(_MPEG_FRAME, position)):
                return position
            if (end := self._past_zeros(position)) > position:
                position = end
            elif (end := self._tag_end(position)) > position:
                position, tagged = end, True
            elif chunks and (end := self._chunk_end(position, chunks)) > position:
                position = end
            else:
                is_stray = position > start and self._view.size - position < _STRAY_BYTES
                return self._view.size if is_stray or self._is_text(position) else None
        return self._view.size

    def _starts_file(self, position: int) -> bool:
        return self._matches(_FILE_START, position) or frames.starts_stream(self._view, position)

    def _past_zeros(self, position: int) -> int:
        end = next(self._search(_NOT_ZERO, position), self._view.size)
        # An MP4 begins with zeros of its own.
        return end - 3 if end - 3 >= position and self._matches(_MP4, end - 3) else end

    def _tag_end(self, position: int) -> int:
        """`position` itself if there is no tag."""
        head = self._view.read_at(position, 32)
        if self._matches(_ID3V2, position):
            size = sum(
                byte << shift for byte, shift in zip(head[6:10], (21, 14, 7, 0), strict=True)
            )
            return position + 10 + size + (10 if head[5] & 0x10 else 0)  # with a footer
        if self._matches(_APE, position):
            is_header = head[23] & 0x20
            return position + 32 + (int.from_bytes(head[12:16], "little") if is_header else 0)
        return position + 128 if self._matches(_ID3V1, position) else position

    def _chunk_end(self, position: int, chunks: ChunkFormat) -> int:
        """`position` itself if there is no chunk."""
        head = self._view.read_at(position, chunks.header.size)
        if len(head) < chunks.header.size:
            return position
        name, size = chunks.header.unpack(head)
        end: int = position + len(head) - chunks.counted + size
        is_cut_off = name in _CHUNK_NAMES and size < 1 << 20
        return (
            end
            if _CHUNK_NAME.fullmatch(name) and (end <= self._view.size or is_cut_off)
            else position
        )

    def _is_text(self, position: int) -> bool:
        """Such as a form's boundary, or a service's JSON. G.711's silence is a letter or two."""
        if self._view.size - position > _LONGEST_TEXT:
            return False
        try:
            letters = set(self._view.read_at(position, _LONGEST_TEXT).decode())
        except UnicodeDecodeError:
            return False
        return len(letters) > 8 and "".join(letters - set("\t\n\r")).isprintable()

    def _past_headers(self, start: int) -> int:
        """Those of FLAC and Ogg can hold other files' headers."""
        if self._matches(rb"OggS", start):
            return next(self._search(_OGG_DATA_PAGE, start), self._view.size)
        position, is_last = start + 4, not self._matches(rb"fLaC", start)
        while not is_last and len(head := self._view.read_at(position, 4)) == 4:
            self._step()
            position, is_last = position + 4 + int.from_bytes(head[1:]), head[0] >= 0x80
        return position

    def _mp4_end(self, start: int) -> int:
        position = start
        while self._steps < _MOST_STEPS // 2:  # a file with a box for each frame has more
            head = self._view.read_at(position, 16)
            size = int.from_bytes(head[:4])
            size = int.from_bytes(head[8:]) if size == 1 else size
            position += size
            if size < 8 or position >= self._view.size:
                break
            if self._matches(_FILE_START, position):
                return position
        return self._view.size

    def _search(self, marks: re.Pattern[bytes], position: int) -> Iterator[int]:
        size = 4 * _LONGEST_MARK  # it grows, so that what is near is cheap to find
        while position < self._view.size:
            data = self._view.read_at(position, size + _LONGEST_MARK)
            is_bulk = len(data) > _SCANNED_BYTES and marks is not _NOT_ZERO
            for match in _find_marks(marks, data) if is_bulk else marks.finditer(data):
                if match.start() < size:
                    yield position + match.start()
            position, size = position + size, min(2 * size, _SCANNED_BYTES)

    def _matches(self, pattern: bytes | re.Pattern[bytes], position: int) -> bool:
        self._step()
        compiled = _any_of(pattern) if isinstance(pattern, bytes) else pattern
        return bool(compiled.match(self._view.read_at(position, _LONGEST_MARK)))

    def _step(self) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS + self._view.size // _BYTES_PER_STEP:
            raise InvalidRequest("the file has too many tags and headers to be read", param="file")


def _find_marks(marks: re.Pattern[bytes], data: bytes) -> Iterator[re.Match[bytes]]:
    """As `finditer`, and several times faster on compressed sound: it tries only likely places."""
    pairs: NDArray[np.uint16] = np.ndarray(len(data) - 1, "<u2", data, strides=(1,))
    places = np.flatnonzero(_opens_mark().take(pairs))
    if len(places) > len(data) // 100:
        return marks.finditer(data)
    return filter(None, (marks.match(data, place) for place in places.tolist()))


@cache
def _opens_mark() -> NDArray[np.bool_]:
    """For each pair of bytes, whether a header, tag, chunk or frame can begin with it."""
    two_literals = re.compile(rb"^(?:\\x..|\\?.){2}")
    openings = (two_literals.findall(mark)[0] for mark in (*_HEADERS, *_TAGS, *_CHUNK_NAMES))
    opening = _any_of(*openings, _MPEG_FRAME.pattern)
    return np.array([bool(opening.match(pair.to_bytes(2, "little"))) for pair in range(1 << 16)])
