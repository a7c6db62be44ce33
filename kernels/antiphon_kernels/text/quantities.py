"""Puts English words for the ranges, fractions, signs and units around numbers.

The digits stay, since a keyword's may be read in several ways: "2-3 mins" is "2 to 3 minutes".
"""

import re
import unicodedata

from antiphon_kernels.text import english

_PREFIXED = {"g": "gram", "m": "meter", "l": "liter", "Hz": "hertz", "W": "watt", "V": "volt"}
_PREFIXED |= {"Wh": "watt hour", "B": "byte", "bit": "bit", "mol": "mole", "J": "joule"}
_PREFIXES = {"n": "nano", "µ": "micro", "μ": "micro", "m": "milli", "k": "kilo"}
_PREFIXES |= {"M": "mega", "G": "giga", "T": "tera"}
_UNITS = {
    **{p + u: prefix + unit for p, prefix in _PREFIXES.items() for u, unit in _PREFIXED.items()},
    **_PREFIXED,
    **{"mcg": "microgram", "cm": "centimeter", "dl": "deciliter", "ms": "millisecond"},
    **{"s": "second", "sec": "second", "min": "minute", "h": "hour", "hr": "hour", "wk": "week"},
    **{"mo": "month", "yr": "year", "ft": "foot", "yd": "yard", "mi": "mile", "lb": "pound"},
    **{"oz": "ounce", "gal": "gallon", "tsp": "teaspoon", "tbsp": "tablespoon", "dB": "decibel"},
    **{"kcal": "kilocalorie", "mph": "mile per hour", "kph": "kilometer per hour"},
    **{"bpm": "beat per minute", "Mbps": "megabit per second", "Gbps": "gigabit per second"},
    **{"mmHg": "millimeter of mercury", "sq ft": "square foot", "m²": "square meter"},
    **{"km²": "square kilometer", "m³": "cubic meter", "°C": "degree Celsius"},
    **{"°F": "degree Fahrenheit", "¢": "cent", "€": "euro", "£": "pound", "$": "dollar"},
}
_UNITS |= {each + "s": _UNITS[each] for each in ("sec", "min", "hr", "wk", "yr", "lb", "kg", "km")}
# In another case "5G" is no weight, and "5MM" no length; but "25 MG" and "5 mL" are plain enough.
_ANY_CASE = "mg mcg kg km cm ml dl mmol kB MB GB TB Hz kHz MHz GHz kW kWh mph lbs oz mins hrs"
_UNITS_IN_ANY_CASE = {each.lower(): _UNITS[each] for each in _ANY_CASE.split()} | {"l": "liter"}
_ONLY_APART = frozenset("smB")  # 1990s, 5m users
_PLURALS = {"foot": "feet"}
_DENOMINATORS = frozenset((*range(2, 11), 16, 32, 64, 100))
_SIGNS = {"-": "minus", "−": "minus", "–": "minus", "±": "plus or minus", "+/-": "plus or minus"}
_SIGNS |= {"~": "about", "≈": "about", "<": "less than", ">": "more than", "≤": "at most"}
_SIGNS |= {"≥": "at least", "×": "times", "#": "number", "No.": "number", "§": "section"}

