import numpy as np
import pytest

from antiphon.speech.pause_windows import Cut, PauseRules, PauseWindower, next_cut
from tests.service.speech.harness import RATE
from tests.service.speech.transducer.speller import LoudnessVad

RULES = PauseRules()


def windows_of(pieces):
    windower = PauseWindower(LoudnessVad(), RATE, 400, RULES)
    return [window for piece in pieces for window in windower.feed(piece)] + windower.finish()


@pytest.mark.parametrize("seed", range(12))
def test_all_speech_is_in_windows_however_the_audio_arrives(seed):
    rng = np.random.default_rng(seed)
    seconds = np.c_[rng.choice([0.3, 2, 9, 40], 8), rng.choice([0.1, 0.4, 1.9, 2.2, 35], 8)]
    lengths = (seconds.ravel() * rng.uniform(0.9, 1.1, 16) * RATE).astype(int)
    is_speech = np.repeat([True, False] * 8, lengths)[rng.integers(RATE // 10) :]
    audio = np.where(is_speech, rng.uniform(0.3, 0.5, len(is_speech)), 0).astype(np.float32)

    windows, covered = windows_of([audio]), np.zeros(len(audio), bool)
    for window, following in zip(windows, [*windows[1:], None], strict=True):
        span = slice(window.start, window.start + len(window.samples))
        assert np.array_equal(window.samples, audio[span])
        assert len(window.samples) <= 30.1 * RATE
        assert (following is None) == (window.next_start is None)
        if following is not None and len(following.samples):
            assert following.start >= window.next_start
        covered[span] = True
    assert covered[is_speech].all()
    assert windows[-1].end == len(audio)
    in_pieces = windows_of(np.split(audio, np.sort(rng.integers(len(audio), size=50))))
    assert [window[1:] for window in in_pieces] == [window[1:] for window in windows]


def test_a_window_ends_at_the_longest_pause_and_overlaps_the_next_only_if_there_is_none():
    probabilities = np.ones(RULES.longest, np.float32)
    cut = next_cut(probabilities, RULES, is_last=False, trusted=0)
    assert cut.end - cut.resume >= 2 * RULES.context
    probabilities[100:140] = probabilities[500:520] = probabilities[700:710] = 0
    assert next_cut(probabilities, RULES, is_last=False, trusted=0) == Cut(0, 510, 510)


def test_a_faint_voice_is_kept_only_soon_after_speech():
    probabilities = np.zeros(300, np.float32)
    probabilities[100:103] = 0.6
    assert next_cut(probabilities, RULES, is_last=True, trusted=0) == Cut(0, 0, 300)
    cut = next_cut(probabilities, RULES, is_last=True, trusted=200)
    assert cut.start < 100 < 103 < cut.end
