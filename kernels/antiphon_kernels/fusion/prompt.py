"""Finds the keywords in a prompt: all its items if it is a list, its rare words if it is prose."""

import re
import unicodedata
from functools import cache
from typing import NamedTuple

from antiphon_kernels.fusion.keywords import DEFAULT_WEIGHT
from antiphon_kernels.lm import load_builtin
from antiphon_kernels.text import german
from antiphon_kernels.text.lists import SEPARATOR

# Unigram log-probabilities in the built-in LM.
_RARE = -12.5  # less than about four words in a million
_UNCOMMON = -10.0  # less than about one in 20,000
_FUNCTION_WORD = -7.0  # more than about one in a thousand

_RARE_WORD_LENGTHS = range(4, 61)
_LONG_WORD = 15  # letters: rare in any language
_MAX_ITEM_WORDS = 6  # words, at most
_MAX_ITEM_LENGTH = 200  # characters
_PROSE_WEIGHT = 0.5  # prose only hints at what will be said, and may hold earlier mistakes

_HEADING = re.compile(r"\A[^,;:\r\n]*:(?=\s)")  # "Glossary:"
_ITEM_OPENING = re.compile(r"\A(?:[-*]|\d+[.)]|and|or)\s+")
_WORD = re.compile(r"\w+(?:(?:['’-]|(?<=\d)\.(?=\d))\w+)*")
_INITIALS = re.compile(r"\.[^\W\d]\.\Z")
_SENTENCE_ENDS = re.compile(r"[.?!…]+\s|\n")
_STOPS = tuple(".?!…")


class PromptKeywords(NamedTuple):
    weights: dict[str, float]
    plain: frozenset[str]  # those whose letter case means nothing, and is not to be copied


def prompt_keywords(prompt: str, model_has_case: bool = False) -> PromptKeywords:
    """A model that has both cases keeps its own for a word that prose has in lower case."""
    text = unicodedata.normalize("NFC", prompt).lstrip("\ufeff").strip()
    if not text:  # keywords alone need no English LM
        return PromptKeywords({}, frozenset())
    items = _items(text)
    if _is_list(items) and not (_is_short_sentence(text, items) or _is_foreign_prose(text, items)):
        return PromptKeywords(dict.fromkeys(items, DEFAULT_WEIGHT), frozenset())

    rare, cased = {}, set()
    is_written_out = not text.islower() or text.endswith(_STOPS)  # unlike "git npm kubectl"
    mostly_foreign = _foreignness(_WORD.findall(text)) > 1
    for sentence in _SENTENCE_ENDS.split(text):
        words = _WORD.findall(sentence)
        is_foreign = is_written_out and _foreignness(words) + 2 * mostly_foreign > 1
        names = _foreign_names(words) if is_foreign else None
        for place, word in enumerate(words):
            if _is_rare(word) if names is None else word in names:
                rare[word] = _PROSE_WEIGHT
                if model_has_case and word.islower():
                    continue
                if place or not word.istitle() or word.lower() not in _frequencies():
                    cased.add(word)
    single_case = text.isupper() or text.islower()
    return PromptKeywords(rare, frozenset(rare if single_case else rare.keys() - cased))


def _items(text: str) -> list[str]:
    parts = SEPARATOR.split(_HEADING.sub("", text))
    items = [_ITEM_OPENING.sub("", " ".join(part.split())).strip('"“”[] ') for part in parts]
    items = [item for item in items if _WORD.search(item)]
    if items and not _INITIALS.search(items[-1]):  # the list's own full stop, not that of "U.S."
        items[-1] = items[-1].removesuffix(".")
    return items


def _is_list(items: list[str]) -> bool:
    """Prose has commas too, but between them it runs long or is full of little words."""
    if len(items) < 2 or max(map(len, items)) > _MAX_ITEM_LENGTH:
        return False
    if 10 * sum(item.count(" ") >= _MAX_ITEM_WORDS for item in items) > len(items):
        return False
    words, frequencies = _WORD.findall(" ".join(items).lower()), _frequencies()
    return 3 * sum(frequencies.get(word, _RARE) > _FUNCTION_WORD for word in words) <= len(words)


def _is_short_sentence(text: str, items: list[str]) -> bool:
    """Like "Okay, thanks, goodbye!": one capital, a stop, and nothing rare."""
    in_sentence_case = items[0][0].isupper() and all(item[0].islower() for item in items[1:])
    return (
        in_sentence_case and text.endswith(_STOPS) and not any(map(_is_rare, _WORD.findall(text)))
    )


def _is_foreign_prose(text: str, items: list[str]) -> bool:
    """Its clauses begin in lower case, unlike the names in "Jan van Eyck, Leonardo da Vinci."."""
    clauses = [item for item in items if " " in item]
    return (
        text.endswith(_STOPS)
        and any(clause[0].islower() for clause in clauses)
        and _foreignness(_WORD.findall(" ".join(clauses))) > 1
    )


def _foreignness(words: list[str]) -> int:
    """How many more little or accented words that English lacks than function words that it has."""
    frequencies, balance = _frequencies(), 0
    for place, word in enumerate(words):
        if word.isalpha() and (word.islower() or not place):
            frequency = frequencies.get(word.lower(), _RARE)
            is_telling = len(word) < 4 or not word.isascii()
            balance += (is_telling and frequency < _UNCOMMON) - (frequency > _FUNCTION_WORD)
    return balance


def _foreign_names(words: list[str]) -> set[str]:
    """With no frequencies to go by: what is long, or has a digit or a telling capital."""
    nouns = german.common_nouns(words)
    return {
        word
        for place, word in enumerate(words)
        if _is_rare(word)
        and word.lower() != word.upper()  # a script with no case may have no spaces either
        and (
            len(word) >= _LONG_WORD
            or any(each.isupper() or each.isdigit() for each in word[1:])
            or (place and word[0].isupper() and word not in nouns)
        )
    }


def _is_rare(word: str) -> bool:
    if any(map(str.isdigit, word)):  # "B12" is a name, and "1990s" is not
        return word[0].isalpha() and len(word) < _RARE_WORD_LENGTHS.stop
    if len(word) not in _RARE_WORD_LENGTHS:
        return False
    parts = word.lower().replace("’", "'").split("-")
    return any(_frequencies().get(part, _RARE) <= _RARE for part in parts)


@cache
def _frequencies() -> dict[str, float]:
    lm = load_builtin()
    return dict(zip(lm.words, lm.unigrams.tolist(), strict=True))
