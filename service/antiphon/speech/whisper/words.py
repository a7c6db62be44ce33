"""Whisper's tokens as timed words. A character that spans several tokens is never split."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import accumulate

from antiphon.speech.types import Word
from antiphon.speech.whisper.search import TokenPath
from antiphon_kernels import Keywords, Vocabulary
from antiphon_kernels.fusion.respelling import WordSpan, respell
from antiphon_kernels.text.scripts import UNSPACED_LETTER

_LETTER = UNSPACED_LETTER.pattern
# A letter of a script without spaces, with the punctuation around it; or else any other word.
_UNIT = re.compile(rf"[「『（“《]*{_LETTER}(?:(?!{_LETTER})[^\w\s「『（“《])*|(?:(?!{_LETTER})\S)+")
_BROKEN = re.compile("[\udc80-\udcff\ufffd]")


def timed_words(
    path: TokenPath,
    starts: Sequence[float],  # in seconds: of each token, and then of the end
    vocab: Vocabulary,
    keywords: Keywords | None,
    language: str,
) -> list[Word]:
    pieces = [vocab.spellings[token] for token in path.tokens]
    units, joined = _units(pieces)
    words = []
    for text, first, last, is_keyword in _regrouped(respell(units, keywords), joined):
        # Punctuation is not said, so it has no part in a word's time or confidence.
        said = [at for at in range(first, last + 1) if _is_said(pieces[at])] or [first]
        times = starts[said[0]], starts[said[-1] + 1]
        confidence = math.exp(min(0.0, *(path.log_probs[at] for at in said)))
        tokens, is_joined = tuple(path.tokens[first : last + 1]), joined[first]
        words.append(Word(text, *times, confidence, tokens, is_keyword, is_joined, language))
    return words


def _is_said(piece: str) -> bool:
    return any(each.isalnum() or each in "%&" or not each.isprintable() for each in piece)


def _units(pieces: Sequence[str]) -> tuple[list[WordSpan], dict[int, bool]]:
    """Also, by its first token, whether no space comes before a unit."""
    raw = [piece.encode(errors="surrogateescape") for piece in pieces]
    token_at = [index for index, piece in enumerate(raw) for _ in piece]
    text = b"".join(raw).decode(errors="surrogateescape")
    offsets = [0, *accumulate(len(each.encode(errors="surrogateescape")) for each in text)]
    units, joined = [], dict[int, bool]()
    for unit in _UNIT.finditer(text):
        if whole := _BROKEN.sub("", unit[0]):
            first, last = token_at[offsets[unit.start()]], token_at[offsets[unit.end()] - 1]
            units.append(WordSpan(whole, first, last))
            follows_a_space = text[unit.start() - 1] == " " and unit.start() > 0
            is_unspaced = bool(units[1:] or UNSPACED_LETTER.search(whole[:2]))
            joined.setdefault(first, is_unspaced and not follows_a_space)
    return units, joined


def _regrouped(units: Sequence[WordSpan], joined: dict[int, bool]) -> Iterator[WordSpan]:
    """Letters that share a token are one word, and a combining mark stays with its letter."""
    word = None
    for unit in units:
        is_mark = joined[unit.first] and unicodedata.category(unit.text[0]).startswith("M")
        if word and (unit.first <= word.last or is_mark):
            is_keyword = word.is_keyword or unit.is_keyword
            word = WordSpan(word.text + unit.text, word.first, unit.last, is_keyword)
            continue
        if word:
            yield word
        word = unit
    if word:
        yield word
