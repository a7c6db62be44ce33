"""The default model, on the bundled clips and on the faults that it is known for."""

from dataclasses import replace

import numpy as np
import pytest

from antiphon import clips
from antiphon.audio import read_audio
from antiphon.evaluation.wer import plain_words
from antiphon.kinds import KINDS
from antiphon.speech.families import load_recognizer
from antiphon.speech.pause_windows import PauseRules
from tests.service.speech.harness import RATE, text_of, transcribed
from tests.service.speech.sounds import NO_SPEECH
from tests.service.speech.transducer.speller import silence

pytestmark = pytest.mark.slow

WALK, JARGON = (read_audio(clip.path, RATE) for clip in (clips.WALK, clips.JARGON))


@pytest.fixture(scope="module")
def model():
    return load_recognizer(replace(KINDS["speech"].defaults[0], devices=("cpu",)))


def test_segments_are_sentences_with_capitals_and_punctuation(model):
    question = read_audio(clips.QUESTION.path, RATE)
    events = transcribed(model, np.concatenate([question, silence(0.7), question]))
    segments = [segment.text for event in events for segment in getattr(event, "segments", ())]
    assert segments == [clips.QUESTION.text] * 2


@pytest.mark.parametrize(("before", "after"), [(0.5, 0), (1, 3), (40, 40)])
@pytest.mark.parametrize("gain", [0.003, 1])
def test_speech_is_not_lost_to_the_silence_around_it(model, before, after, gain):
    question = read_audio(clips.QUESTION.path, RATE) * np.float32(gain)
    audio = np.concatenate([silence(before), question, silence(after)])
    assert text_of(transcribed(model, audio)) == clips.QUESTION.text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("silence-around-speech", "that's the first question"),
        ("lone-no-1", "no"),
        ("lone-no-2", "no"),
    ],
)
def test_recordings_that_the_plain_model_loses(model, test_data, name, text):
    audio = read_audio(test_data / "faults" / f"{name}.flac", RATE)
    assert plain_words(text_of(transcribed(model, audio))) == plain_words(text)


@pytest.mark.parametrize("name", NO_SPEECH)
def test_a_keyword_is_not_heard_in_noise_tones_or_music(model, name):
    assert text_of(transcribed(model, NO_SPEECH[name], keyword_weights={"metoprolol": 3})) == ""


@pytest.mark.parametrize("tenths", range(0, 30, 3))
def test_a_sentence_slid_across_a_cut_with_no_pause_keeps_its_words(model, monkeypatch, tenths):
    monkeypatch.setattr(model, "pause_rules", PauseRules(longest=375, short_pause=1000))
    audio = np.concatenate([JARGON[: (40 + tenths) * RATE // 10], silence(0.5), WALK, WALK])
    walk = plain_words(clips.WALK.text)
    words = plain_words(text_of(transcribed(model, audio)))[-2 * len(walk) :]
    # Where the clips are joined, "The" is so reduced that even uncut audio leaves it in doubt.
    assert words in (walk * 2, [*walk, "a", *walk[1:]])
