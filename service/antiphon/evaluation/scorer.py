"""Compares transcripts with a manifest's references by what is said, not by how it is written."""

import re
from collections.abc import Sequence
from functools import cache, partial

from antiphon.evaluation.manifest import ManifestClip
from antiphon.evaluation.wer import KeywordOutcome, WordErrors, plain_words
from antiphon.speech.language_id import detector_for
from antiphon.speech.text import other_languages
from antiphon.speech.text.writer import write_text
from antiphon_kernels.text import english
from antiphon_kernels.text.normalizer import ENGLISH_ALPHABET, Normalizer
from antiphon_kernels.text.scripts import space_out

_MOSTLY = 0.995
_NOT_LATIN = re.compile(r"((?<!\S)\S*[^\W\0-\u02ff\u1e00-\u1eff]\S*)")  # a word in another script


class TranscriptScorer:
    """Case, punctuation, fillers and stutters never count, nor whether a number is in digits.

    In English, "Mr. Li paid $5" is read out first. In a script with no spaces, letters are counted.
    """

    def __init__(self, clips: Sequence[ManifestClip]) -> None:
        self._mostly_foreign = _is_foreign(" ".join(clip.text for clip in clips))
        self._normalizer = Normalizer(ENGLISH_ALPHABET, "lower")
        self._words = cache(self._split)  # tuning sees the same texts many times
        self._language = cache(self._language_of)

    def add(
        self, errors: WordErrors, clip: ManifestClip, transcript: str
    ) -> list[tuple[str, KeywordOutcome]]:
        """Gives what became of each of the clip's keywords that was said or written."""
        words = partial(self._words, self._language(clip.text))
        terms = {tuple(words(term)): term for term in reversed(clip.keywords)}
        outcomes = errors.add(words(clip.text), words(transcript), terms)
        return [(terms[phrase], outcome) for phrase, outcome in outcomes]

    def count(self, clip: ManifestClip, transcript: str) -> int:
        """The word errors in one transcript."""
        words = partial(self._words, self._language(clip.text))
        errors = WordErrors()
        errors.add(words(clip.text), words(transcript))
        return errors.errors

    def length(self, clip: ManifestClip) -> int:
        return len(self._words(self._language(clip.text), clip.text))

    def _language_of(self, reference: str) -> str:
        if english.is_its_text(reference) or not (self._mostly_foreign or _is_foreign(reference)):
            return "en"
        return detector_for(tuple(sorted(other_languages.LANGUAGES))).detect(reference) or ""

    def _split(self, language: str, text: str) -> list[str]:
        """The second round sees no punctuation, which only one of the two texts may have."""
        for _ in range(2):
            text = write_text(text, language)
            if language == "en":
                parts = _NOT_LATIN.split(text)  # the normaliser would drop every second part
                parts[::2] = map(self._read_out, parts[::2])
                text = " ".join(parts)
            text = " ".join(plain_words(text))
        return space_out(text).split()

    def _read_out(self, text: str) -> str:
        return " ".join(word for words in self._normalizer.sentences(text) for word in words)


def _is_foreign(text: str) -> bool:
    """Names and a borrowed word do not make it so, nor does anything among English words."""
    letters = [c for c in text if c.isalpha()]
    plain = sum(map(str.isascii, letters))
    if english.is_its_text(text) or plain >= _MOSTLY * len(letters):
        return False
    words = {word for word in re.findall(r"\w+", text) if not (word.isascii() or word.istitle())}
    return len(words) > 1 or 2 * plain < len(letters)
