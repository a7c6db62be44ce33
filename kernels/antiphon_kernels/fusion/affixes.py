"""What written text joins to a keyword: "Risdon's", "l'Oréal", "non-GAAP", "Linux-based"."""

import re
import unicodedata
from collections.abc import Iterator

JOINERS = frozenset("'-")

_SUFFIX = re.compile(r"-|'s?(?!\w)", re.IGNORECASE)
_ELIDES_BEFORE = frozenset("aeiouyhœæ")
_SHORTEST_AFTER_ELISION = 3  # or "we're" and "ma'am" would hold keywords


def may_follow_elision(text: str) -> bool:
    first = unicodedata.normalize("NFD", text[:1].lower())[:1]
    return len(text) >= _SHORTEST_AFTER_ELISION and first in _ELIDES_BEFORE


def split_prefixes(word: str) -> Iterator[tuple[str, str]]:
    """The word with no prefix, then with each one that may stand before a keyword."""
    yield "", word
    for at, letter in enumerate(word[:-1]):
        prefix, rest = word[: at + 1], word[at + 1 :]
        if letter == "-" or (letter == "'" and (at == 0 or may_follow_elision(rest))):
            yield prefix, rest


def split_suffixes(word: str) -> Iterator[tuple[str, str]]:
    """The word with no suffix, then with each one that may follow a keyword, shortest first."""
    yield word, ""
    for suffix in reversed(list(_SUFFIX.finditer(word, 1))):
        yield word[: suffix.start()], word[suffix.start() :]