_NUMBER = r"[0-9]+(?:[.,:][0-9]+)*"
_START = r"(?<![\w.,:/–-])"  # not within a date, a code or a telephone number
_LINE_WITH_NUMBER = re.compile(r"^[^\n0-9¼-¾⅐-⅞]*+[^\n]+", re.MULTILINE)
_RANGE = re.compile(
    rf"{_START}([$€£]?)({_NUMBER})(%|°[CF]?|[a-z]{{,2}})(?: [-–] |[-–~])"
    rf"([$€£]?)((?>{_NUMBER}))(?![-–/][0-9])"
)
_TELEPHONE = re.compile(r"[0-9]{3}-[0-9]{4}(?<!00)|[0-9]{5}-[0-9]{4}")  # or a ZIP code
_COMPOSED = re.compile("[¼-¾⅐-⅞℃℉]")
_FRACTION = re.compile(
    rf"{_START}(?:([0-9]{{1,3}})(?: +|-))?([1-9][0-9]?)[/⁄]([1-9][0-9]{{,2}})(?:ths?|rds?)?"
    r"(?![\w/]|[.,-][0-9])"
)
_SIGN = re.compile(
    r"(?:(?<![^\s(\[=\"“])(?:[-–#]|No\. ?)|(?:\+/-|[−±~≈<≤≥×§]|(?<!^)>) ?)(?=[$€£]?\.?[0-9])"
)
_UNIT_NAME = r"sq ft|° ?[CF]|[^\W\d]+|[¢€£$]"
_MEASURE = re.compile(
    rf"(?<![\w$€£.,])((?:[0-9]+ )?[0-9]+[/⁄][0-9]+|(?>{_NUMBER}))([ \xa0\u202f-]?)({_UNIT_NAME})"
    rf"((?:/[^\W\d]+)*)(?![\w'’&]|\.\w)"
)
_BARE_POINT = re.compile(r"(?<![^\s(])\.(?=[0-9])")


def say_quantities(text: str) -> str:
    return _LINE_WITH_NUMBER.sub(_line, text)


def _line(match: re.Match[str]) -> str:
    text = _COMPOSED.sub(lambda c: " " + unicodedata.normalize("NFKC", c[0]), match[0])
    text = _SIGN.sub(lambda sign: f" {_SIGNS[sign[0].strip()]} ", _RANGE.sub(_range, text))
    text = _FRACTION.sub(_fraction, _MEASURE.sub(_measure, _BARE_POINT.sub("0.", text)))
    return english.say_money(text)


def _range(match: re.Match[str]) -> str:
    """Only if it rises, as a score or a code need not; but years and hours may seem to fall."""
    currency, low, suffix, other_currency, high = match.groups()
    try:
        rises = float(low.replace(",", "")) < float(high.replace(",", ""))
    except ValueError:
        rises = ":" in low + high
    is_years = len(low) == 4 and len(high) == 2 and low[:2] in ("19", "20") and low[2:] < high
    is_code = _TELEPHONE.fullmatch(match[0]) or (high[0] == "0" and high.isdecimal())
    if is_code or not (rises or is_years or suffix or currency):
        return match[0]
    return f"{currency if suffix else ''}{low}{suffix} to {other_currency or currency}{high}"


def _fraction(match: re.Match[str]) -> str:
    """Not "24/7", "9/11" or "50/50"."""
    whole, above, below = match[1], int(match[2]), int(match[3])
    if above >= below or below not in _DENOMINATORS:
        return match[0]
    part = {2: "half", 4: "quarter", 100: "hundredth"}.get(below) or english.say(f"{below}th")
    count = "a" if whole and above == 1 and below != 8 else above
    return f"{f'{whole} and ' if whole else ''}{count} {part.strip()}{'s' * (above > 1)}"


def _measure(match: re.Match[str]) -> str:
    amount, gap, written, per = match.groups()
    unit = _unit(written.replace("° ", "°"))
    if not unit or (written in _ONLY_APART and not gap) or (written == "L" and gap == "-"):
        return match[0]
    is_part = (
        not amount.replace("/", "").replace("⁄", "").strip("0123456789") and not amount.isdigit()
    )
    if amount != "1" and gap != "-" and not is_part:  # 1 mile, a 5-mg dose, 1/2 tsp
        unit = _plural(unit)
    return " per ".join([f"{amount} {unit}", *(_unit(each) or each for each in per.split("/")[1:])])


def _unit(written: str) -> str | None:
    return _UNITS.get(written) or _UNITS_IN_ANY_CASE.get(written.lower())


def _plural(unit: str) -> str:
    """Of its last word before any "per", "of" or name: "miles per hour", "degrees Celsius"."""
    head = re.split(" (?=per |of |[A-Z])", unit)[0]
    before, space, noun = head.rpartition(" ")
    plural = noun if noun.endswith("hertz") else _PLURALS.get(noun, noun + "s")
    return before + space + plural + unit[len(head) :]
