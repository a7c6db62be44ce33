"""Keywords and a prompt for recognition, taken from a conversation's text."""

import re
from collections.abc import Iterable

from antiphon.config import Limits
from antiphon_kernels.text import german

_CONTEXT_CHARACTERS = 20_000
_MOST_NAMES = 100
_SHORTEST_NAME = 4
_WORD = re.compile(r"[^\W\d_]+(?:-[^\W\d_]+)*")
_SENTENCE_END = re.compile(r"(?<!\b[DM][rs])(?<!\bMrs)(?<!\bProf)[.?!]\s|\n")


def context_hints(
    said: Iterable[str], keywords: int, limits: Limits
) -> tuple[list[str], str | None]:
    """The names in what was `said`, to add to so many keywords, and a prompt for its rare words."""
    most = min(_CONTEXT_CHARACTERS, limits.keywords * limits.keyword_length)
    context = ". ".join(filter(None, said))[-most:]  # short lines would be taken for a list
    room = min(_MOST_NAMES, max(0, limits.keywords - keywords))
    names = [name for name in find_names(context) if len(name) <= limits.keyword_length]
    return names[:room], context or None


def find_names(text: str) -> list[str]:
    """Words that have a capital with no other cause, and never lack it. The latest come first."""
    known = set(_WORD.findall(text))
    names: list[str] = []
    for sentence in _SENTENCE_END.split(text):
        words = _WORD.findall(sentence)
        is_heading = len(words) > 3 and not any(word.islower() for word in words)
        nouns = german.common_nouns(words)
        names += (
            word
            for word in ([] if is_heading else words[1:])
            if len(word) >= _SHORTEST_NAME
            and word[0].isupper()
            and not (word.isupper() or word.lower() in known or word in nouns)
        )
    return list(dict.fromkeys(reversed(names)))
