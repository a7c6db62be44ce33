import math

import pytest

from antiphon.speech.segments import Segmenter, SentenceCaser
from antiphon.speech.types import Word

CASER = SentenceCaser(recase=True, english=True)


def said(text):
    """Words of 0.3 s, 0.1 s apart. Each _ adds 0.1 s of pause, and * marks a keyword."""
    words, frame = [], 0
    for item in text.split():
        frame += item.count("_")
        if word := item.strip("_*"):
            words.append(Word(word, frame / 10, (frame + 3) / 10, 0.5, (len(words),), "*" in item))
            frame += 4
    return words


def segments_of(text, caser=CASER):
    segmenter = Segmenter(caser)
    return [*segmenter.feed(said(text)), *segmenter.finish()]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("SO I THINK I'LL GO IN", ["So I think I'll go in"]),
        ("YES ____ SIR _____ 'TIS ÉTÉ _____ ÉTÉ", ["Yes sir", "'Tis été", "Été"]),
        ("*iPhone AND *NASA", ["iPhone and NASA"]),
        ("STOP. GO ON", ["Stop.", "Go on"]),
    ],
)
def test_segments_are_cut_at_pauses_and_put_in_sentence_case(text, expected):
    assert [segment.text for segment in segments_of(text)] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Well, ________ I think so. Do you?", ["Well, I think so.", "Do you?"]),
        (
            "Ask Dr. Okafor or J. Lee. So do I. Yes",
            ["Ask Dr. Okafor or J. Lee.", "So do I.", "Yes"],
        ),
        ("At 5 p.m. we go. *iPhones stay", ["At 5 p.m. we go.", "iPhones stay"]),
        ("（好。） 走吧。", ["（好。）", "走吧。"]),
        (f"And then {'_' * 20} nothing", ["And then", "nothing"]),
    ],
)
def test_segments_follow_sentences_if_the_model_punctuates(text, expected):
    caser = SentenceCaser(recase=False, english=True, punctuates=True)
    assert [segment.text for segment in segments_of(text, caser)] == expected


def test_i_is_a_capital_only_in_english_and_mixed_case_is_left_alone():
    assert segments_of("tutti i giorni", SentenceCaser(True, False))[0].text == "Tutti i giorni"
    assert segments_of("eBay in NYC", SentenceCaser(False, True))[0].text == "eBay in NYC"


def test_speech_without_pauses_is_cut_at_its_widest_gap_and_the_sentence_goes_on():
    first, *rest = segments = segments_of("LA " * 25 + "__ " + "LA " * 200)
    assert len(first.words) == 25
    assert all(segment.end - segment.start <= 15 for segment in segments)
    assert all(segment.text.islower() for segment in rest)
    assert [word.tokens[0] for segment in segments for word in segment.words] == list(range(225))


def test_segments_carry_their_words_times_and_confidences():
    segmenter = Segmenter(CASER)
    [segment] = segmenter.feed(said("A B ______ C"))
    assert [(word.start, word.end) for word in segment.words] == [(0, 0.3), (0.4, 0.7)]
    assert segment.avg_logprob == pytest.approx(math.log(0.5))
