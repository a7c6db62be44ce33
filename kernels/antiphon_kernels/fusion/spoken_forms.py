"""The ways in which a speech model may write a caller's phrase."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, zip_longest

from antiphon_kernels.fusion.spelling import Spelling
from antiphon_kernels.interruption import pause_point
from antiphon_kernels.text import english
from antiphon_kernels.text.letters import APOSTROPHES, plain_letters
from antiphon_kernels.text.quantities import say_quantities
from antiphon_kernels.vocabulary import as_bytes

_MAX_READINGS = 12  # of one phrase
_READINGS_IN_ALL = 20_000  # a long list has fewer of each, so that it still builds quickly
_LONGEST_READING = 200  # characters

_ASCII_PUNCTUATION = str.maketrans(dict.fromkeys(APOSTROPHES, "'") | dict.fromkeys("‐‑–—", "-"))
_IGNORED = frozenset("\"'()[]{}“”„«»,;:!?¿¡…®™©\ufeff\u200b\xad")
_JOINERS = re.compile(r"[-_./]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])|(?<=[a-z]{2})(?=[A-Z]{2})")
_SMALL_DIGITS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹₀₁₂₃₄₅₆₇₈₉", "0123456789" * 2)
_DIGIT = re.compile("[0-9]")
_FRACTION = re.compile("[¼-¾⅐-⅞]")
_SHARP = re.compile("(?<=[A-Za-z])#")
_SYMBOLS = {symbol: [name] for symbol, name in english.SYMBOLS.items()}
_SYMBOLS |= {"#": ["number", "hashtag"], ".": ["dot"]}
# What is read out: a number, a symbol, or a dot before a word.
_READ_OUT = re.compile(
    rf"({english.NUMBER.pattern}|[{re.escape(''.join(english.SYMBOLS))}#]|\.(?=[a-z]{{2}}))", re.I
)
_WORD = re.compile(r"[^\W\d_]+\.?")
_INITIALS = re.compile(r"[A-Z]{2}[A-Za-z]{,2}|(?i:[b-df-hj-np-tv-xz]{2,5})")  # USB, IPv, mp
_SURE_INITIALS = re.compile(r"([A-Z]{2,3}|[B-DF-HJ-NP-TV-XZ]{4,6})(?:'?(s))?")  # KPIs, ABB's
_POSSIBLE_INITIALS = re.compile(r"[A-Z]{2,6}|(?=.{3,4}$)[a-z]?[A-Z][a-z]?[A-Z]+")  # NAACP, PhD, iOS
_MAY_HAVE_INITIALS = re.compile(r"[A-Z][a-z]?[A-Z]|\b(?i:[b-df-hj-np-tv-xz]{2,5})\b")
_SHORT_TITLES = {english.abbreviation_readings(f"{each}.")[0]: each for each in english.TITLES}
_SHORT_TITLES["saint"] = "st"
_UMLAUT = re.compile("[äöüÄÖÜ]")


def spoken_forms(phrases: Collection[str], spelling: Spelling) -> Iterator[list[str]]:
    """For each phrase, the folded texts that stand for it, the most literal first.

    "Wi-Fi" gives "wi fi" and "wifi", and "PowerPoint" gives "powerpoint" and "power point". In
    English, "GPT-4" gives "g p t four" and "gpt four", and "Dr. Li" gives "doctor li".
    """
    most_readings: dict[str, int] = {}
    # Each kind has its own allowance, so that a list in capitals takes none from its numbers.
    for needs_reading in (_has_short_forms, _has_something_to_read) * spelling.knows_english:
        to_read = list(filter(needs_reading, phrases))
        most = min(max(1, _READINGS_IN_ALL // max(1, len(to_read))), _MAX_READINGS)
        most_readings |= dict.fromkeys(to_read, most)
    lacks_digits = spelling.letters.isdisjoint("0123456789")
    for phrase in phrases:
        if phrase in most_readings:
            unspellable = lacks_digits and _DIGIT.search(phrase)
            literal = [] if unspellable else _as_written(phrase, spelling)
            read = _spellable(_first(_read_out(phrase), most_readings[phrase]), spelling)
            yield list(dict.fromkeys(literal + read))
        else:
            yield _as_written(phrase, spelling)


def _as_written(phrase: str, spelling: Spelling) -> list[str]:
    title, _, name = phrase.partition(" ")
    short_title = spelling.joins_affixes and name[:1].isupper() and _SHORT_TITLES.get(title.lower())
    if (
        phrase.isascii()
        and not short_title
        and not spelling.keep_case
        and (phrase.istitle() or phrase.isupper() or phrase.islower())
    ):
        plain = phrase.casefold()
        if "'" not in plain and "-" not in plain and spelling.can_spell(plain):
            return [plain]
    text = _standard(phrase)
    spaced = _JOINERS.sub(" ", text)
    variants = [text, spaced, _JOINERS.sub("", text), _CAMEL_HUMP.sub(" ", spaced)]
    if short_title:  # a model that writes text has "Dr." for "Doctor"
        variants += [f"{short_title.title()} {each.partition(' ')[2]}" for each in variants[:2]]
    # A model of many languages writes a name in English without its accents. Not so a word in
    # lower case or with an umlaut, which would then be another: "sí", "Mütter".
    if spelling.knows_english and not (text.isascii() or text.islower() or _UMLAUT.search(text)):
        variants += filter(str.isascii, [plain_letters(each) for each in variants])
    if spelling.lacks_final_sigma:  # the model writes <unk> for it, which spells nothing
        variants += [each.replace("ς", "") for each in variants]
    if spelling.is_byte_level and not text.isascii():
        variants = [spelling.unsplit(each).strip() for each in variants]
        return _spellable(variants, spelling) + _in_split_letters(variants, spelling)
    return _in_bytes(variants, spelling) + _spellable(variants, spelling)


def _has_something_to_read(phrase: str) -> bool:
    """Symbols alone name nothing."""
    pause_point()
    text = phrase if phrase.isascii() else phrase.translate(_SMALL_DIGITS)
    return bool(_READ_OUT.search(text) or _FRACTION.search(text)) and any(map(str.isalnum, text))


def _has_short_forms(phrase: str) -> bool:
    pause_point()
    return bool(_MAY_HAVE_INITIALS.search(phrase)) or any(
        map(english.abbreviation_readings, _WORD.findall(phrase))
    )


def _read_out(phrase: str) -> Iterator[str]:
    """As LM text is read, and in turn with that in other ways: "7-11" need not be a range."""
    text = _standard(phrase)
    texts = [say_quantities(_SHARP.sub(" sharp ", text)), english.say_money(text)]
    texts = [_with_abbreviations(each, way) for each in texts for way in (0, -1)] + texts
    distinct = dict.fromkeys(each.translate(_SMALL_DIGITS) for each in texts)
    yield from _in_turn(map(_read_numbers, distinct))


def _in_turn(readings: Iterable[Iterator[str]]) -> Iterator[str]:
    first, *others = readings
    yield next(first)  # which is all that a long list asks for
    yield from filter(None, chain.from_iterable(zip_longest(*others, first)))


def _with_abbreviations(text: str, way: int) -> str:
    def read(word: re.Match[str]) -> str:
        readings = english.abbreviation_readings(word[0])
        return readings[way] + " " * word[0].endswith(".") if readings else word[0]

    return _WORD.sub(read, text)


def _read_numbers(text: str) -> Iterator[str]:
    """All numbers in their first reading, then in their second and so on; not every mix."""
    parts = _READ_OUT.split(_SHARP.sub(" sharp ", text))
    step = _READ_OUT.groups + 1
    readings = [_SYMBOLS.get(each) or english.readings(each) for each in parts[1::step]]
    pieces = [""] * (2 * len(readings) + 1)
    for ways in zip_longest(*readings) if readings else [()]:
        for index, way in enumerate(ways):
            if way:  # a number with no further reading keeps its last
                pieces[2 * index + 1] = way
        for spell in (_spell_initials, None, _spell_sure_initials, _spell_possible_initials):
            pieces[::2] = [_words(part, spell) for part in parts[::step]]
            yield " ".join(" ".join(pieces).split()).replace(" 's", "'s")


def _first(readings: Iterator[str], most: int) -> list[str]:
    kept: list[str] = []
    for text in readings:
        if len(text) > _LONGEST_READING:
            break
        if text not in kept:
            kept.append(text)
        if len(kept) == most:
            break
    return kept


def _words(text: str, spell: Callable[[str], str] | None) -> str:
    """What stands between numbers: with initials and humps set apart by `spell`, or as it is."""
    together = _JOINERS.sub(" ", text)
    if spell is None:
        return together
    words = (together if together.isupper() else _CAMEL_HUMP.sub(" ", together)).split()
    return " ".join(spell(word.strip("(),")) for word in words)


def _spell_initials(word: str) -> str:
    return " ".join(word) if _INITIALS.fullmatch(word) else word


def _spell_sure_initials(word: str) -> str:
    match = _SURE_INITIALS.fullmatch(word)
    return " ".join(match[1]) + ("'s" if match[2] else "") if match else word


def _spell_possible_initials(word: str) -> str:
    return " ".join(word) if _POSSIBLE_INITIALS.fullmatch(word) else word


def _standard(phrase: str) -> str:
    return unicodedata.normalize("NFC", phrase).translate(_ASCII_PUNCTUATION)


def _spellable(variants: list[str], spelling: Spelling) -> list[str]:
    if spelling.keep_case:  # the model may miss a capital, or add one to start a sentence
        variants += [cased for each in variants for cased in (each.lower(), each.capitalize())]
    forms = {
        _in_alphabet(spelling.fold(each), spelling.letters): None
        for each in dict.fromkeys(variants)
    }
    return [form for form in forms if form and spelling.can_spell(form)]


def _in_bytes(variants: list[str], spelling: Spelling) -> list[str]:
    """With the letters that only bytes can spell, in either case, since bytes cannot be folded."""
    if not spelling.has_bytes or spelling.is_byte_level:
        return []

    def spell(letter: str) -> str:
        folded = spelling.normalize(letter)
        return folded if spelling.letters.issuperset(folded.strip()) else as_bytes(letter)

    cased = (text for each in variants for text in (each, each.lower(), each.capitalize()))
    forms = {" ".join("".join(map(spell, text)).split()): None for text in cased}
    return [form for form in forms if not form.isprintable() and spelling.can_spell(form)]


def _in_split_letters(variants: list[str], spelling: Spelling) -> list[str]:
    """As byte-level tokens write them. A word's first letter is split oftenest, by its space."""

    def spell(word: str, splits_first: bool) -> str:
        letters = []
        for place, letter in enumerate(word):
            folded = spelling.normalize(letter)
            is_whole = spelling.has_token_for(folded) and (place or not splits_first)
            is_byte = letter.isascii() or not letter.isprintable()
            letters.append(folded if is_whole or is_byte else as_bytes(letter))
        return "".join(letters)

    cased = [text for each in variants for text in (each, each.lower(), each.capitalize())]
    forms = [
        " ".join(filter(None, (spell(word, place < split) for place, word in enumerate(words))))
        for words in map(str.split, dict.fromkeys(cased))
        for split in (0, 1, len(words))
    ]
    return [each for each in dict.fromkeys(forms) if not each.isprintable()]


def _in_alphabet(text: str, letters: frozenset[str]) -> str:
    """Drop the punctuation and accents that the model lacks. Other strangers stay, to be found."""
    if unknown := set(text) - letters - {" "}:
        text = text.translate({ord(each): _substitute(each) for each in unknown})
    return " ".join(text.split())


def _substitute(character: str) -> str:
    return "" if character in _IGNORED else plain_letters(character)
