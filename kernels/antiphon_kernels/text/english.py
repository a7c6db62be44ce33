"""How English speakers read out numbers, symbols and common abbreviations."""

import re
from collections.abc import Iterable, Iterator
from string import ascii_lowercase

# With its full stop, if it is a word without one. The likeliest reading comes first.
ABBREVIATIONS = {
    **{"mr": "mister", "mrs": "missus|misses", "ms.": "miss|miz", "dr.": "doctor|drive"},
    **{"prof.": "professor", "rev.": "reverend", "gov.": "governor", "sen.": "senator"},
    **{"gen.": "general", "col.": "colonel", "capt": "captain", "lt.": "lieutenant"},
    **{"sgt": "sergeant", "jr": "junior", "sr.": "senior", "st.": "saint|street", "mt.": "mount"},
    **{"ave.": "avenue", "blvd": "boulevard", "rd.": "road", "dept": "department"},
    **{"ltd": "limited", "inc.": "inc|incorporated", "corp.": "corp|corporation"},
    **{"co.": "co|company", "bros": "brothers", "vs": "versus", "etc": "etcetera"},
    **{"approx.": "approximately"},
}
TITLES = ("mr", "mrs", "ms", "dr", "prof", "rev", "gov", "sen", "gen", "col", "capt", "lt", "sgt")
SYMBOLS = {"&": "and", "+": "plus", "%": "percent", "@": "at", "=": "equals", "°": "degrees"}
_OWN_WORDS = frozenset(("the", "and", "that", "with", "this", "you", "it", "from", "they", "our"))
_CURRENCIES = {"$": ("dollar", "cents"), "€": ("euro", "cents"), "£": ("pound", "pence")}
_ONES = (  # noqa: SIM905
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
).split()
_DIGIT_NAMES = str.maketrans({str(digit): f"{_ONES[digit]} " for digit in range(10)})
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_SCALES = {10**12: "trillion", 10**9: "billion", 10**6: "million", 1000: "thousand", 100: "hundred"}
_SHORT_SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion"}
_ORDINALS = {
    "one": "first",
    "two": "second",
    "three": "third",
    "five": "fifth",
    "eight": "eighth",
    "nine": "ninth",
    "twelve": "twelfth",
}

_WHOLE = r"(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)"
_MONEY = re.compile(
    rf"([$€£]) ?({_WHOLE})(?:\.([0-9]+))?"
    r"(?:\s?(thousand|million|billion|trillion)\b|(k|m|bn|b)\b)?",
    re.IGNORECASE,
)
_TIME = re.compile(r"\b([01]?[0-9]|2[0-4]):([0-5][0-9])(?![0-9])")
NUMBER = re.compile(rf"({_WHOLE})((?:\.[0-9]+)*)(?:(st|nd|rd|th|(?<=0)'?s)\b)?", re.IGNORECASE)
_DOT = re.compile(r"\.(?=(?:com|org|net|io|ai|gov|edu|js)\b)", re.IGNORECASE)


def is_its_alphabet(characters: Iterable[str]) -> bool:
    """Whether there are letters among these, and none but A to Z."""
    letters = {each.lower() for each in characters if each.isalpha()}
    return bool(letters) and letters <= set(ascii_lowercase)


def is_its_text(text: str) -> bool:
    """Whether one word in twenty is among the commonest that are plainly English."""
    words = text.lower().split()
    return 20 * sum(word in _OWN_WORDS for word in words) > len(words)


def abbreviation_readings(word: str) -> list[str]:
    """A title needs no full stop if it has a title's capital: "Dr", but not "DR" or "dr"."""
    short = word.lower()
    stopped = short + "." if word.istitle() and short in ("ms", "dr", "prof", "st", "mt") else short
    readings = ABBREVIATIONS.get(stopped) or ABBREVIATIONS.get(short.rstrip("."))
    return readings.split("|") if readings else []


def say_money(text: str) -> str:
    """Spell out sums, whose words change places: "$5 million" is "five million dollars"."""
    return _MONEY.sub(_money, text) if any(map(text.__contains__, _CURRENCIES)) else text


def say(text: str) -> str:
    """Spell out the numbers and symbols in a text, and set them apart with spaces."""
    text = NUMBER.sub(_number, _TIME.sub(_time, text))
    return "".join(f" {SYMBOLS[c]} " if c in SYMBOLS else c for c in _DOT.sub(" dot ", text))


