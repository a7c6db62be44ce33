"""Word errors between references and transcripts. Needs only rapidfuzz."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from rapidfuzz.distance import Levenshtein

Words = Sequence[str]
KeywordOutcome = Literal["hit", "miss", "false_alarm"]


def plain_words(text: str) -> list[str]:
    """The words of a text in lower case, with no punctuation but apostrophes inside them."""
    folded = unicodedata.normalize("NFKC", text).lower().replace("’", "'")
    kept = "".join(c if c == "'" or unicodedata.category(c)[0] in "LMN" else " " for c in folded)
    return re.sub(r"(?<!\S)'+|'+(?!\S)", "", kept).split()


@dataclass
class WordErrors:
    """Totals over any number of utterances."""

    words: int = 0
    substitutions: int = 0
    insertions: int = 0
    deletions: int = 0
    keywords: int = 0  # how often one was said
    keywords_found: int = 0
    false_keywords: int = 0  # how often one was written but not said
    other_errors: int = 0  # errors that involve no word of a keyword
    # Each run of errors as (said, written), so "kubernetes" as "cooper netties" is one entry.
    confusions: Counter[tuple[str, str]] = field(default_factory=Counter)
    keyword_confusions: Counter[tuple[str, str]] = field(default_factory=Counter)  # some of those

    @property
    def errors(self) -> int:
        return self.substitutions + self.insertions + self.deletions

    @property
    def wer(self) -> float:
        """The word error rate, in per cent."""
        return 100 * self.errors / max(1, self.words)

    def add(
        self, said: Words, written: Words, keywords: Iterable[Words] = ()
    ) -> list[tuple[tuple[str, ...], KeywordOutcome]]:
        """Count one utterance, and give what became of each keyword that was said or written.

        A keyword is found if all its words are right, in their place.
        """
        phrases = {tuple(phrase) for phrase in keywords if phrase}
        said_spans, written_spans = _spans(said, phrases), _spans(written, phrases)
        in_said = {index for span in said_spans for index in span}
        in_written = {index for span in written_spans for index in span}

        numbers: dict[str, int] = {}  # rapidfuzz would compare words by their hashes alone
        edits = Levenshtein.editops(
            [numbers.setdefault(word, len(numbers)) for word in said],
            [numbers.setdefault(word, len(numbers)) for word in written],
        )
        self.words += len(said)
        for edit in edits:
            self.substitutions += edit.tag == "replace"
            self.insertions += edit.tag == "insert"
            self.deletions += edit.tag == "delete"
            self.other_errors += (
                edit.dest_pos not in in_written
                if edit.tag == "insert"
                else edit.src_pos not in in_said
            )

        partner: dict[int, int] = {}  # of each word that is right, its place in `written`
        start = written_start = 0
        for block in edits.as_matching_blocks():  # the last one is empty, and at the end
            run = (" ".join(said[start : block.a]), " ".join(written[written_start : block.b]))
            if any(run):
                self.confusions[run] += 1
            if in_said.intersection(range(start, block.a)):
                self.keyword_confusions[run] += 1
            start, written_start = block.a + block.size, block.b + block.size
            partner.update(zip(range(block.a, start), range(block.b, written_start), strict=True))

        unmatched, outcomes = set(written_spans), list[tuple[tuple[str, ...], KeywordOutcome]]()
        for span in said_spans:
            place = tuple(partner.get(index, -1) for index in span)
            outcomes.append(
                (tuple(said[at] for at in span), "hit" if place in unmatched else "miss")
            )
            unmatched.discard(place)
        outcomes += [
            (tuple(written[at] for at in span), "false_alarm") for span in sorted(unmatched)
        ]
        self.keywords += len(said_spans)
        self.keywords_found += len(written_spans) - len(unmatched)
        self.false_keywords += len(unmatched)
        return outcomes


def _spans(words: Words, phrases: set[tuple[str, ...]]) -> list[tuple[int, ...]]:
    """The places of the words of each occurrence of a phrase."""
    return [
        tuple(range(start, start + length))
        for length in {len(phrase) for phrase in phrases}
        for start in range(len(words) - length + 1)
        if tuple(words[start : start + length]) in phrases
    ]


def count_errors(
    references: Iterable[str],
    transcripts: Iterable[str],
    keywords: Iterable[Iterable[str]] | None = None,
) -> WordErrors:
    """Compare texts in pairs, whatever their case and punctuation. Each has its own keywords."""
    total = WordErrors()
    lists = iter(keywords or ())
    for reference, transcript in zip(references, transcripts, strict=True):
        phrases = map(plain_words, next(lists, ()))
        total.add(plain_words(reference), plain_words(transcript), phrases)
    return total
