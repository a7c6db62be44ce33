"""Compares transcripts with a manifest's references by what is said, not by how it is written."""

from collections.abc import Sequence
from functools import cache

from antiphon.evaluation.manifest import ManifestClip
from antiphon.evaluation.wer import WordErrors, plain_words
from antiphon_kernels.text.normalizer import ENGLISH_ALPHABET, Normalizer

_MOSTLY = 0.995


class TranscriptScorer:
    """Case and punctuation never count. In English, "Mr. Li paid $5" is read out first."""

    def __init__(self, clips: Sequence[ManifestClip]) -> None:
        letters = [c for clip in clips for c in clip.text if c.isalpha()]
        is_english = sum(map(str.isascii, letters)) >= _MOSTLY * len(letters)
        self._normalizer = Normalizer(ENGLISH_ALPHABET, "lower") if is_english else None
        self._words = cache(self._split)  # tuning sees the same texts many times

    def add(self, errors: WordErrors, clip: ManifestClip, transcript: str) -> None:
        errors.add(self._words(clip.text), self._words(transcript), map(self._words, clip.keywords))

    def count(self, clip: ManifestClip, transcript: str) -> int:
        """The word errors in one transcript."""
        errors = WordErrors()
        errors.add(self._words(clip.text), self._words(transcript))
        return errors.errors

    def length(self, clip: ManifestClip) -> int:
        return len(self._words(clip.text))

    def _split(self, text: str) -> list[str]:
        if self._normalizer:
            text = " ".join(word for words in self._normalizer.sentences(text) for word in words)
        return plain_words(text)
