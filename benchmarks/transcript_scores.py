"""Scores transcripts as published results are scored: after Whisper's normalisers."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from whisper_normalizer.basic import BasicTextNormalizer
from whisper_normalizer.english import EnglishTextNormalizer

from antiphon.evaluation.manifest import ManifestClip
from antiphon.evaluation.wer import WordErrors, plain_words
from benchmarks.manifests import rows_by_clip

_ENGLISH, _BASIC = EnglishTextNormalizer(), BasicTextNormalizer()


class KeywordCounts(NamedTuple):
    found: int
    said: int
    false: int  # written more often than said

    def __str__(self) -> str:
        return f"{self.found} of {self.said}, {self.false} false"


@cache
def normalized_words(text: str, language: str = "en") -> tuple[str, ...]:
    return tuple((_ENGLISH if language == "en" else _BASIC)(text).split())


def word_error_rate(
    references: Sequence[str], transcripts: Sequence[str], language: str = "en"
) -> float:
    """In per cent."""
    errors = WordErrors()
    for said, written in zip(references, transcripts, strict=True):
        errors.add(normalized_words(said, language), normalized_words(written, language))
    return errors.wer


def count_keywords(
    references: Sequence[str], transcripts: Sequence[str], lists: Sequence[Sequence[str]]
) -> KeywordCounts:
    """Count each clip's keywords in what was said and in what was written, wherever they stand."""
    found = total = false = 0
    for reference, transcript, phrases in zip(references, transcripts, lists, strict=True):
        texts = [normalized_words(text) for text in (reference, transcript)]
        for phrase in set(map(normalized_words, phrases)) - {()}:
            said, written = (_occurrences(phrase, words) for words in texts)
            found, total = found + min(said, written), total + said
            false += max(0, written - said)
    return KeywordCounts(found, total, false)


def _rare_word_recall(
    transcripts: Sequence[str], rare_words: Sequence[Sequence[str]]
) -> tuple[int, int]:
    """How many of the clips' rare words were written letter for letter, and how many there are."""
    found = [
        " ".join(plain_words(word)) in plain_words(transcript)
        for transcript, words in zip(transcripts, rare_words, strict=True)
        for word in words
    ]
    return sum(found), len(found)


def score_keywords(
    clips: Sequence[ManifestClip], transcripts: Sequence[str], lists: Path | None
) -> KeywordCounts:
    """Where the file of `lists` names each clip's `rare_words`, those are the ones to find."""
    references = [clip.text for clip in clips]
    counts = count_keywords(references, transcripts, [clip.keywords for clip in clips])
    rows = rows_by_clip(lists) if lists and lists.suffix == ".jsonl" else {}
    rare = [rows.get(clip.name, {}).get("rare_words", []) for clip in clips]
    if any(rare):
        return KeywordCounts(*_rare_word_recall(transcripts, rare), counts.false)
    return counts


def print_scores(
    name: str, clips: Sequence[ManifestClip], transcripts: Sequence[str], lists: Path | None
) -> None:
    wer = word_error_rate([clip.text for clip in clips], transcripts)
    print(f"{name:18}{wer:6.2f}   {score_keywords(clips, transcripts, lists)}", flush=True)


def _occurrences(phrase: tuple[str, ...], words: tuple[str, ...]) -> int:
    return sum(words[start : start + len(phrase)] == phrase for start in range(len(words)))
