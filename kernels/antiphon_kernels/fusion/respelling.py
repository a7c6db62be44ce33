"""Groups decoded tokens into words, and spells the keywords among them as the caller did."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from antiphon_kernels.fusion.keywords import Keywords
from antiphon_kernels.fusion.spelling import is_punctuation
from antiphon_kernels.vocabulary import Vocabulary

_WORD = re.compile(r"\S+")


class WordSpan(NamedTuple):
    """A word, and the places in the token sequence of its first and last token."""

    text: str
    first: int
    last: int
    is_keyword: bool = False


def split_words(tokens: Sequence[int], vocab: Vocabulary) -> list[WordSpan]:
    pieces = [vocab.spellings[token] for token in tokens]
    token_at = [index for index, piece in enumerate(pieces) for _ in piece]
    matches = _WORD.finditer("".join(pieces))
    return [WordSpan(word[0], token_at[word.start()], token_at[word.end() - 1]) for word in matches]


def respell(
    words: list[WordSpan], keywords: Keywords | None, more_follow: bool = False
) -> list[WordSpan]:
    """Rewrite keywords. If `more_follow`, stop before what may yet prove to begin a phrase."""
    if not keywords:
        return words
    texts = [word.text for word in words]
    matches, decided = _find_keywords(texts, keywords, more_follow)
    words = words[:decided]
    for start, end, text in reversed(matches):
        matched, parts = words[start:end], text.split(" ")
        if len(parts) == len(matched):
            pairs = zip(parts, matched, strict=True)
            words[start:end] = [WordSpan(part, old.first, old.last, True) for part, old in pairs]
        else:
            words[start:end] = [WordSpan(text, matched[0].first, matched[-1].last, True)]
    return words


def respell_text(text: str, keywords: Keywords | None) -> str:
    """The text of what `respell` gives, for less work."""
    if not keywords:
        return text
    words = text.split()
    for start, end, written in reversed(_find_keywords(words, keywords, False)[0]):
        words[start:end] = [written]
    return " ".join(words)


def _find_keywords(
    words: list[str], keywords: Keywords, more_follow: bool
) -> tuple[list[tuple[int, int, str]], int]:
    """Matches as (start, end, new text), leftmost and longest first; and how far they are sure."""
    normalized = keywords.models.spelling.normalize(" ".join(words)).split(" ")
    matches: list[tuple[int, int, str]] = []
    free = 0  # the first word past the last match
    for start in [index for index, word in enumerate(normalized) if word in keywords.word_prefixes]:
        if start < free:
            continue
        end, phrase, written = start + 1, normalized[start], None
        while phrase in keywords.word_prefixes:
            if phrase in keywords.written:
                free, written = end, keywords.written[phrase]
            if end == len(words):
                if more_follow and keywords.word_prefixes[phrase]:
                    return matches, start
                break
            phrase, end = f"{phrase} {normalized[end]}", end + 1
        if written:
            matches.append((start, free, _punctuate(written, words[start], words[free - 1])))
    return matches, len(words)


def _punctuate(written: str, first: str, last: str) -> str:
    """Keep the punctuation that the model put around a keyword."""
    opening = "".join(takewhile(is_punctuation, first))
    closing = "".join(takewhile(is_punctuation, reversed(last)))[::-1]
    return opening + written.removeprefix(opening).removesuffix(closing) + closing
