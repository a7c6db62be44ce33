"""Finds where one transcript left off in another of the same audio."""

from collections.abc import Sequence

from antiphon.speech.types import Word

_SLACK_SECONDS = 0.25  # two passes over one word may place it this far apart


def words_after(last: Word | None, words: Sequence[Word], until: float) -> list[Word]:
    """Those of `words` that come after `until`, up to which words were sent, ending with `last`.

    Times alone would lose or repeat a short word, so they decide only if the text does not.
    """
    if last is not None and until - last.end <= _SLACK_SECONDS:
        distances = {
            index: abs(word.start - last.start)
            for index, word in enumerate(words)
            if abs(word.start - last.start) <= _SLACK_SECONDS and is_same_word(word, last)
        }
        if distances:
            return list(words[min(distances, key=distances.__getitem__) + 1 :])
    return [word for word in words if (word.start + word.end) / 2 > until]


def is_same_word(one: Word, other: Word) -> bool:
    return bare_text(one) == bare_text(other)


def bare_text(word: Word) -> str:
    """Without its letter case and punctuation."""
    return "".join(filter(str.isalnum, word.text)).casefold()