def readings(written: str) -> Iterator[str]:
    """The usual ways to read a match of NUMBER in a name, the likeliest first. Some may repeat."""
    whole, _, fraction = written.partition(".")
    if not written[-1].isdigit() or "." in fraction:  # an ordinal, a decade, a long version
        yield say(written)
    elif fraction:
        said = next(_whole_readings(whole))
        yield (in_digits := f"{said} point {_digits(fraction)}")
        yield _with_oh(in_digits)
        yield f"{said} point {(in_name := next(_whole_readings(fraction)))}"
        if not whole.endswith("0"):  # 20.1 is not twenty-one
            yield f"{said} {in_name}"
    else:
        yield from _whole_readings(whole)


def _whole_readings(written: str) -> Iterator[str]:
    digits = written.replace(",", "")
    is_amount = len(digits) < 3 or "," in written or digits.endswith("000")
    if digits.startswith("0") or len(digits) > (15 if is_amount else 6):
        yield from _one_by_one(digits)
    elif is_amount:
        yield from _as_amount(int(digits))
    elif len(digits) > 4:
        yield from _one_by_one(digits)
        yield from _as_amount(int(digits))
    else:
        number = int(digits)
        if number % 1000 < 10:
            yield _cardinal(number)
        yield f"{_cardinal(number // 100)} {_pair(number % 100, 'hundred')}"
        yield from _as_amount(number)
        yield from _one_by_one(digits)


def _as_amount(number: int) -> Iterator[str]:
    yield _cardinal(number)
    if number > 100 and number % 100:
        yield f"{_cardinal(number - number % 100)} and {_cardinal(number % 100)}"


def _one_by_one(digits: str) -> tuple[str, str]:
    return (said := _digits(digits)), _with_oh(said)


def _with_oh(said: str) -> str:
    return said.replace("zero", "oh")


def _money(match: re.Match[str]) -> str:
    sign, whole, fraction, scale, short_scale = match.groups()
    unit, small_unit = _CURRENCIES[sign]
    scale = scale or _SHORT_SCALES.get((short_scale or "").lower(), "")
    is_price = fraction and len(fraction) == 2 and not scale
    amount = _quantity(whole) + (f" point {_digits(fraction)}" if fraction and not is_price else "")
    said = f" {amount} {scale} {unit}{'' if amount == 'one' and not scale else 's'}"
    if is_price and int(fraction):
        return f"{'' if amount == 'zero' else said} {_cardinal(int(fraction))} {small_unit}"
    return said


def _time(match: re.Match[str]) -> str:
    return f" {_cardinal(int(match[1]))} {_pair(int(match[2]), '')} "


def _number(match: re.Match[str]) -> str:
    whole, fractions, ending = match.groups()
    ending = (ending or "").lower().lstrip("'")
    is_year = len(whole) == 4 and whole.isdecimal() and not fractions and ending in ("", "s")
    if is_year and 1100 <= int(whole) < 2100 and not 2000 <= int(whole) < 2010:
        said = f"{_cardinal(int(whole[:2]))} {_pair(int(whole[2:]), 'hundred')}"
    else:
        said = _quantity(whole)
    said += "".join(f" point {_digits(part)}" for part in fractions.split(".")[1:])
    if ending:
        head, _, last = said.rpartition(" ")
        stem = last[:-1] + "ie" if last.endswith("y") else last
        said = f"{head} {stem + 's' if ending == 's' else _ORDINALS.get(last, stem + 'th')}"
    return f" {said} "


def _pair(number: int, for_zero: str) -> str:
    """The second half of a year or a time."""
    if number == 0:
        return for_zero
    return f"oh {_ONES[number]}" if number < 10 else _cardinal(number)


def _quantity(written: str) -> str:
    """Codes and telephone numbers are read digit by digit."""
    digits = written.replace(",", "")
    is_amount = "," in written or digits.endswith("000")
    if digits.startswith("0") or len(digits) > (15 if is_amount else 6):
        return _digits(digits)
    return _cardinal(int(digits))


def _digits(digits: str) -> str:
    return digits.translate(_DIGIT_NAMES).rstrip()


def _cardinal(number: int) -> str:
    if number < 20:
        return _ONES[number]
    if number < 100:
        head, rest = _TENS[number // 10 - 2], number % 10
    else:
        scale = next(scale for scale in _SCALES if scale <= number)
        head, rest = f"{_cardinal(number // scale)} {_SCALES[scale]}", number % scale
    return f"{head} {_cardinal(rest)}" if rest else head
