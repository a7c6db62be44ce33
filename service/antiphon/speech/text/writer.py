"""The stage that turns a model's words into written text, for files and live streams alike."""

from collections.abc import Callable, Sequence

from antiphon.speech.text import english, other_languages
from antiphon.speech.text.disfluencies import may_be_disfluent, may_be_filler, without_disfluencies
from antiphon.speech.text.tokens import Token
from antiphon.speech.types import Word, join_words

_CONTEXT_CHARACTERS = 60  # a shorter text's language is judged with the text before it
_MOST_HELD = 40


def write(words: Sequence[Word], language: str, before: Word | None = None) -> list[Word]:
    """`before` is the word that they follow, if they start in mid-sentence."""
    previous = Token.of(before) if before else None
    context = previous.key if previous and not previous.trail else ""
    tokens = without_disfluencies([Token.of(word) for word in words], language, context)
    if language == "en":
        tokens = english.with_digits(tokens, previous)
    elif language in other_languages.LANGUAGES:
        tokens = other_languages.with_digits(tokens, language)
    return [token.to_word() for token in tokens]


def write_text(text: str, language: str) -> str:
    return join_words(write([Word(word, 0, 0, 1) for word in text.split()], language))


class TextWriter:
    """Given whole sentences, or else fed words and then finished."""

    def __init__(self, language_of: Callable[[str], str | None]) -> None:
        """`language_of` a text is asked where the words do not say."""
        self._language_of = language_of
        self._recent = ""
        self._held: list[Word] = []
        self._last: Word | None = None

    def sentence(self, words: Sequence[Word]) -> list[Word]:
        written = write(words, self._language(words))
        self._remember(words)
        return written

    def feed(self, words: Sequence[Word]) -> list[Word]:
        """The written words that nothing to come can change."""
        self._held += words
        language = self._language(self._held)
        return self._release(max(self._settled(language), len(self._held) - _MOST_HELD), language)

    def peek(self, tentative: Sequence[Word]) -> list[Word]:
        """How the text would go on, were it to end with these."""
        words = [*self._held, *tentative]
        return write(words, self._language(words), self._last)

    def finish(self) -> list[Word]:
        return self._release(len(self._held), self._language(self._held))

    def _settled(self, language: str) -> int:
        tokens = [Token.of(word) for word in self._held]
        count = len(tokens)
        while count and not tokens[count - 1].ends_sentence:
            last = tokens[count - 1]
            if may_be_disfluent(last, language) or (
                language == "en" and english.may_begin_number(last)
            ):
                count -= 1
            elif language in other_languages.LANGUAGES and (
                unfinished := other_languages.unfinished_words(tokens[:count], language)
            ):
                count -= unfinished
            else:
                break
        return count

    def _release(self, count: int, language: str) -> list[Word]:
        words, self._held = self._held[:count], self._held[count:]
        written = write(words, language, self._last)
        self._remember(words)
        return written

    def _remember(self, words: Sequence[Word]) -> None:
        if words:
            self._recent = f"{self._recent} {join_words(words)}"[-2 * _CONTEXT_CHARACTERS :]
            self._last = words[-1]

    def _language(self, words: Sequence[Word]) -> str:
        if not words:
            return ""
        if words[0].language:
            return words[0].language
        text = join_words(word for word in words if not may_be_filler(word.text))
        if len(text) < _CONTEXT_CHARACTERS:
            text = f"{self._recent} {text}"
        return self._language_of(text) or ""
