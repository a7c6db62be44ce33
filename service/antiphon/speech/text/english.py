"""Writes English numbers in digits, where a person would.

Numbers from ten up are digits. Smaller ones stay words unless they are part of a sum, a percentage,
a measure, a date, a time or a label. What could be read in two ways ("three fifty") stays as said.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from antiphon.speech.text import english_numbers as read
from antiphon.speech.text.english_numbers import SCALES, Digits, Phrase
from antiphon.speech.text.tokens import Token, merged, phrase_at, word_set

_LONGEST_PHRASE = 32
_MONTHS = word_set(
    "january february march april may june july august september october november december"
)
_CURRENCIES = {"dollar": "$", "euro": "€", "rupee": "₹", "yen": "¥"}  # a pound may be a weight
_MEASURES = word_set(
    "cent degree percentage basis milligram microgram gram kilogram kilo milliliter millilitre "
    "liter litre millimeter millimetre centimeter centimetre kilometer kilometre kilobyte megabyte "
    "gigabyte terabyte hertz megahertz gigahertz volt watt kilowatt megawatt mg ml kg km cm mm"
)
_COUNTED = word_set("second minute hour day week month year people time mile pound thing")
_LABELS = word_set(
    "page slide chapter section figure table version room flight gate route extension exhibit "
    "appendix paragraph"
)
_PREFIXES = {"q": ("Q", range(1, 5)), "h": ("H", range(1, 3)), "covid": ("COVID-", range(19, 20))}
_BEFORE_A_TIME, _BEFORE_A_ROUND_TIME = word_set("at until till"), word_set("by from before after")
_DAYTIMES = word_set("morning afternoon evening")
_BEFORE_A_YEAR = word_set("in since year until")
_BEFORE_A_PRONOUN = word_set("no the any some every this that which each")  # "no one to ten"
_RANGE_WORDS = word_set("to or through")
_JOINING_WORDS = word_set("point and a half per o p m of q h covid dollar dollars euro euros")
_DAY = re.compile(r"[0-9]{1,2}(st|nd|rd|th)?")


class _Match(NamedTuple):
    text: str | None  # None: the words stay as they are
    end: int
    is_small: bool = False  # digits only as one end of a range
    is_year: bool = False


def with_digits(tokens: Sequence[Token], before: Token | None) -> list[Token]:
    written: list[Token] = []
    in_range = False  # whether the last word joins a number in digits to what comes next
    at = 0
    while at < len(tokens):
        previous = tokens[at - 1] if at else before
        match = _match_at(tokens, at, previous)
        said, text = tokens[at : at + match.end], match.text
        if text and (other_end := _end_of_range(tokens, at, match, previous)):
            shares_currency = other_end[0] in _CURRENCIES.values() and read.is_in_digits(text)
            text = other_end[0] + text if shares_currency else text
        elif match.is_small and not in_range:
            text = None
        if text and match.is_year:
            _set_off_year(written)
        in_range = bool(written) and written[-1].core[:1].isdigit() and not written[-1].trail
        in_range = in_range and said[-1].key in _RANGE_WORDS and not said[-1].trail
        written += [merged(said, text)] if text else said
        at += match.end
    return written


def may_begin_number(token: Token) -> bool:
    """Whether the words that follow could change how this one is written."""
    key = token.key
    is_listed = any(key in each for each in (read.NUMBER_WORDS, _MONTHS, _JOINING_WORDS))
    return is_listed or key in _RANGE_WORDS or read.is_in_digits(key)


def _match_at(tokens: Sequence[Token], at: int, before: Token | None) -> _Match:
    token = tokens[at]
    if not may_begin_number(token):
        return _Match(None, 1)
    phrase = Phrase(phrase_at(tokens, at, _LONGEST_PHRASE))
    previous = before.key if before and not before.trail else ""
    is_date = before is not None and previous in _MONTHS and _is_month(before)
    match = (
        _prefixed(phrase)
        or _time(phrase, previous)
        or _code(phrase, previous)
        or _year(phrase)
        or _ordinal(phrase, previous, is_date, tokens[at : at + _LONGEST_PHRASE])
        or _quantity(phrase, previous)
        or _Match(None, 1)
    )
    is_name = token.core.istitle() and before is not None and not before.trail and not token.lead
    if is_name and phrase[0] not in _PREFIXES and not is_date and previous not in _LABELS:
        return _Match(None, match.end)  # "Ocean's Eleven"
    return match


def _end_of_range(
    tokens: Sequence[Token], at: int, match: _Match, before: Token | None
) -> str | None:
    """How a range that starts with this match ends, if that is in digits."""
    phrase = Phrase(phrase_at(tokens, at, _LONGEST_PHRASE))
    word_before, link = before.key if before else "", phrase[match.end]
    is_range = link in _RANGE_WORDS or (link == "and" and word_before == "between")
    is_pronoun = phrase[0] == "one" and word_before in _BEFORE_A_PRONOUN
    if not (is_range and phrase[match.end + 1]) or is_pronoun or match.is_year:
        return None
    other = _match_at(tokens, at + match.end + 1, tokens[at + match.end])
    return None if other.is_small or other.is_year else other.text


def _is_month(token: Token) -> bool:
    return token.key in _MONTHS and (token.core.istitle() or token.key not in ("may", "march"))


def _set_off_year(written: list[Token]) -> None:
    """The comma of "March 3rd, 2021"."""
    is_day = len(written) > 1 and not written[-1].trail and _DAY.fullmatch(written[-1].core)
    if is_day and _is_month(written[-2]):
        written[-1] = replace(written[-1], trail=",")


def _prefixed(phrase: Phrase) -> _Match | None:
    prefix, numbers = _PREFIXES.get(phrase[0], ("", range(0)))
    number = read.below_hundred(phrase, 1)
    return _Match(f"{prefix}{number.value}", 2) if number and number.value in numbers else None


def _time(phrase: Phrase, previous: str) -> _Match | None:
    hour = read.below_hundred(phrase, 0)
    if hour is None or not 1 <= hour.value <= 12:
        return None
    minutes = read.two_digits(phrase, 1)
    if minutes and minutes.value >= 60:
        return None
    text, end = f"{hour.value}:{minutes.value:02}" if minutes else str(hour.value), 1
    end = minutes.end if minutes else end
    if phrase[end] in ("a", "p") and phrase[end + 1] == "m":
        return _Match(f"{text} {phrase[end].upper()}M", end + 2)
    if phrase[end] in ("am", "pm", "a.m", "p.m", "o'clock") and phrase[end + 1] != "i":
        return _Match(text, end)
    if minutes is None or _is_counted(phrase, end):
        return None
    is_round = minutes.value in (15, 30, 45) and previous in _BEFORE_A_ROUND_TIME
    names_part_of_day = (phrase[end], phrase[end + 1]) == ("in", "the") and phrase[
        end + 2
    ] in _DAYTIMES
    return (
        _Match(text, end) if is_round or names_part_of_day or previous in _BEFORE_A_TIME else None
    )


def _code(phrase: Phrase, previous: str) -> _Match | None:
    """A number that is said digit by digit, or as "room one twenty five"."""
    if (code := read.digits(phrase, 0)) is None:
        return None
    if previous in _LABELS and (rest := read.two_digits(phrase, code.end)) and code.end == 1:
        return _Match(f"{code.text}{rest.value:02}", rest.end)
    is_counting = all(abs(int(a) - int(b)) == 1 for a, b in pairwise(code.text))
    if phrase[0] == "zero" or previous in _LABELS:
        least = 2
    else:
        least = 5 if phrase[0] == "oh" or is_counting else 3
    is_code = len(code.text) >= least and set(phrase.words[: code.end]) != {"oh"}
    return _Match(code.text, code.end) if is_code and not _has_unit(phrase, code.end) else None


def _year(phrase: Phrase) -> _Match | None:
    year = read.year(phrase)
    if year is None or _has_unit(phrase, year.end):
        return None
    is_estimate = phrase[0] in ("fifteen", "twenty") and phrase[year.end] != "year"
    if is_estimate and _is_counted(phrase, year.end):  # "fifteen twenty minutes"
        return None
    return _Match(year.text, year.end, is_year=True)


def _ordinal(
    phrase: Phrase, previous: str, is_date: bool, tokens: Sequence[Token]
) -> _Match | None:
    if (number := read.ordinal(phrase)) is None:
        return None
    value, end = number
    of_month = phrase[end] == "of" and phrase[end + 1] in _MONTHS and _is_month(tokens[end + 1])
    is_day = value <= 31 and (is_date or of_month)
    if phrase[end - 1].endswith("second") and not (is_day or previous in ("the", "his", "her")):
        return None  # "a thirty second pause"
    is_fraction = previous in ("a", "one") or (value >= 100 and end <= 2 and value % 100 == 0)
    if not is_day and (value < 10 or is_fraction):
        return _Match(None, end)
    suffix = "th" if 10 <= value % 100 <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(value % 10, "th")
    return _Match(f"{value}{suffix}", end)


def _quantity(phrase: Phrase, previous: str) -> _Match | None:
    if (amount := _amount(phrase, previous)) is None:
        return None
    text, end = amount
    unit = phrase[end].removesuffix("s")
    if phrase[0] == "a" and previous in ("half", "of"):  # "half a million dollars"
        return _Match(None, end)
    if percent := _percent_words(phrase, end):
        return _Match(f"{text}%", end + percent)
    if unit in _CURRENCIES:
        cents = read.below_hundred(phrase, end + 1 + (phrase[end + 1] == "and"))
        if cents and phrase[cents.end] in ("cent", "cents") and text.replace(",", "").isdigit():
            return _Match(f"{_CURRENCIES[unit]}{text}.{cents.value:02}", cents.end + 1)
        return _Match(f"{_CURRENCIES[unit]}{text}", end + 1)
    if read.is_in_digits(phrase[0]):
        return _Match(phrase[0], 1, is_year=len(phrase[0]) == 4)
    return _bare_number(phrase, amount, previous)


def _bare_number(phrase: Phrase, amount: Digits, previous: str) -> _Match:
    text, end = amount
    is_measure = phrase[end].removesuffix("s") in _MEASURES or phrase[end] == "basis"
    next_number = read.cardinal(phrase, end) if phrase[end] != "a" else None
    if next_number and not read.year(Phrase(phrase.words[end:])):
        is_estimate = len(text) == 2 and _percent_words(phrase, next_number.end)
        if not is_estimate and phrase[end - 1] not in SCALES:
            return _Match(None, next_number.end)
    if not is_measure and (phrase[0] == "point" or (phrase[0] == "a" and end == 2)):
        return _Match(None, 1 if phrase[0] == "point" else end)
    if re.fullmatch(r"[12],[0-9]{3}", text) and not (is_measure or _is_counted(phrase, end)):
        is_recent = 2000 < int(plain := text.replace(",", "")) < 2100
        is_old = phrase[1] == "hundred" and phrase[0] == "nineteen" and end > 2
        if is_recent or is_old or (previous in _BEFORE_A_YEAR and int(plain) < 2100):
            return _Match(plain, end, is_year=True)
    is_pronoun = phrase[0] == "one" and phrase[1] == "of"
    is_named = (previous in _LABELS and not is_pronoun) or (
        previous in _MONTHS and bool(next_number)
    )
    return _Match(text, end, is_small=len(text) == 1 and not (is_measure or is_named))


def _amount(phrase: Phrase, previous: str) -> Digits | None:
    """A whole or decimal number. Millions and more keep their word."""
    if read.is_in_digits(phrase[0]):
        return _scaled(phrase, phrase[0], 1)
    whole = read.cardinal(phrase, 0)
    value, end = whole or (0, 0)
    fraction = read.decimals(phrase, end)
    if list(phrase.words[end : end + 3]) == ["and", "a", "half"] and _has_unit(phrase, end + 3):
        fraction = Digits("5", end + 3)
    is_moment = (previous, phrase[0]) == ("at", "one")  # "at one point two men came"
    if fraction and (not is_moment or _has_unit(phrase, fraction.end)):
        return _scaled(phrase, f"{value:,}.{fraction.text}", fraction.end)
    if whole is None:
        return None
    scale = SCALES.get(phrase[end - 1], 1)
    if scale > 1000 and value < 1000 * scale:
        return Digits(f"{value // scale} {phrase[end - 1]}", end)
    return Digits(f"{value:,}", end)


def _scaled(phrase: Phrase, text: str, end: int) -> Digits:
    return Digits(f"{text} {phrase[end]}", end + 1) if phrase[end] in SCALES else Digits(text, end)


def _percent_words(phrase: Phrase, at: int) -> int:
    return 2 if (phrase[at], phrase[at + 1]) == ("per", "cent") else int(phrase[at] == "percent")


def _has_unit(phrase: Phrase, at: int) -> bool:
    unit = phrase[at].removesuffix("s")
    is_listed = unit in _CURRENCIES or unit in _MEASURES or phrase[at] in ("hundred", *SCALES)
    return is_listed or bool(_percent_words(phrase, at))


def _is_counted(phrase: Phrase, at: int) -> bool:
    is_plural = phrase[at] == "people" or phrase[at].endswith("s")
    return _has_unit(phrase, at) or (is_plural and phrase[at].removesuffix("s") in _COUNTED)
