"""Tokens and words as sequences of symbols, so that any segmentation of a word is that word."""

import re
import string
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.text import english
from antiphon_kernels.text.scripts import space_out
from antiphon_kernels.vocabulary import Vocabulary, as_bytes

BOUNDARY = 0  # the symbol between words
PADDING = -1
HASH_FACTOR = 0x5851F42D4C957F2D  # for rolling hashes of symbols or tokens

_CASELESS = re.compile("[\u0900-\u109f\u1780-\u17ff\u3000-\ud7ff\uf900-\U0002ffff]+")
# The first bytes of a Chinese, Japanese or Thai letter, or of their punctuation; see `as_bytes`.
_UNSPACED_OPENING = re.compile("[\udce3-\udce9\udcef]|\udce0[\udcb8\udcb9]")


def is_punctuation(character: str) -> bool:
    """Whether this is punctuation, which a model may write but which is no part of a word."""
    return character not in "'-" and unicodedata.category(character).startswith("P")


def _is_multilingual(letters: frozenset[str]) -> bool:
    """Whether these are A to Z and several other scripts. So many languages include English."""
    scripts = {unicodedata.name(each, "?").split()[0] for each in letters if each.isalpha()}
    return len(scripts) > 2 and letters >= set(string.ascii_lowercase)


class Spelling:
    """Numbers the letters of a vocabulary from 1. Case is folded away unless `keep_case`."""

    def __init__(self, vocab: Vocabulary, keep_case: bool = False) -> None:
        self.keep_case = keep_case
        characters = set("".join(vocab.spellings))
        self._punctuation = {ord(each): None for each in characters if is_punctuation(each)}
        self.is_byte_level = vocab.is_byte_level
        self.pieces = tuple(self.unsplit(self.normalize(each)) for each in vocab.spellings)
        self.special = np.array([not each for each in vocab.spellings])  # the blank, <unk> and such
        self.opens_word = np.array([each.startswith((" ", "-")) for each in self.pieces])
        self.letters = frozenset("".join(self.pieces)) - {" "}
        self.has_bytes = as_bytes("é")[0] in self.letters
        self.lacks_final_sigma = "σ" in characters and "ς" not in characters and not self.has_bytes
        self.joins_affixes = vocab.letter_case == "mixed"  # it writes text, and not only words
        self.knows_english = english.is_its_alphabet(self.letters) or _is_multilingual(self.letters)
        self._code_points = np.array([ord(letter) for letter in [" ", *sorted(self.letters)]])
        # [vocab, longest piece]: each token's symbols, then PADDING
        self.symbols = np.full((len(vocab), max(1, *map(len, self.pieces))), PADDING, np.int32)
        symbols, offsets = self.encode(self.pieces)
        self.symbols[np.arange(self.symbols.shape[1]) < np.diff(offsets)[:, None]] = symbols
        self._piece_set = frozenset(self.pieces)
        self.marks_words = bool((symbols == BOUNDARY).any())
        self._spells_letters = self.is_byte_level or self._piece_set >= self.letters | {" "}

    @property
    def symbol_count(self) -> int:
        return len(self._code_points)

    def fold(self, text: str) -> str:
        return text if self.keep_case else text.casefold()

    def normalize(self, text: str) -> str:
        """Decoded text as the LM and the keywords see it: folded, and without punctuation."""
        return self.fold(text).translate(self._punctuation)

    def unsplit(self, text: str) -> str:
        """The form in which it does not matter where byte-level tokens split an Asian letter.

        That is in bytes. Where the script has no spaces, each letter is also a word, so that a
        keyword has boundaries around it.
        """
        if not self.is_byte_level or text.isascii():
            return text
        spaced = _UNSPACED_OPENING.sub(r" \g<0>", space_out(text)).replace("  ", " ")
        return _CASELESS.sub(lambda letters: as_bytes(letters[0]), spaced)

    def encode(self, texts: Sequence[str]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """The symbols of texts made of `letters` and spaces, end to end, and their offsets."""
        symbol_of = np.zeros(self._code_points.max() + 1, np.int32)
        symbol_of[self._code_points] = np.arange(self.symbol_count)
        code_points = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
        return symbol_of[code_points], np.cumsum([0, *map(len, texts)], dtype=np.int64)

    def has_token_for(self, letter: str) -> bool:
        return letter in self._piece_set

    def can_spell(self, phrase: str) -> bool:
        """Whether some sequence of tokens writes these folded words, between boundaries."""
        if self._spells_letters:
            return self.letters.issuperset(phrase.replace(" ", ""))
        if not self.marks_words:
            return False
        text, longest = f" {phrase} ", self.symbols.shape[1]
        reached = {0, 1}  # the boundaries at either end may come from the neighbouring words
        for start in range(len(text)):
            if start in reached:
                ends = range(start + 1, min(start + longest, len(text)) + 1)
                reached.update(end for end in ends if text[start:end] in self._piece_set)
        return max(reached) >= len(text) - 1
