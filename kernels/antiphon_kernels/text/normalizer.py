"""Turns written text into the words that a speech model would write on hearing it."""

import html
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from string import ascii_letters
from typing import Self

from antiphon_kernels.text import english
from antiphon_kernels.text.letters import APOSTROPHES, plain_letters
from antiphon_kernels.text.quantities import say_quantities
from antiphon_kernels.vocabulary import LetterCase, in_case

SENTENCE_END = "</s>"
ENGLISH_ALPHABET = frozenset(ascii_letters + "'")

# A full stop after one of these ends no sentence.
_ABBREVIATED = re.compile(
    rf"(?:{'|'.join(english.TITLES)}|st|mt|jr|sr|vs|approx|fig|vol"
    r"|(?:[^\W\d]\.)+[^\W\d]|(?-i:[A-HJ-Z]))\.",
    re.IGNORECASE,
)
_STOPS = ".!?…。！？؟।"
_OPENERS, _CLOSERS = "\"'“‘„«([{*_`", "\"'”’»)]}*_`"
_TAGS = re.compile(r"</?[A-Za-z][^<>\n]{0,200}>|\[[A-Za-z_-]{3,20}\](?!\()")  # HTML, [noise]
_CONTROL = re.compile(r"\x1b\[[0-9;]*m|\0")  # a terminal's colours, and padding
_ENTITY = re.compile(r"&#?\w{2,8};")
_ADDRESS = re.compile(r"\(?(?:https?://|www\.)\S*")
_UNSPACED_STOP = re.compile("(?<=[。！？])")
_SENTENCE_STOP = re.compile(r"\b(?!(?:mrs?|ms|dr|st)\.)\w\w+[.!?][\"'”’)]?\s", re.IGNORECASE)
_QUOTE = re.compile(r"(?<!\w)'|'(?!\w)")
_ELIDED = re.compile(r"'[^\W\d_]+|[^\W\d_]+'")
# A long line that ends no sentence, before one that is not blank, a heading or a list item.
_WRAPPED = re.compile(r"^(?![#|])(.{45,120})\n(?![ \t]*(?:[-*•#|>]|\d+[.)] |$))", re.MULTILINE)
_LOOKALIKES = {
    **dict.fromkeys(APOSTROPHES, "'"),
    **dict.fromkeys("\u00ad\u200b\ufeff™®", ""),
}
_STREET = re.compile(
    r"(?<=[a-z] )(St|Dr)\b(?=\.?(?:[,;]|$| [a-z]))", re.MULTILINE
)  # no name follows


