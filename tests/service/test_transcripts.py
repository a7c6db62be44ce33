from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from antiphon.gateway.transcription.response_builder import TranscriptionBuilder
from antiphon.speech.types import Segment, Word
from antiphon.transcripts import render, render_cues
from antiphon.transcripts.cues import cut_phrases, make_cues
from antiphon.transcripts.turns import diarized
from antiphon_client.types.subtitles import SubtitleLayout, TimedWord
from antiphon_client.types.transcription import TranscriptionRequest


def transcription(segments, channel=None):
    """From lists of (text, pause before it, length)."""
    transcript = TranscriptionBuilder(TranscriptionRequest(response_format="srt"), [], "model")
    clock = 0
    for segment in segments:
        words = []
        for text, pause, length in segment:
            words.append(Word(text, clock + pause, clock + pause + length, 1.0))
            clock += pause + length
        transcript.extend([(Segment(tuple(words)), channel)], clock, None)
    return transcript.finish(clock, "english", []).result


WORD = st.tuples(
    st.text("abc", min_size=1, max_size=15) | st.just("New York"),
    st.floats(0, 0.5),
    st.floats(0.02, 1),
)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.lists(WORD, min_size=1, max_size=60), max_size=4))
def test_cues_hold_every_word_once_in_lines_that_can_be_read(segments):
    result = transcription(segments)
    cues = make_cues(result)
    assert " ".join(line for cue in cues for line in cue.lines) == result.text
    assert all(len(cue.lines) <= 2 and max(map(len, cue.lines)) <= 42 for cue in cues)
    assert all(0 < cue.end - cue.start <= 7.001 for cue in cues)
    assert all(before.end <= after.start for before, after in pairwise(cues))


def test_a_long_segment_is_cut_at_its_longest_pause():
    words = [("word", 0.6 if n == 8 else 0.05, 0.2) for n in range(20)]
    cues = make_cues(transcription([words]))
    assert [len(" ".join(cue.lines).split()) for cue in cues] == [8, 12]


def test_a_keyword_is_never_markup():
    result = transcription([[("<i>R&D", 0, 1), ("{\\an8}\n\n-->", 0, 1)]])
    assert render(result, "vtt").endswith("\n&lt;i&gt;R&amp;D {\\an8} --&gt;\n\n")
    _, _, text, _ = render(result, "srt").splitlines()
    assert not any(markup in text for markup in ("<i", "{\\", "-->"))
    assert text.replace("\u2060", "") == "<i>R&D {\\an8} -->"


def test_times_run_past_an_hour_and_channels_are_named():
    result = transcription([[("late", 3661.5, 2)]], channel=1)
    assert render(result, "srt") == "1\n01:01:01,500 --> 01:01:03,500\n[channel 1]\nlate\n\n"
    assert render(result, "vtt").endswith("01:01:01.500 --> 01:01:03.500\n<v channel 1>late\n\n")


def test_a_turn_is_padded_within_the_audio():
    result = transcription([[("one", 0.05, 1)], [("two", 2, 1)]])
    assert [(turn.start, turn.end) for turn in diarized(result).segments] == [
        (0, 1.25),
        (2.95, 4.05),
    ]


def phrases(*words):
    return [[TimedWord(word=text, start=start, end=end)] for text, start, end in words]


def test_phrases_that_start_together_are_shown_in_turn():
    cues = cut_phrases(phrases(("one", 1, 2), ("two", 1, 1.5), ("three", 5, 6)), 10)
    assert [(cue.start, cue.end, *cue.lines) for cue in cues] == [
        (1, 2, "one"),
        (2, 3, "two"),
        (5, 6, "three"),
    ]


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.tuples(*[st.sampled_from([0, 0.0004, 0.5, 1.9999, 2])] * 2), max_size=4))
def test_every_cue_has_a_length_in_milliseconds_within_the_audio(spans):
    cues = cut_phrases(phrases(*(("a", *sorted(span)) for span in spans)), 2)
    assert len(cues) == len(spans)
    assert all(0 <= round(cue.start * 1000) < round(cue.end * 1000) <= 2000 for cue in cues)
    assert all(before.end <= after.start for before, after in pairwise(cues))


def test_control_characters_never_reach_a_subtitle():
    words = phrases(("a\0b\x1b[31mc\x07\x9b\x85d-\0->", 0, 1), ("\0\x1b", 2, 3))
    assert render_cues(cut_phrases(words, 3), "vtt") == (
        "WEBVTT\n\n00:00:00.000 --> 00:00:01.000\nabc d--&gt;\n\n"
    )


def lines_of(text, joined=False, **layout):
    words = [
        TimedWord(word=word, start=at * 0.2, end=at * 0.2 + 0.2, joined=joined)
        for at, word in enumerate(text if joined else text.split())
    ]
    return [cue.lines for cue in cut_phrases([words], 100, SubtitleLayout(**layout))]


def test_lines_break_at_clauses_and_not_after_an_article_or_a_title():
    assert lines_of("When the rain stopped, we walked along the river to town.") == [
        ["When the rain stopped,", "we walked along the river to town."]
    ]
    assert lines_of("We went to see Dr. Okafor in the town", max_line_width=26) == [
        ["We went to see Dr. Okafor", "in the town"]
    ]


def test_a_script_without_spaces_breaks_at_its_punctuation_in_shorter_lines():
    words = [
        "该",
        "项目",
        "于",
        "去年",
        "八月",
        "完工，",
        "但",
        "直到",
        "今年",
        "三月",
        "才",
        "开始",
        "通车。",
    ]
    assert lines_of(words, joined=True) == [
        ["该项目于去年八月完工，", "但直到今年三月才开始通车。"]
    ]
    whole = lines_of(["".join(words)], joined=True, max_line_width=8, max_line_count=1)
    assert "".join(line for [line] in whole) == "".join(words)
    assert all(len(line) <= 8 and line[0] not in "，。" for [line] in whole)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.lists(WORD, min_size=1, max_size=60),
    st.integers(15, 60),
    st.integers(1, 3),
    st.integers(1, 9),
)
def test_any_layout_is_kept_to(words, width, count, seconds):
    result = transcription([words])
    layout = SubtitleLayout(max_line_width=width, max_line_count=count, max_cue_seconds=seconds)
    cues = make_cues(result, layout)
    assert " ".join(line for cue in cues for line in cue.lines) == result.text
    assert all(len(cue.lines) <= count and max(map(len, cue.lines)) <= width for cue in cues)
    assert all(cue.end - cue.start <= seconds + 0.001 for cue in cues)
