import numpy as np
import pytest

from antiphon.speech.live.endpointing import (
    LONGEST_MANUAL_SECONDS,
    Endpointer,
    TurnMark,
    UtteranceStart,
)
from antiphon.speech.types import TurnDetection

RATE = 1000  # so that a sample is a millisecond, and a chunk is 32 of them
SPEECH, QUIET = [0.9], [0.01]


class Stream:
    """Feeds samples that hold their own position, and keeps what comes out."""

    def __init__(self, detection=TurnDetection()):  # noqa: B008
        self.endpointer = Endpointer(RATE, detection)
        self.position = 0
        self.steps = []

    def feed(self, probabilities, chunks_at_once=3):
        for at in range(0, len(probabilities), chunks_at_once):
            some = probabilities[at : at + chunks_at_once]
            samples = np.arange(32 * len(some), dtype=np.float32) + self.position
            self.position += len(samples)
            self.steps += self.endpointer.feed(samples, some)
        return self

    def commit(self):
        self.steps += self.endpointer.commit()
        return self

    @property
    def marks(self):
        return [step.step for step in self.steps if isinstance(step, TurnMark)]

    @property
    def spans(self):
        """Each committed utterance, after checking that it holds just the samples in its span."""
        spans = []
        for step in self.steps:
            if isinstance(step, UtteranceStart):
                start, held = round(step.seconds * RATE), []
            elif not isinstance(step, TurnMark):
                held += step.tolist()
            elif step.step == "committed":
                spans.append((start, round(step.seconds * RATE)))
                assert held == list(range(*spans[-1]))
        return spans


@pytest.mark.parametrize("chunks_at_once", [1, 3, 500])
def test_an_utterance_has_padding_before_it_and_some_of_the_pause_after(chunks_at_once):
    stream = Stream().feed(QUIET * 50 + SPEECH * 50 + QUIET * 16, chunks_at_once)
    assert stream.marks == ["speech_started", "speech_stopped", "committed"]
    assert stream.spans == [(1600 - 300, 3200 + 250)]


def test_a_click_opens_nothing_and_a_short_pause_or_doubt_closes_nothing():
    assert Stream().feed(QUIET * 5 + SPEECH + QUIET * 50).marks == []
    stream = Stream().feed(SPEECH * 9 + QUIET * 15 + SPEECH + [0.4] * 60 + QUIET * 16)
    assert stream.spans == [(0, 85 * 32 + 250)]


def test_an_utterance_right_after_another_keeps_its_start_and_shares_no_audio():
    stream = Stream().feed((SPEECH * 25 + QUIET * 16) * 2)
    assert stream.spans == [(0, 1050), (1050, 2362)]


def test_an_utterance_is_led_in_by_the_audio_before_it_unless_the_caller_made_the_cut():
    stream = Stream().feed(SPEECH * 100 + QUIET * 50 + SPEECH * 10).commit().feed(SPEECH * 10)
    first, second, third = (
        step.lead_in for step in stream.steps if isinstance(step, UtteranceStart)
    )
    assert (len(first), second.tolist(), len(third)) == (0, list(range(1500, 4500)), 0)


def test_the_settings_are_followed():
    detection = TurnDetection(threshold=0.2, prefix_padding_ms=0, silence_duration_ms=64)
    assert Stream(detection).feed(QUIET * 10 + [0.3] * 10 + QUIET * 2).spans == [(320, 672)]


def test_speech_without_pauses_ends_at_a_breath_or_at_the_limit_and_loses_nothing():
    breathing = Stream().feed((SPEECH * 97 + QUIET * 3) * 10).commit().spans
    assert breathing[0] == (0, 25_549)
    assert breathing[0][1] == breathing[1][0]
    spans = Stream().feed(SPEECH * 4000).commit().spans
    assert spans == [(0, 60_000), (60_000, 120_000), (120_000, 128_000)]


def test_a_commit_takes_audio_that_was_not_judged_speech_but_only_the_last_ten_seconds():
    stream = Stream().feed(QUIET * 1000).commit()
    assert (stream.marks, stream.spans) == (["committed"], [(22_000, 32_000)])
    assert stream.endpointer.commit() == []


def test_manual_utterances_end_at_a_commit_or_at_the_limit():
    stream = Stream(None).feed(QUIET * 10).commit().feed(QUIET * 57_000, 250)
    assert stream.spans == [(0, 320), (320, 320 + LONGEST_MANUAL_SECONDS * RATE)]


def test_clearing_forgets_the_audio_but_not_the_time():
    stream = Stream().feed(SPEECH * 10)
    stream.endpointer.clear()
    assert stream.endpointer.commit() == []
    assert stream.feed(SPEECH * 10).commit().spans == [(320, 640)]


def test_detection_can_be_switched_in_the_middle_of_an_utterance():
    stream = Stream().feed(SPEECH * 10 + QUIET * 12)
    stream.endpointer.configure(None)
    stream.feed(QUIET * 100)
    assert stream.spans == []
    stream.endpointer.configure(TurnDetection())
    assert stream.feed(SPEECH * 10 + QUIET * 16).spans == [(0, 132 * 32 + 250)]
    assert stream.marks.count("speech_started") == 1
