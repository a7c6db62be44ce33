"""Reads English number words. Each reader gives what it finds at a place in a phrase, or None."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from antiphon_kernels.text.english import say

SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}


def _spelled(written: str) -> str:
    return "-".join(say(written).split())


_CARDINALS = {_spelled(str(number)): number for number in range(100)}
_ORDINALS = {_spelled(f"{number}th"): _spelled(str(number)) for number in range(1, 100)}
_ORDINALS |= {f"{name}th": name for name in ("hundred", *SCALES)}
_DECADES = {_spelled(f"{number}s"): number for number in range(20, 100, 10)} | {"hundreds": 0}
_DIGITS = {name: str(number) for name, number in _CARDINALS.items() if number < 10} | {"oh": "0"}
_REPEATS = {"double": 2, "triple": 3}
_IN_DIGITS = re.compile(r"[0-9]+(,[0-9]{3})*(\.[0-9]+)?")

NUMBER_WORDS = frozenset([*_CARDINALS, *_ORDINALS, *SCALES, *_DIGITS, *_REPEATS, "hundred"])


class Phrase:
    """Words in lower case, with no punctuation between them. Past its end they are empty."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = words

    def __getitem__(self, at: int) -> str:
        return self.words[at] if at < len(self.words) else ""


class Number(NamedTuple):
    value: int
    end: int  # the place after its last word


class Digits(NamedTuple):
    text: str
    end: int


def is_in_digits(word: str) -> bool:
    return bool(_IN_DIGITS.fullmatch(word))


def below_hundred(phrase: Phrase, at: int) -> Number | None:
    if (value := _CARDINALS.get(phrase[at])) is None:
        return None
    if value >= 20 and value % 10 == 0 and 0 < (ones := _CARDINALS.get(phrase[at + 1], 0)) < 10:
        return Number(value + ones, at + 2)
    return Number(value, at + 1)


def two_digits(phrase: Phrase, at: int) -> Number | None:
    """The second half of a year or a time: "oh five", "forty two"."""
    if phrase[at] in ("oh", "o") and phrase[at + 1] in _DIGITS:
        return Number(int(_DIGITS[phrase[at + 1]]), at + 2)
    number = below_hundred(phrase, at)
    return number if number and number.value >= 10 else None


def _hundreds(phrase: Phrase, at: int) -> Number | None:
    is_one = phrase[at] == "a" and phrase[at + 1] in ("hundred", *SCALES)
    head = Number(1, at + 1) if is_one else below_hundred(phrase, at)
    if head is None or phrase[head.end] != "hundred":
        return head
    rest = below_hundred(phrase, head.end + 1 + (phrase[head.end + 1] == "and"))
    if rest and rest.value and phrase[rest.end] != "hundred":
        return Number(100 * head.value + rest.value, rest.end)
    return Number(100 * head.value, head.end + 1)


def cardinal(phrase: Phrase, at: int) -> Number | None:
    found, last_scale = None, 10**15
    while part := _hundreds(phrase, at):
        scale = SCALES.get(phrase[part.end], 1)
        is_next_number = found and last_scale > 1000 and part.value * scale < 100  # "two years ago"
        if part.value * scale >= last_scale or is_next_number or (found and not part.value):
            break
        found = Number((found.value if found else 0) + part.value * scale, part.end + (scale > 1))
        if scale == 1:
            break
        at, last_scale = found.end + (phrase[found.end] == "and"), scale
    return found


def ordinal(phrase: Phrase) -> Number | None:
    for at, word in enumerate(phrase.words):
        if word in _ORDINALS:
            number = cardinal(Phrase([*phrase.words[:at], _ORDINALS[word]]), 0)
            return number if number and number.end == at + 1 else None
    return None


def decimals(phrase: Phrase, at: int) -> Digits | None:
    """From "point" on."""
    if phrase[at] != "point":
        return None
    pair = two_digits(phrase, at + 1)
    return digits(phrase, at + 1) or (pair and Digits(str(pair.value), pair.end))


def digits(phrase: Phrase, at: int) -> Digits | None:
    """Said one by one."""
    text = ""
    while digit := _DIGITS.get(phrase[at + (phrase[at] in _REPEATS)]):
        text += digit * _REPEATS.get(phrase[at], 1)
        at += 1 + (phrase[at] in _REPEATS)
    return Digits(text, at) if text else None


def year(phrase: Phrase) -> Digits | None:
    """Said in two halves: "nineteen oh five", "twenty twenty one", "the eighteen nineties"."""
    century = _CARDINALS.get(phrase[0], 0)
    if not 13 <= century <= 20:
        return None
    if phrase[1] in _DECADES:
        return Digits(f"{century}{_DECADES[phrase[1]]:02}s", 2)
    rest = two_digits(phrase, 1)
    return rest and Digits(f"{century}{rest.value:02}", rest.end)
