"""Puts the transcripts of a recording's windows on its time line, and joins those that overlap."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from antiphon.speech.recognizer import DecodeConfig, DecodedWords, Hypothesis, Window
from antiphon.speech.types import Word
from antiphon.speech.whisper.hallucinations import is_guess
from antiphon.speech.whisper.transcriber import ClipTranscript, Transcriber
from antiphon.speech.word_matching import words_after

_PAUSE_SECONDS = 0.2  # no word has a longer one within it
_SHORTEST_WORD_SECONDS = 0.02


class WhisperWindowDecoder:
    """Each window is transcribed by itself, so no mistake, loop or shift in time spreads."""

    def __init__(self, transcriber: Transcriber, sample_rate: int, offset: float) -> None:
        self._transcriber, self._rate, self._offset = transcriber, sample_rate, offset
        self._seam: float | None = None  # where the last window stopped, if it was not at a pause
        self._last: Word | None = None

    def decode(
        self, window: Window, encoding: ClipTranscript | Tensor | None, config: DecodeConfig
    ) -> DecodedWords:
        if isinstance(encoding, Tensor):
            [encoding] = self._transcriber.transcribe([window.samples], [config], [encoding])
        hypotheses = self._unless_guessed(encoding, window) or [Hypothesis([], 0.0)]
        endings = [each._replace(words=self._placed(each.words, window)) for each in hypotheses]
        words, self._seam = list(endings[0].words), None
        if window.next_start is None:
            return DecodedWords(words, endings)
        if window.next_start < window.end:
            self._seam = self._seconds((window.next_start + window.end) / 2)
            words = [word for word in words if (word.start + word.end) / 2 <= self._seam]
        self._last = words[-1] if words else None
        return DecodedWords(words)

    def _unless_guessed(
        self, transcript: ClipTranscript | None, window: Window
    ) -> list[Hypothesis]:
        if transcript is None:
            return []
        runs = [(end - start) / self._rate for start, end in window.speech]
        language = max(transcript.languages.values(), default=0.0)
        return (
            []
            if is_guess(transcript.hypotheses[0].words, language, runs)
            else transcript.hypotheses
        )

    def _placed(self, words: Sequence[Word], window: Window) -> list[Word]:
        start, end = self._seconds(window.start), self._seconds(window.start + len(window.samples))
        speech: list[tuple[float, float]] = []
        for first, last in (map(self._seconds, span) for span in window.speech):
            goes_on = speech and first - speech[-1][1] <= _PAUSE_SECONDS
            speech.append((speech.pop()[0] if goes_on else first, last))
        placed = []
        for word in words:
            first, last = _spoken_part(start + word.start, start + word.end, speech)
            last = min(max(last, first + _SHORTEST_WORD_SECONDS), end)
            placed.append(replace(word, start=round(first, 3), end=round(last, 3)))
        return placed if self._seam is None else words_after(self._last, placed, self._seam)

    def _seconds(self, sample: float) -> float:
        return self._offset + sample / self._rate


def _spoken_part(
    start: float, end: float, speech: Sequence[tuple[float, float]]
) -> tuple[float, float]:
    """The alignment gives every frame to some token, and so a pause to a word beside it."""
    parts = [(max(start, a), min(end, b)) for a, b in speech if a < end and start < b]
    return max(parts, key=lambda part: part[1] - part[0], default=(start, end))
