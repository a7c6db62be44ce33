"""Reads text files into one array of word or token ids."""

import array
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.errors import LmError, TextError
from antiphon_kernels.files import decode_lines
from antiphon_kernels.lm.estimation.word_pieces import WordPieceSplitter
from antiphon_kernels.lm.formats.detection import detect_format
from antiphon_kernels.lm.formats.input_file import InputFile
from antiphon_kernels.lm.ngrams import BEGIN, END, MARKERS
from antiphon_kernels.lm.units import token_names
from antiphon_kernels.text.documents import plain_text
from antiphon_kernels.text.normalizer import SENTENCE_END, Normalizer
from antiphon_kernels.vocabulary import Vocabulary

# Is told what is being done, and how much of that is done, from 0 to 1.
Progress = Callable[[str, float], None]

_LONGEST_PIECE = 200  # longer ones are encoded data, unless their script has no spaces
_LONGEST_LINE = 1 << 20
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))  # of UTF-8
_SPACED = re.compile(r"[\x00-\u024f]*")


class Corpus(NamedTuple):
    ids: NDArray[np.int32]  # sentences, each between <s> and </s>
    words: list[str]  # what the ids stand for, beginning with MARKERS
    left_out: list[str]  # words that could not be spelled


def read_corpus(
    sources: Sequence[InputFile],
    normalizer: Normalizer | None,
    tokens_of: Vocabulary | None,
    progress: Progress,
) -> Corpus:
    """With no normaliser, each line is a sentence, and its words are taken as they are."""
    for source in sources:
        if detect_format(source) != "text":
            raise source.error("this is a language model, where plain text was expected")
    encoder = _PieceEncoder(normalizer, tokens_of)
    ids = array.array("i", [BEGIN])
    for blocks in _documents(sources, progress):
        for pieces in normalizer.pieces(blocks) if normalizer else map(_verbatim, blocks):
            ids.frombytes(encoder.encode(pieces, ids[-1] == BEGIN))
            if len(ids) >= 2**31 - 1:
                raise LmError("the text has more than 2 billion words or tokens; use less of it")
    ids.pop()  # the sentence after the last
    left_out = [*(normalizer.unspellable if normalizer else ()), *encoder.left_out]
    if not ids:
        names = ", ".join(source.name for source in sources)
        cause = f" that the speech model can spell (not {', '.join(left_out[:3])})"
        raise LmError(f"{names}: there are no words{cause if left_out else ''}")
    return Corpus(np.frombuffer(ids, np.int32), list(encoder.ids), left_out)


def opening(source: InputFile) -> str:
    """How its words begin."""
    detect_format(source)  # which refuses a pipe, and what is not text
    return next(_text(source))[: 1 << 16]


def _text(source: InputFile, on_read: Callable[[int], None] | None = None) -> Iterator[str]:
    try:
        yield from plain_text(_whole_lines(source.text_blocks(on_read)))
    except TextError as error:
        raise source.error(str(error)) from None


def _documents(sources: Sequence[InputFile], progress: Progress) -> Iterator[Iterator[str]]:
    sizes = [source.path.stat().st_size for source in sources]
    done = 0

    def on_read(position: int) -> None:
        progress("Reading", min(1.0, (done + position) / max(1, sum(sizes))))

    for source, size in zip(sources, sizes, strict=True):
        yield _text(source, on_read)
        done += size


def _whole_lines(blocks: Iterable[bytes]) -> Iterator[str]:
    """Decode blocks, cut between lines, or else between words, or else between characters."""
    rest = b""
    for block in blocks:
        text = rest + block
        end = text.rfind(b"\n") + 1
        if len(text) - end > _LONGEST_LINE:
            end = (
                text.rfind(b" ", end) + 1 or len(text.rstrip(_CONTINUATION_BYTES)[:-1]) or len(text)
            )
        rest = text[end:]
        if end:
            yield decode_lines(text[:end])
    yield decode_lines(rest) + "\n"


def _verbatim(block: str) -> list[str]:
    spaced = block.replace("\r", " ").replace("\t", " ").replace("\n", f" {SENTENCE_END} ")
    return spaced.split(" ")


class _PieceEncoder(dict[str, bytes]):
    """Maps each piece of text to its packed ids. Only a new piece costs any Python."""

    def __init__(self, normalizer: Normalizer | None, tokens_of: Vocabulary | None) -> None:
        self.ids = {marker: index for index, marker in enumerate(MARKERS)}
        self.left_out: list[str] = []
        self._normalizer = normalizer
        self._splitter = WordPieceSplitter(tokens_of) if tokens_of else None
        self._token_names = token_names(tokens_of) if tokens_of else []

    def encode(self, pieces: list[str], at_sentence_start: bool) -> bytes:
        """The ids of these pieces, with <s> after each </s>, and no empty sentence."""
        ids = np.frombuffer(b"".join(map(self.__getitem__, pieces)), np.int32)
        starts_sentence = np.concatenate([[at_sentence_start], ids == END])[:-1]
        needless = ids == END
        if self._splitter and self._splitter.separator is not None:
            needless |= ids == self.ids.get(self._token_names[self._splitter.separator], END)
        ids = ids[~(starts_sentence & needless)]
        return np.insert(ids, np.flatnonzero(ids == END) + 1, BEGIN).tobytes()

    def __missing__(self, piece: str) -> bytes:
        if len(piece) > _LONGEST_PIECE and _SPACED.fullmatch(piece):
            return b""
        if self._normalizer:
            words = self._normalizer.words(piece)
        else:
            is_marker = piece != SENTENCE_END and piece.lower() in MARKERS
            words = [piece] if piece and not is_marker else []
        names = [name for word in words for name in self._names(word)]
        ids = [self.ids.setdefault(name, len(self.ids)) for name in names]
        self[piece] = packed = array.array("i", ids).tobytes()
        return packed

    def _names(self, word: str) -> list[str]:
        if self._splitter is None or word == SENTENCE_END:
            names = [word] if len(word) <= _LONGEST_PIECE else []
        else:
            parts = (word[at : at + _LONGEST_PIECE] for at in range(0, len(word), _LONGEST_PIECE))
            tokens = [token for part in parts for token in self._splitter.split(part) or ()]
            names = [self._token_names[token] for token in tokens]
        if not names:
            self.left_out.append(word[:_LONGEST_PIECE])
        return names
