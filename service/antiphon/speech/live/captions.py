"""Which of an utterance's words to send, and when. No I/O."""

from collections.abc import Iterable, Sequence

from antiphon.speech.types import Word


class CaptionMerger:
    """Merges previewed and final words into deltas that never go back, repeat or leave a hole."""

    def __init__(self) -> None:
        self._text = ""  # the deltas so far
        self._until = -1.0  # where their last word ends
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
        return self._append(words)

    def partial(self, unstable: Sequence[Word]) -> str:
        words = [word.text for word in (*self._held, *unstable) if self._is_new(word)]
        return " ".join([self._text, *words]).strip()

    def _append(self, words: Iterable[Word]) -> str:
        before = len(self._text)
        for word in words:
            if self._is_new(word):
                self._text += f" {word.text}" if self._text else word.text
                self._until = word.end
        return self._text[before:]

    def _is_new(self, word: Word) -> bool:
        return (word.start + word.end) / 2 > self._until
