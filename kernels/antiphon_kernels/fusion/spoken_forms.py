"""The ways in which a speech model may write a caller's phrase."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from itertools import zip_longest

from antiphon_kernels.fusion.spelling import Spelling
from antiphon_kernels.text import english
from antiphon_kernels.vocabulary import as_bytes

_MAX_READINGS = 12  # of one phrase
_READINGS_IN_ALL = 20_000  # a long list has fewer of each, so that it still builds quickly
_LONGEST_READING = 200  # characters

_ASCII_PUNCTUATION = str.maketrans("’‘ʼ‐‑–—", "'''----")
_IGNORED = frozenset("\"'()[]{}“”„«»,;:!?¿¡…®™©\ufeff\u200b\xad")
_JOINERS = re.compile(r"[-_./]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])|(?<=[a-z]{2})(?=[A-Z]{2})")
_SMALL_DIGITS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹₀₁₂₃₄₅₆₇₈₉", "0123456789" * 2)
_DIGIT = re.compile("[0-9]")
_SHARP = re.compile("(?<=[A-Za-z])#")
_SYMBOLS = {symbol: [name] for symbol, name in english.SYMBOLS.items()}
_SYMBOLS |= {"#": ["number", "hashtag"], ".": ["dot"]}
# What is read out: a number, a symbol, or a dot before a word.
_READ_OUT = re.compile(
    rf"({english.NUMBER.pattern}|[{re.escape(''.join(english.SYMBOLS))}#]|\.(?=[a-z]{{2}}))", re.I
)
_INITIALS = re.compile(r"[A-Z]{2}[A-Za-z]{,2}|(?i:[b-df-hj-np-tv-xz]{2,5})")  # USB, IPv, mp


def spoken_forms(phrases: Collection[str], spelling: Spelling) -> Iterator[list[str]]:
    """For each phrase, the folded texts that stand for it, the most literal first.

    "Wi-Fi" gives "wi fi" and "wifi", and "PowerPoint" gives "powerpoint" and "power point". In
    English, "GPT-4" gives "g p t four" and "gpt four".
    """
    to_read = set(filter(_has_something_to_read, phrases)) if spelling.knows_english else set()
    most = min(max(1, _READINGS_IN_ALL // max(1, len(to_read))), _MAX_READINGS)
    lacks_digits = spelling.letters.isdisjoint("0123456789")
    for phrase in phrases:
        if phrase in to_read:
            unspellable = lacks_digits and _DIGIT.search(phrase)
            literal = [] if unspellable else _as_written(phrase, spelling)
            yield literal + _spellable(_first(_read_out(phrase), most), spelling)
        else:
            yield _as_written(phrase, spelling)


def _as_written(phrase: str, spelling: Spelling) -> list[str]:
    if (
        phrase.isascii()
        and not spelling.keep_case
        and (phrase.istitle() or phrase.isupper() or phrase.islower())
    ):
        plain = phrase.casefold()
        if "'" not in plain and "-" not in plain and spelling.can_spell(plain):
            return [plain]
    text = _standard(phrase)
    spaced = _JOINERS.sub(" ", text)
    variants = [text, spaced, _JOINERS.sub("", text), _CAMEL_HUMP.sub(" ", spaced)]
    if spelling.lacks_final_sigma:  # the model writes <unk> for it, which spells nothing
        variants += [each.replace("ς", "") for each in variants]
    return _in_bytes(variants, spelling) + _spellable(variants, spelling)


def _has_something_to_read(phrase: str) -> bool:
    """Symbols alone name nothing."""
    text = phrase if phrase.isascii() else phrase.translate(_SMALL_DIGITS)
    return bool(_READ_OUT.search(text)) and any(map(str.isalnum, text))


def _read_out(phrase: str) -> Iterator[str]:
    """All numbers in their first reading, then in their second and so on; not every mix."""
    text = phrase if phrase.isascii() else _standard(phrase).translate(_SMALL_DIGITS)
    parts = _READ_OUT.split(_SHARP.sub(" sharp ", english.say_money(text)))
    step = _READ_OUT.groups + 1
    apart, together = zip(*map(_words, parts[::step]), strict=True)
    readings = [_SYMBOLS.get(each) or english.readings(each) for each in parts[1::step]]
    pieces = [""] * (2 * len(readings) + 1)
    for ways in zip_longest(*readings) if readings else [()]:
        for index, way in enumerate(ways):
            if way:  # a number with no further reading keeps its last
                pieces[2 * index + 1] = way
        for words in (apart, together):
            pieces[::2] = words
            yield " ".join(pieces).replace(" 's", "'s")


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


def _words(text: str) -> tuple[str, str]:
    """What stands between numbers: with initials and humps set apart, and as it is."""
    if not text:
        return text, text
    together = _JOINERS.sub(" ", text)
    words = (together if together.isupper() else _CAMEL_HUMP.sub(" ", together)).split()
    apart = [" ".join(word) if _INITIALS.fullmatch(word) else word for word in words]
    return " ".join(apart), together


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
    if not spelling.has_bytes:
        return []

    def spell(letter: str) -> str:
        folded = spelling.normalize(letter)
        return folded if spelling.letters.issuperset(folded.strip()) else as_bytes(letter)

    cased = (text for each in variants for text in (each, each.lower(), each.capitalize()))
    forms = {" ".join("".join(map(spell, text)).split()): None for text in cased}
    return [form for form in forms if not form.isprintable() and spelling.can_spell(form)]


def _in_alphabet(text: str, letters: frozenset[str]) -> str:
    """Drop the punctuation and accents that the model lacks. Other strangers stay, to be found."""
    if unknown := set(text) - letters - {" "}:
        text = text.translate({ord(each): _substitute(each) for each in unknown})
    return " ".join(text.split())


def _substitute(character: str) -> str:
    if character in _IGNORED:
        return ""
    parts = unicodedata.normalize("NFKD", character)
    return "".join(part for part in parts if not unicodedata.combining(part))
