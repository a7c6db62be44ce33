"""MP3 and ADTS, which have no header but their frames': where a stream of another format begins."""

import re

from antiphon.audio.source import FileView

UNLIKE_FLAC = rb"\xff[\xe2\xe3\xf0-\xf3\xfa\xfb]"  # whose frames begin as MPEG-2 ADTS does

_SECOND_BYTE = rb"[\xe2\xe3\xf0-\xf3\xf8-\xfb]"
_RUN = 4  # so many frames do not follow each other by chance
_MP3_RATES = (44_100, 48_000, 32_000)
_MPEG1_KILOBITS = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_MPEG2_KILOBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)


def starts_stream(view: FileView, position: int) -> bool:
    first = view.read_at(position, 6)
    for _ in range(_RUN):
        header = view.read_at(position, 6)
        length = _frame_bytes(header)
        if not length or _format(header) != _format(first):
            return False
        position += length
    return True


def unlike(header: bytes) -> bytes:
    """A pattern for frames whose codec, rate or number of channels is not this one's."""
    return rb"\xff(?!" + _same_format(header) + b")" + _SECOND_BYTE


def is_adts(header: bytes) -> bool:
    return header[:1] == b"\xff" and header[1:2] in (b"\xf0", b"\xf1", b"\xf8", b"\xf9")


def _format(header: bytes) -> tuple[int, int, int]:
    """The bits of the second, third and fourth byte that give codec, rate and channels."""
    if is_adts(header):
        return header[1] & 0xF6, header[2] & 0xFD, header[3] >> 6
    return header[1] & 0xFE, header[2] & 0x0C, header[3] >> 6 == 3  # kinds of stereo can alternate


def _same_format(header: bytes) -> bytes:
    """A pattern for those three bytes."""
    pattern = b""
    for place in (1, 2, 3):
        variants = (header[:place] + bytes([value]) + header[place + 1 :] for value in range(256))
        alike = bytes(other[place] for other in variants if _format(other) == _format(header))
        pattern += b"[" + re.escape(alike) + b"]"
    return pattern


def _frame_bytes(header: bytes) -> int:
    """Zero if this is no frame's header."""
    if len(header) < 6 or not re.match(rb"\xff" + _SECOND_BYTE, header):
        return 0
    if is_adts(header):
        return int.from_bytes(header[3:6]) >> 5 & 0x1FFF
    version, bit_rate, rate = header[1] >> 3 & 3, header[2] >> 4, header[2] >> 2 & 3
    if bit_rate in (0, 15) or rate == 3:
        return 0
    kilobits = (_MPEG1_KILOBITS if version == 3 else _MPEG2_KILOBITS)[bit_rate - 1]
    # MPEG-2 halves both the rate and the samples of a frame. MPEG-2.5 halves the rate again.
    return (288_000 if version == 0 else 144_000) * kilobits // _MP3_RATES[rate] + (
        header[2] >> 1 & 1
    )
