"""Groups decoded tokens into words, and spells the keywords among them as the caller did."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from antiphon_kernels.fusion.affixes import JOINERS, split_prefixes, split_suffixes
from antiphon_kernels.fusion.keywords import Keywords
from antiphon_kernels.fusion.spelling import is_punctuation
from antiphon_kernels.vocabulary import Vocabulary, join_bytes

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
    return [
        WordSpan(join_bytes(word[0]), token_at[word.start()], token_at[word.end() - 1])
        for word in matches
    ]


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
    spelling = keywords.models.spelling
    normalized = spelling.normalize(" ".join(words)).split(" ")
    matches: list[tuple[int, int, str]] = []
    free = 0  # the first word past the last match
    for start, word in enumerate(normalized):
        has_affix = spelling.joins_affixes and not JOINERS.isdisjoint(word)
        if start < free or not (has_affix or word in keywords.word_prefixes):
            continue
        for prefix, first in split_prefixes(words[start]) if has_affix else [("", words[start])]:
            end, written, may_go_on = _longest_match(words, start, first, keywords)
            if more_follow and may_go_on:
                return matches, start
            if written:
                matches.append((start, end, prefix + written))
                free = end
                break
    return matches, len(words)


def _longest_match(
    words: list[str], start: int, first: str, keywords: Keywords
) -> tuple[int, str, bool]:
    """Its end and its text, if any, and whether further words could make a longer one.

    `first` is the word at `start`, less any prefix.
    """
    spelling, before, end, text = keywords.models.spelling, "", start, ""
    for index in range(start, len(words)):
        word = first if index == start else words[index]
        for stem, suffix in split_suffixes(word) if spelling.joins_affixes else [(word, "")]:
            if written := keywords.written.get(before + spelling.normalize(stem)):
                end, text = index + 1, _punctuate(written, first, stem) + suffix
                break
        phrase = before + spelling.normalize(word)
        if not keywords.word_prefixes.get(phrase):
            return end, text, False
        before = phrase + " "
    return end, text, True


def _punctuate(written: str, first: str, last: str) -> str:
    """Keep the punctuation that the model put around a keyword."""
    opening = "".join(takewhile(is_punctuation, first))
    closing = "".join(takewhile(is_punctuation, reversed(last)))[::-1]
    return opening + written.removeprefix(opening).removesuffix(closing) + closing
