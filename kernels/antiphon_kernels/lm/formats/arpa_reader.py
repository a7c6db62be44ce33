"""Reads ARPA files, as KenLM, SRILM, IRSTLM, Kaldi and the Sphinx tools write them."""

import re

import numpy as np

from antiphon_kernels.errors import LmError
from antiphon_kernels.files import decode_lines
from antiphon_kernels.lm.formats.arpa_line_parser import ParseStop, index_words, parse_entries
from antiphon_kernels.lm.formats.input_file import InputFile
from antiphon_kernels.lm.ngrams import MARKERS, MAX_ORDER, NGrams, NGramTable, link_ngrams

_COUNT = re.compile(rb"ngram\s+(\d{1,9})\s*=\s*(\d{1,18})")
_FILLED_LINE = re.compile(rb"\S.*\n")
_LONGEST_LINE = 1 << 20
_LONGEST_PREAMBLE = 10_000  # lines
_MARKER_IDS = {marker.encode(): index for index, marker in enumerate(MARKERS)}
_CAUSES = {
    ParseStop.BAD_PROBABILITY: "expected a log probability, found {field!r}",
    ParseStop.POSITIVE_PROBABILITY: "the log probability {field} is above zero",
    ParseStop.TOO_FEW_WORDS: "too few words for a {order}-gram",
    ParseStop.UNKNOWN_WORD: "{field!r} is not among the 1-grams, or this {order}-gram lacks a word",
    ParseStop.BAD_BACKOFF: "expected a back-off weight after the {order}-gram, found {field!r}",
    ParseStop.TOO_MANY_FIELDS: "too many fields for a {order}-gram, from {field!r} on",
}


def read_arpa(source: InputFile) -> NGrams:
    return _ArpaReader(source).read()


class _ArpaReader:
    """Follows the file's headings, and hands the lines between them to compiled code."""

    def __init__(self, source: InputFile) -> None:
        self._source = source
        self._blocks = source.text_blocks()
        self._text = b""  # whole lines
        self._rest = b""  # the unfinished line after them
        self._at = 0
        self._lines_before = 0
        self._lines_here = 0
        self._words = list(MARKERS)
        self._ids = dict(_MARKER_IDS)
        self._index = index_words(self._ids)

    def read(self) -> NGrams:
        counts, heading = self._header()
        tables = []
        for order, count in enumerate(counts, 1):
            present = heading == b"\\%d-grams:" % order
            if count and not present:
                raise self._unexpected(heading, f"\\{order}-grams:")
            tables.append(self._section(order) if present else _empty_table(0, order))
            if present:
                heading = self._next_line()
            if (found := len(tables[-1].rows)) != count:
                cut = "" if heading else "the file is cut off: "
                raise self._error(
                    f"{cut}the header promises {count:,} {order}-grams, but there are {found:,}"
                )
        if heading != b"\\end\\":
            raise self._unexpected(heading, "\\end\\")
        for _ in self._blocks:  # a compressed file's checksum comes last
            pass
        return link_ngrams(self._words, tables)

    def _header(self) -> tuple[list[int], bytes]:
        """The number of n-grams of each order, and the line after them."""
        if not any(self._next_line() == b"\\data\\" for _ in range(_LONGEST_PREAMBLE)):
            raise self._source.error("the \\data\\ line that opens an ARPA file is missing")
        counts: list[int] = []
        while match := _COUNT.fullmatch(line := self._next_line()):
            if int(match[1]) != len(counts) + 1:
                break
            if len(counts) == MAX_ORDER:
                raise self._error(f"the order is above the limit of {MAX_ORDER}")
            counts.append(int(match[2]))
        if not counts or not line.startswith(b"\\"):
            raise self._unexpected(line, f"ngram {len(counts) + 1}=COUNT")
        if counts[0] == 0:
            raise self._error("the model has no words")
        return counts, line

    def _section(self, order: int) -> NGramTable:
        pieces = [_empty_table(0, order)]
        stop = ParseStop.END_OF_TEXT
        while stop == ParseStop.END_OF_TEXT and self._fill():
            table = _empty_table(self._lines_here, max(order, 2))
            text = np.frombuffer(self._text, np.uint8)
            code, self._at, filled = parse_entries(text, self._at, order, self._index, table)
            stop = ParseStop(code)
            if stop in _CAUSES:
                field = decode_lines(b"".join(self._text[self._at : self._at + 60].split()[:1]))
                self._at += 1
                raise self._error(_CAUSES[stop].format(field=field, order=order))
            rows = table.rows[:filled]
            if order == 1:
                ids = [self._word_id(self._text[start:end]) for start, end in rows.tolist()]
                rows = np.array(ids, np.int32).reshape(-1, 1)
            log_probs, backoffs = table.log_probs[:filled], table.backoffs[:filled]
            pieces.append(
                NGramTable(rows.copy(), log_probs.copy(), backoffs.copy())
            )  # frees the rest
        if order == 1:
            self._index = index_words(self._ids)
        return NGramTable.join(pieces)

    def _word_id(self, spelling: bytes) -> int:
        new = _MARKER_IDS.get(spelling.lower(), len(self._words))  # <UNK> is <unk>
        word = self._ids.setdefault(spelling, new)
        if word == len(self._words):
            self._words.append(decode_lines(spelling))
        return word

    def _fill(self) -> bool:
        """Make sure that there is an unread line. False at the end of the file."""
        while self._at == len(self._text):
            block = next(self._blocks, None)
            if block is None and not self._rest:
                return False
            text = self._rest + (b"\n" if block is None else block)
            end = text.rfind(b"\n") + 1
            self._text, self._rest, self._at = text[:end], text[end:], 0
            self._lines_before += self._lines_here
            self._lines_here = int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))
            if len(self._rest) > _LONGEST_LINE:
                line = self._lines_before + self._lines_here + 1
                raise self._source.error("the line is too long for an ARPA file", line)
        return True

    def _next_line(self) -> bytes:
        """The next line that is not blank, trimmed and in lower case. Empty at the end."""
        while self._fill():
            if line := _FILLED_LINE.search(self._text, self._at):
                self._at = line.end()
                return line[0].strip().lower()
            self._at = len(self._text)
        return b""

    def _error(self, cause: str) -> LmError:
        """An error in the line that holds the last byte read."""
        line = self._lines_before + self._text.count(b"\n", 0, max(0, self._at - 1)) + 1
        return self._source.error(cause, line)

    def _unexpected(self, line: bytes, expected: str) -> LmError:
        if not line:
            return self._error(f"the file is cut off before {expected}")
        return self._error(f'expected {expected}, found "{decode_lines(line[:60])}"')


def _empty_table(rows: int, width: int) -> NGramTable:
    return NGramTable(
        np.empty((rows, width), np.int32), np.empty(rows, np.float32), np.empty(rows, np.float32)
    )
