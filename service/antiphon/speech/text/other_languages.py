"""Writes the numbers of the languages that text2num knows in digits, from ten up."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from antiphon.speech.text.tokens import Token, merged, phrase_at

# Their word for a hundred is no number here.
_PERCENT = {
    "da": ("procent",),
    "de": ("prozent",),
    "es": ("por", "ciento"),
    "fr": ("pour", "cent"),
    "it": ("per", "cento"),
    "nl": ("procent",),
    "pt": ("por", "cento"),
}
LANGUAGES = frozenset(_PERCENT)
_SPACE_BEFORE_PERCENT = ("da", "de", "es", "fr")
_LARGE = re.compile(r"[mb]il[lhj]?(i?on(s|e[nrs]?|i)?|ón|ão|ões|oen(en)?|i?ard(s|e[nr]?|[oi])?)")
_LONGEST_NUMBER = 32  # in words


class _NumberWord(NamedTuple):
    """A token, as text2num asks for it."""

    word: str

    def text(self) -> str:
        return self.word

    def nt_separated(self, previous: object) -> bool:
        return False

    def not_a_number_part(self) -> bool:
        return False


def with_digits(tokens: Sequence[Token], language: str) -> list[Token]:
    written: list[Token] = []
    percent, at = _PERCENT[language], 0
    while at < len(tokens):
        phrase, done = phrase_at(tokens, at, len(tokens)), 0
        for start, end, text, value, is_ordinal in _numbers(phrase, language):
            is_round = text.isdigit() and value in (100, 1000) and end - start == 1  # mille mercis
            is_small = value < 10 and (is_ordinal or text.isdigit()) and not _is_large(phrase, end)
            if tuple(phrase[end : end + len(percent)]) == percent:
                end += len(percent)
                text += " %" if language in _SPACE_BEFORE_PERCENT else "%"
            elif is_round or is_small:
                continue
            written += tokens[at + done : at + start]
            number = merged(tokens[at + start : at + end], text)
            written.append(number if text[-1] != "." else merged([number], _one_stop(number)))
            done = end
        written += tokens[at + done : at + len(phrase)]
        at += len(phrase)
    return written


def unfinished_words(tokens: Sequence[Token], language: str) -> int:
    """How many of the last tokens may be the beginning of a longer number."""
    keys = [token.key for token in tokens[-_LONGEST_NUMBER:]]
    last = _numbers(keys, language)[-1:]
    return len(keys) - last[0][0] if last and last[0][1] >= len(keys) - 1 else 0


def _numbers(phrase: list[str], language: str) -> list[tuple[int, int, str, float, bool]]:
    from text_to_num import find_numbers

    percent, words = _PERCENT[language], list(phrase)
    for at, word in enumerate(phrase):
        ends_percent = tuple(phrase[max(0, at + 1 - len(percent)) : at + 1]) == percent
        # "2 Millionen" is how it is written, unless more of the number follows.
        if (
            not word
            or ends_percent
            or (_is_large(phrase, at) and not _goes_on(phrase, at, language))
        ):
            words[at] = "_"
    given: Any = [_NumberWord(word) for word in words]
    found = find_numbers(given, language, 0)
    return [(each.start, each.end, each.text, each.value, each.is_ordinal) for each in found]


def _is_large(phrase: list[str], at: int) -> bool:
    """Whether this word is a million or more."""
    return at < len(phrase) and bool(_LARGE.fullmatch(phrase[at]))


def _goes_on(phrase: list[str], at: int, language: str) -> bool:
    from text_to_num import find_numbers

    given: Any = [_NumberWord(word or "_") for word in phrase[max(0, at - 1) : at + 3]]
    return at > 0 and any(
        each.start <= 1 and each.end > 2 for each in find_numbers(given, language, 0)
    )


def _one_stop(number: Token) -> str:
    """A German ordinal's stop also ends its sentence."""
    return number.core.removesuffix(".") if number.trail.startswith(".") else number.core
