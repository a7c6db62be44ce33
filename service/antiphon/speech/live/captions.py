"""Which of an utterance's words to send, and when. No I/O."""

from collections.abc import Iterable, Sequence

from antiphon.speech.text.writer import TextWriter
from antiphon.speech.types import Word
from antiphon.speech.word_matching import words_after


class CaptionMerger:
    """Merges previewed and final words into deltas that never go back, repeat or leave a hole."""

    def __init__(self, writer: TextWriter, is_written: bool) -> None:
        """It is given verbatim words. If `is_written`, a number is sent only once it is whole."""
        self._writer, self.is_written = writer, is_written
        self._text = ""  # the deltas so far
        self._last: Word | None = None  # the last word that was taken
        self._until = -1.0  # where it ends
        self._hole_until: float | None = None  # previews skipped the audio before this
        self._held: list[Word] = []  # stable words that wait for the hole to be filled

    def skip_to(self, seconds: float) -> None:
        self._hole_until, self._held = seconds, []

    def add_stable(self, words: Iterable[Word]) -> str:
        """Take words from a preview, and return the delta, which may be empty."""
        if self._hole_until is None:
            return self._append(words)
        self._held += words
        return ""

    def add_final(self, words: Iterable[Word]) -> str:
        """Take words from the final pass, and return the delta, which may be empty."""
        delta = self._append(words)
        if self._hole_until is not None and self._until > self._hole_until:
            self._hole_until, held, self._held = None, self._held, []
            delta += self._append(held)
        return delta

    def conclude(self, words: Iterable[Word]) -> str:
        """Take the last words of the final pass, and return the last delta."""
        self._held = []
        return self._append(words) + self._extend(self._writer.finish())

    def partial(self, unstable: Sequence[Word]) -> str:
        words = words_after(self._last, [*self._held, *unstable], self._until)
        words = self._writer.peek(words) if self.is_written else self._writer.peek(()) + words
        return "".join([self._text, *(word.spaced for word in words)]).strip()

    def _append(self, words: Iterable[Word]) -> str:
        if new := words_after(self._last, list(words), self._until):
            self._last, self._until = new[-1], new[-1].end
        return self._extend(
            self._writer.feed(new) if self.is_written else self._writer.finish() + new
        )

    def _extend(self, words: Iterable[Word]) -> str:
        delta = "".join(word.spaced for word in words)
        delta = delta if self._text else delta.lstrip()
        self._text += delta
        return delta
