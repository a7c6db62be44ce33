"""Timing a text by recognised words. Recognised word number N lasts from N to N + 0.8 seconds."""

import random
import tracemalloc
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from antiphon.errors import InvalidRequest
from antiphon.speech.alignment.script import Script
from antiphon.speech.alignment.timing import align
from antiphon.speech.types import Segment, Word, join_words

FIRST = "The morning train was late again."
SECOND = "The guard said that nothing could be done."
THIRD = "The river was high and the path was under water."
OTHER = "The price of the wheat was fixed by the committee."


def segments_of(text, *heard, language="en"):
    places = iter(range(10**6))
    recognised = [
        Segment(tuple(Word(word, n := next(places), n + 0.8, 0.9) for word in sentence.split()))
        for sentence in heard
    ]
    return align(Script(text, language), recognised, next(places) + 1)


def aligned(text, *heard, **options):
    return [word for segment in segments_of(text, *heard, **options) for word in segment.words]


def starts(words):
    return [round(word.start, 2) for word in words]


def test_the_text_is_kept_as_it_was_written():
    text = "“Dr. O’Neil — she paid $25,” he said…  (in 1990)."
    words = aligned(text, "doctor o'neil she paid twenty five dollars he said in nineteen ninety")
    assert [word.text for word in words] == text.split()
    assert starts(words) == [0, 1, 1.8, 2, 3, 4, 7, 8, 9, 10]
    assert (words[5].end, words[-1].end) == (6.8, 11.8)
    assert {word.confidence for word in words} == {1}


@pytest.mark.parametrize("place", range(4))
def test_an_added_sentence_has_low_confidence_and_moves_nothing(place):
    sentences = [FIRST, SECOND, THIRD]
    words = aligned(" ".join([*sentences[:place], OTHER, *sentences[place:]]), *sentences)
    first = len(" ".join(sentences[:place]).split())
    added, spoken = words[first : first + 10], words[:first] + words[first + 10 :]
    assert starts(spoken) == list(range(24))
    assert ({w.confidence for w in spoken}, {w.confidence for w in added}) == ({1}, {0})


@pytest.mark.parametrize(
    ("kept", "expected"),
    [
        ((SECOND, THIRD), [*range(6, 24)]),
        ((FIRST, THIRD), [*range(6), *range(14, 24)]),
        ((FIRST, SECOND), [*range(14)]),
        ((SECOND,), [*range(6, 14)]),
    ],
)
def test_a_missing_sentence_moves_nothing(kept, expected):
    assert starts(aligned(" ".join(kept), FIRST, SECOND, THIRD)) == expected


def test_a_sentence_in_place_of_another_takes_its_time_with_low_confidence():
    words = aligned(f"{FIRST} {OTHER} {THIRD}", FIRST, SECOND, THIRD)
    assert starts(words[:6] + words[16:]) == [*range(6), *range(14, 24)]
    assert (words[6].start, words[15].end) == (6, 13.8)
    assert max(word.confidence for word in words[7:16]) < 0.5


def test_a_misheard_word_takes_the_time_of_what_was_heard():
    words = aligned(
        "She takes apixaban every air plane day.", "She takes a pixie bun every airplane day"
    )
    assert [(word.start, word.end) for word in words[2:4]] == [(2, 4.8), (5, 5.8)]
    assert 0.5 <= words[2].confidence < 1
    assert starts(words[4:]) == [6, 6.3, 7]


def test_a_misheard_word_beside_missing_text_stays_with_its_sentence():
    words = aligned(f"{FIRST} Okafor said it was high.", FIRST, SECOND, "Uh cover said it was high")
    assert 14 <= words[6].start < words[6].end <= 16


def test_scripts_with_no_spaces_are_timed_by_the_letter():
    text = "他说：「用GPU更快。」好 的"
    words = aligned(text, "他说 用 GPU 更快 好的", language="zh")
    assert join_words(words) == text
    assert [word.text for word in words] == [
        "他",
        "说：",
        "「用",
        "GPU",
        "更",
        "快。」",
        "好",
        "的",
    ]
    assert starts(words) == [0, 0.4, 1, 2, 3, 3.4, 4, 4.4]


def test_lines_of_their_own_are_segments_and_wrapped_ones_are_not():
    text = "Row your boat\nGently down\nthe stream\n\nlife is a dream"
    found = segments_of(text, text)
    assert [s.text for s in found] == ["Row your boat", "Gently down the stream", "life is a dream"]


@pytest.mark.parametrize("text", ["", " \n", "— …", "a" * 1001])
def test_what_is_no_text_is_refused(text):
    with pytest.raises(InvalidRequest, match="the text has"):
        Script(text)


SOME_WORDS = st.lists(
    st.sampled_from(["a", "ab", "bab.", "-", "Ba,", "7", "中文", "\n"]), max_size=25
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(SOME_WORDS, SOME_WORDS)
def test_times_are_in_order_and_within_the_recording_whatever_is_heard(written, heard):
    text, said = " ".join(["word", *written]), " ".join(heard).split()
    words = aligned(text, *[" ".join(said)] * bool(said))
    assert join_words(words) == " ".join(text.split())
    edges = [0, *(edge for word in words for edge in (word.start, word.end)), len(said) + 1]
    assert all(earlier <= later + 1e-9 for earlier, later in pairwise(edges))
    assert all(0 <= word.confidence <= 1 for word in words)


def test_an_hour_with_errors_and_chapters_on_one_side_only_takes_little_memory():
    rng = random.Random(0)
    lexicon = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 8))) for _ in range(2000)]

    def chapter(size):
        return rng.choices(lexicon, [1 / rank for rank in range(1, 2001)], k=size)

    said = chapter(10_000)
    heard = [rng.choice(lexicon) if rng.random() < 0.1 else word for word in said]
    text = said[:3000] + chapter(2000) + said[3000:6000] + said[7000:]
    tracemalloc.start()
    words = aligned(" ".join(text), " ".join(heard))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    places = [*range(6000), *range(7000, 10_000)]
    spoken = words[:3000] + words[5000:]
    assert sum(abs(w.start - n) < 0.9 for w, n in zip(spoken, places, strict=True)) > 0.99 * 9000
    assert sum(word.confidence >= 0.5 for word in words[3000:5000]) < 10
    assert peak < 50e6
