"""Files on a transducer whose encoder's output is known exactly."""

import numpy as np
import pytest

from tests.service.speech.harness import RATE, text_of, transcribed, words_of
from tests.service.speech.transducer.speller import TOKEN_SECONDS, silence, speller_model, spoken

SENTENCE = "All the little bookkeepers, it seems, will see it too."


def segments_of(events):
    return [segment.text for event in events for segment in getattr(event, "segments", ())]


@pytest.mark.parametrize("beam_size", [1, 4])
@pytest.mark.parametrize("pause", [0, 0.3, 1.1, 2.5, 45])
def test_windows_meet_with_no_word_lost_or_doubled_and_no_drift(pause, beam_size):
    model, encoder = speller_model()
    one = np.concatenate([spoken(SENTENCE), silence(pause)])
    count = 3 if pause > 30 else 21
    events = transcribed(model, np.tile(one, count), beam_size=beam_size)
    assert segments_of(events) == [SENTENCE] * count
    starts = [word.start for word in words_of(events) if word.text == "All"]
    assert starts == pytest.approx(np.arange(count) * len(one) / RATE, abs=0.1)
    assert len(encoder.clips) >= 3
    assert max(encoder.clips) <= 30.1


def test_the_model_is_given_the_speech_and_not_the_silence_around_it():
    model, encoder = speller_model()
    events = transcribed(model, np.concatenate([silence(70), spoken("No."), silence(50)]))
    assert [(word.text, round(word.start)) for word in words_of(events)] == [("No.", 70)]
    assert encoder.clips == [pytest.approx(1.1, abs=0.1)]
    assert events[-2].seconds_done == pytest.approx(120.3)


@pytest.mark.parametrize("vad_filter", [True, False])
@pytest.mark.parametrize("audio", [silence(0), silence(0.01) + 0.5, silence(65)])
def test_silence_and_next_to_no_audio_never_reach_the_model(audio, vad_filter):
    model, encoder = speller_model(vad_filter)
    assert (text_of(transcribed(model, audio)), encoder.clips) == ("", [])


def test_a_sentence_that_the_model_skips_is_transcribed_by_itself_and_put_in_its_place():
    model, encoder = speller_model()
    encoder.skips = lambda seconds, at: seconds > 10 and 4.5 < at < 9
    events = transcribed(model, spoken(" ".join([SENTENCE] * 3)))
    assert segments_of(events) == [SENTENCE] * 3
    times = [time for word in words_of(events) for time in (word.start, word.end)]
    assert times == sorted(times)
    assert len(encoder.clips) == 2


def test_a_clip_that_gives_no_words_is_tried_in_two_more_framings_and_no_more():
    model, encoder = speller_model()
    encoder.skips = lambda seconds, at: len(encoder.clips) < 3
    [word] = words_of(transcribed(model, np.concatenate([silence(5), spoken("Yes.")])))
    assert (word.text, word.start) == ("Yes.", pytest.approx(5, abs=0.1))
    encoder.skips, encoder.clips = lambda seconds, at: True, []
    assert (text_of(transcribed(model, spoken(SENTENCE))), len(encoder.clips)) == ("", 3)


def test_alternatives_are_whole_transcripts_even_with_words_that_were_skipped():
    model, encoder = speller_model()
    encoder.skips = lambda seconds, at: seconds > 10 and 9.4 < at < 14
    events = transcribed(model, spoken(f"{SENTENCE} {SENTENCE} C~at. {SENTENCE}"), n_best=2)
    best, second = (each.text for each in events[-1].alternatives)
    assert best == text_of(events) == f"{SENTENCE} {SENTENCE} Cat. {SENTENCE}"
    assert second == best.replace("Cat", "Cot")


def test_a_doubtful_word_counts_in_a_sentence_but_not_from_a_brief_sound():
    model, _ = speller_model()
    assert text_of(transcribed(model, spoken("I see a c~at."))) == "I see a cat."
    assert text_of(transcribed(model, spoken("C~at."))) == ""
    assert text_of(transcribed(model, spoken("C~at."), keywords=("Cat",))) == "Cat."


def test_a_keyword_is_written_as_given_amid_punctuation():
    model, _ = speller_model()
    events = transcribed(model, spoken("Is it the c~at, then?"), keywords=("COT",))
    assert text_of(events) == "Is it the COT, then?"
    [keyword] = [word for word in words_of(events) if word.is_keyword]
    assert keyword.start == pytest.approx(7 * TOKEN_SECONDS, abs=0.1)


def test_a_language_in_latin_letters_rules_out_others_unless_a_keyword_has_them():
    model, _ = speller_model()
    audio = spoken("Please st~оp now.")  # with a Cyrillic letter

    def is_latin(**options):
        return text_of(transcribed(model, audio, **options)).isascii()

    assert is_latin(languages=("en", "de"))
    assert not any(is_latin(languages=codes) for codes in [(), ("ru",), ("en", "el")])
    assert not is_latin(languages=("en",), keywords=("stоp",))