class Normalizer:
    """Spells text in an alphabet and a letter case. With no alphabet, any letter or digit will do.

    Numbers and symbols are read out in English if the alphabet has English letters and no digits,
    or with `say_numbers`. `punctuation` keeps the marks that the alphabet has. A word that cannot
    be spelled is left out, and noted in `unspellable`.
    """

    def __init__(
        self,
        alphabet: Set[str] | None,
        case: LetterCase,
        *,
        punctuation: bool = False,
        say_numbers: bool = False,
    ) -> None:
        self._case = case
        self._alphabet = alphabet and set(self._fold("".join(alphabet)))
        self._marks = {mark for mark in alphabet or () if punctuation and not _in_words(mark)}
        self._english = english.is_its_alphabet(alphabet or ())
        has_digits = alphabet is None or set("0123456789") <= set(alphabet)
        self._says_numbers = say_numbers or (self._english and not has_digits)
        self._says_abbreviations = self._english and case != "mixed" and not self._marks
        self._joiners = "'" + ("-" if alphabet and "-" in alphabet else "")
        self.unspellable: Counter[str] = Counter()

    @classmethod
    def for_words(cls, words: Sequence[str], case: LetterCase) -> Self:
        """Spell text as a word model does: in English letters if nearly all its words are."""
        plain = sum(word.isascii() and not any(map(str.isdigit, word)) for word in words)
        return cls(ENGLISH_ALPHABET if plain >= 0.999 * len(words) else None, case)

    @classmethod
    def for_model(
        cls, alphabet: Set[str], case: LetterCase, sample: str, *, punctuation: bool
    ) -> Self:
        """Spell the text that begins with `sample` as a speech model with this alphabet would.

        Text in capitals alone says nothing of case, and most words are in lower case. A model of
        many languages has digits, but writes most English numbers as words.
        """
        if case == "mixed" and sample.isupper():
            case = "lower"
        has_more_letters = set(alphabet) >= set(ascii_letters) and not english.is_its_alphabet(
            alphabet
        )
        say_numbers = has_more_letters and english.is_its_text(sample)
        return cls(alphabet, case, punctuation=punctuation, say_numbers=say_numbers)

    def sentences(self, text: str) -> list[list[str]]:
        """Normalise a short text."""
        sentences: list[list[str]] = [[]]
        for pieces in self.pieces([text]):
            for word in (word for piece in pieces for word in self.words(piece)):
                if word == SENTENCE_END:
                    sentences.append([])
                else:
                    sentences[-1].append(word)
        return [sentence for sentence in sentences if sentence]

    def pieces(self, blocks: Iterable[str]) -> Iterator[list[str]]:
        """Split a document at white space, with `SENTENCE_END` for the line breaks that count.

        In punctuated prose a sentence may run over several lines. Other text has one on each.
        """
        is_prose = None
        for block in blocks:
            text = _CONTROL.sub("", block.replace("\r\n", "\n"))
            if is_prose is None:
                is_prose = len(_SENTENCE_STOP.findall(text + "\n")) * 500 > len(text)
            if "<" in text or "[" in text:
                text = _TAGS.sub(" ", text)
            text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
            if is_prose:
                text = _QUOTE.sub('"', _WRAPPED.sub(r"\1 ", text))
            if not text.isascii():
                text = _UNSPACED_STOP.sub(" ", text)
            if self._says_numbers:
                text = say_quantities(text)
            if self._says_abbreviations:
                text = _STREET.sub(_street, text)
            yield text.replace("\n", f" {SENTENCE_END} ").split()

    def words(self, piece: str) -> list[str]:
        """The words of one piece, and `SENTENCE_END` if a sentence ends with it."""
        if piece == SENTENCE_END:
            return [piece]
        bare = piece.lstrip(_OPENERS).rstrip(_CLOSERS)
        ends = bare.endswith(tuple(_STOPS)) and not _ABBREVIATED.fullmatch(bare)
        unquoted = piece.strip("‘’`")
        text = unicodedata.normalize("NFKC", "".join(_LOOKALIKES.get(c, c) for c in unquoted))
        text = _ADDRESS.sub("", text)
        if self._says_abbreviations:
            text = next(iter(english.abbreviation_readings(bare.rstrip(",;:"))), text)
        if self._says_numbers and not text.isalpha():
            text = english.say(text)
        spelled = [self._spell(word) for word in self._split(text)]
        return [word for word in spelled if word] + [SENTENCE_END] * ends

    def _fold(self, text: str) -> str:
        return in_case(text, self._case)

    def _split(self, text: str) -> list[str]:
        if text.isalpha() or _ELIDED.fullmatch(text):  # 'em; quotes in prose are gone by now
            return [text]
        kept = "".join(
            c if _in_words(c) or c in self._joiners or c in self._marks else " " for c in text
        )
        words = [word.strip(self._joiners) for word in kept.replace("--", " ").split()]
        return [word for word in words if any(map(_in_words, word))]

    def _spell(self, word: str) -> str | None:
        folded = self._fold(word)
        if self._alphabet is None or all(c in self._alphabet for c in folded):
            return folded
        spelled = "".join(c if c in self._alphabet else self._stand_in(c) for c in folded)
        if all(c in self._alphabet for c in spelled):
            return spelled
        self.unspellable[word] += 1
        return None

    def _stand_in(self, character: str) -> str:
        """The nearest thing to a character that the alphabet lacks."""
        if character == "'":
            return ""
        plain = self._fold(plain_letters(character))
        return plain if self._alphabet and set(plain) <= self._alphabet else plain.swapcase()


def _street(match: re.Match[str]) -> str:
    """In "Main St." but not in "see the Dr."."""
    before = match.string[max(0, match.start() - 40) : match.start()].split()[-1]
    return match[0] if before.islower() else english.abbreviation_readings(match[0])[-1]


def _in_words(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN"
