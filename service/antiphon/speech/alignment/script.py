"""A text as the words that it was written in, and the letters by which they are compared."""

import re
from dataclasses import dataclass
from functools import lru_cache

from antiphon.errors import InvalidRequest
from antiphon_kernels.text import english
from antiphon_kernels.text.letters import plain_letters
from antiphon_kernels.text.normalizer import ENGLISH_ALPHABET, SENTENCE_END, Normalizer
from antiphon_kernels.text.scripts import UNSPACED_LETTER

LONGEST_WORD = 1000

# Each letter of a script with no spaces is a word, with the marks and punctuation after it.
_UNSPACED = UNSPACED_LETTER.pattern
_WORD = re.compile(rf"\W*(?:{_UNSPACED}[^\w「『（《“]*|(?:(?!{_UNSPACED}).)+)|.+")
_SPACED_WORD = re.compile(r"(\s*)(\S+)")


@dataclass(frozen=True)
class ScriptWord:
    text: str
    letters: str  # empty for a dash that stands alone
    joined: bool
    opens_line: bool  # of its own, and not one that a long sentence was wrapped onto
    ends_sentence: bool


class Speller:
    """Gives written and recognised words one form: "$5" and "Five dollars," have the same."""

    def __init__(self, is_english: bool) -> None:
        self._normalizers = [Normalizer(None, "lower")]
        if is_english:
            self._normalizers.insert(0, Normalizer(ENGLISH_ALPHABET, "lower"))
        self.spell = lru_cache(20_000)(self._spell)

    def _spell(self, word: str) -> tuple[str, bool]:
        """Its letters, and whether it ends a sentence."""
        for normalizer in self._normalizers:
            pieces = next(normalizer.pieces([word]))
            said = [each for piece in pieces for each in normalizer.words(piece)]
            spelled = "".join(each for each in said if each != SENTENCE_END)
            if letters := "".join(filter(str.isalnum, plain_letters(spelled).casefold())):
                break
        return letters, SENTENCE_END in said


class Script:
    def __init__(self, text: str, language: str | None = None) -> None:
        """`language` is an ISO 639-1 code. Raises `InvalidRequest`."""
        self.text = text
        self.prose = " ".join(text.split())  # as a prompt: short lines would be taken for a list
        self.is_english = language == "en" if language else english.is_its_text(text[:20_000])
        self.speller = Speller(self.is_english)
        self.words: list[ScriptWord] = []
        for space, spaced in _SPACED_WORD.findall(text.rstrip()):
            breaks = space.count("\n")
            opens_line = breaks > 1 or (breaks == 1 and not spaced[0].islower())
            for number, word in enumerate(split_unspaced(spaced)):
                letters, ends = self.speller.spell(word)
                self.words.append(
                    ScriptWord(word, letters, number > 0, opens_line and not number, ends)
                )
        if not any(word.letters for word in self.words):
            raise InvalidRequest("the text has no words to align", param="text")


def split_unspaced(word: str) -> list[str]:
    """The parts join to the word."""
    parts = _WORD.findall(word) if UNSPACED_LETTER.search(word) else [word]
    if (longest := max(map(len, parts), default=0)) > LONGEST_WORD:
        message = f"the text has {longest:,} characters with no space, which cannot be a word"
        raise InvalidRequest(message, param="text")
    return parts
