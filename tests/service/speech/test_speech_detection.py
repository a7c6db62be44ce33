"""The real voice activity model, on speech and on other sounds."""

import numpy as np
import pytest

from antiphon import clips
from antiphon.audio import read_audio
from antiphon.speech.speech_detection import has_speech
from antiphon.speech.vad import load_vad
from tests.service.speech.harness import RATE
from tests.service.speech.sounds import NO_SPEECH

ONE_WORD = read_audio(clips.QUESTION.path, RATE)[-round(0.7 * RATE) :]


@pytest.mark.parametrize("name", NO_SPEECH)
def test_noise_tones_and_music_are_not_speech(name):
    assert not has_speech(load_vad(), RATE, NO_SPEECH[name])


@pytest.mark.parametrize("gain", [0.002, 1, 30_000])
@pytest.mark.parametrize("silences", [(0, 0), (5, 0), (0, 5), (3.3, 3)])
def test_one_word_is_speech_at_any_level_and_in_any_silence(gain, silences):
    clip = np.pad(ONE_WORD * np.float32(gain), [round(each * RATE) for each in silences])
    assert has_speech(load_vad(), RATE, clip)
