"""whisper-base, on the bundled clips and on the faults that Whisper is known for."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

from antiphon import clips
from antiphon.audio import read_audio
from antiphon.evaluation.wer import plain_words
from antiphon.speech.families import load_recognizer
from antiphon.speech.language_tracker import LanguageTracker
from antiphon.speech.recognizer import Window
from antiphon.speech.types import SpeechSpec, Word, join_words
from antiphon.speech.whisper import hallucinations, transcriber
from antiphon.speech.whisper.search import TokenPath
from tests.service.speech.harness import RATE, text_of, transcribed, words_of
from tests.service.speech.sounds import NO_SPEECH
from tests.service.speech.transducer.speller import silence
from tests.service.speech.whisper.tiny import config_for, open_transcriber

MODEL = "openai/whisper-base"
WALK, JARGON, QUESTION, NAME = (
    read_audio(clip.path, RATE) for clip in (clips.WALK, clips.JARGON, clips.QUESTION, clips.NAME)
)


@pytest.fixture(scope="module")
def model():
    return load_recognizer(SpeechSpec(MODEL, devices=("cpu",)))


def spelled(text):
    """The clip's first word is so reduced that it may be either."""
    return " ".join(plain_words(text)).replace("a morning", "the morning").split()


def transcript_of(model, clip, **options):
    return model.encode([clip], [config_for(model.description, **options)])[0]


def test_greedy_at_the_full_context_gives_transformers_tokens():
    plain, description, _ = open_transcriber(MODEL, "torch")
    config = config_for(description, beam_size=1)
    features = WhisperFeatureExtractor()([WALK, JARGON], sampling_rate=RATE, return_tensors="pt")
    theirs = WhisperForConditionalGeneration.from_pretrained(MODEL).generate(**features)
    for result, expected in zip(
        plain.transcribe([WALK, JARGON], [config] * 2), theirs, strict=True
    ):
        tokens = [token for word in result.hypotheses[0].words for token in word.tokens]
        assert tokens == expected[expected < description.vocab.blank].tolist()


def test_keywords_mend_what_is_misheard_and_keep_their_spelling(model):
    assert "metoprolol" not in text_of(transcribed(model, JARGON)).lower()
    text = text_of(
        transcribed(model, JARGON, keywords=("MetoproloL", "echocardiogram", "Zanzibar"))
    )
    assert "MetoproloL" in text
    assert spelled(text) == spelled(clips.JARGON.text)


def test_a_prompt_is_context_and_sets_the_style(model):
    prompt = "so we went out and it was cold and then we came back home and had some tea"
    assert not text_of(transcribed(model, WALK)).islower()
    assert text_of(transcribed(model, WALK, prompt=prompt)).islower()


def test_a_prompt_that_is_really_said_is_kept(model):
    result = transcript_of(model, WALK, prompt=clips.WALK.text)
    assert (result.attempts, result.is_echo) == (2, False)
    assert spelled(join_words(result.hypotheses[0].words)) == spelled(clips.WALK.text)


@pytest.mark.parametrize("name", NO_SPEECH)
def test_no_text_prompt_or_keyword_comes_of_noise_tones_or_music(model, name):
    options = {"keyword_weights": {"metoprolol": 3}, "prompt": "Thank you for calling Acme today."}
    assert text_of(transcribed(model, NO_SPEECH[name], **options)) == ""


def test_the_model_itself_finds_no_speech_in_silence(model):
    assert transcript_of(model, silence(5)).hypotheses[0].words == []


def test_times_do_not_drift_and_no_word_is_lost_in_a_long_file(model):
    turn = np.concatenate([WALK, silence(0.8), QUESTION, silence(3)])
    words = words_of(transcribed(model, np.concatenate([silence(40), *[turn] * 8])))
    said = spelled(f"{clips.WALK.text} {clips.QUESTION.text}")
    assert spelled(join_words(words)) == said * 8
    starts = np.array([word.start for word in words]).reshape(8, -1) - 40
    starts -= np.arange(8)[:, None] * len(turn) / RATE
    assert np.ptp(starts, axis=0).max() < 0.3
    assert starts[0, 0] == pytest.approx(0, abs=0.3)
    assert starts[0, -6] == pytest.approx(len(WALK) / RATE + 0.8, abs=0.3)


def test_windows_that_overlap_neither_lose_nor_repeat_words(model, monkeypatch):
    rules = replace(model.pause_rules, longest=320, short_pause=1000)
    monkeypatch.setattr(model, "pause_rules", rules)
    words = spelled(text_of(transcribed(model, np.concatenate([QUESTION, WALK] * 3))))
    assert words == spelled(f"{clips.QUESTION.text} {clips.WALK.text}") * 3


def test_a_result_that_looks_wrong_is_tried_in_full_then_unprompted_then_hotter(model, monkeypatch):
    tried, run = [], transcriber.Transcriber._run

    def spy(self, jobs):
        frames, context, temperature = jobs[0].attempts[0]
        tried.append((frames, bool(context), temperature))
        return run(self, jobs)

    monkeypatch.setattr(transcriber.Transcriber, "_run", spy)
    monkeypatch.setattr(hallucinations, "is_runaway", lambda *_: len(tried) < 4)
    result = transcript_of(model, QUESTION, prompt="Hello there.")
    assert tried[:3] == [(750, True, 0), (1500, True, 0), (1500, False, 0)]
    assert tried[3:] == [(1500, False, 0.2)]
    assert join_words(result.hypotheses[0].words) == clips.QUESTION.text


def test_an_encoding_can_be_decoded_again_with_other_settings(model):
    [encoding], window = model.encode([JARGON]), Window(JARGON, 0, len(JARGON), None)
    assert isinstance(encoding, torch.Tensor)
    for keywords in ((), ("metoprolol",)):
        config = config_for(model.description, keywords=keywords)
        words = model.window_decoder(0).decode(window, encoding, config).final
        assert ("metoprolol" in join_words(words)) == bool(keywords)


def test_alternatives_differ_and_the_first_is_the_transcript(model):
    events = transcribed(model, JARGON, n_best=3)
    texts = [each.text for each in events[-1].alternatives]
    assert (len(set(texts)), texts[0]) == (3, text_of(events))


def test_a_window_in_doubt_is_transcribed_again_in_the_recordings_language(model, monkeypatch):
    detect = transcriber.Transcriber._detect_languages

    def doubtful(self, session, jobs):
        return [
            (
                odds | {"de": odds["en"] + 1}
                if len(job.clip) < 4 * RATE and odds.keys() > {"en"}
                else odds,
                quiet,
            )
            for job, (odds, quiet) in zip(jobs, detect(self, session, jobs), strict=True)
        ]

    monkeypatch.setattr(transcriber.Transcriber, "_detect_languages", doubtful)
    assert transcribed(model, QUESTION)[-1].language == "de"
    events = transcribed(model, np.concatenate([WALK, silence(3), QUESTION]))
    assert {word.language for word in words_of(events)} == {"en"}
    assert text_of(events).endswith(clips.QUESTION.text)


def test_a_clear_change_of_language_is_followed():
    tracker = LanguageTracker()
    assert tracker.choose({"en": -2.0, "ko": -0.5}, 0.4) == "ko"
    assert tracker.choose({"en": -0.1, "ko": -3.0}, 20) == "en"
    assert tracker.choose({"en": -3.0, "ko": -0.2}, 1) == "en"
    assert tracker.choose({"en": -8.0, "ko": -0.01}, 5) == "ko"
    assert tracker.commonest == "en"


def test_words_that_the_audio_has_no_room_for_are_dropped():
    said = [Word("said", at * 0.2, at * 0.2 + 0.2, 1) for at in range(6)]
    assert hallucinations.without_crowds(said + [Word("more", 1.2, 1.2, 1)] * 9) == said


@pytest.mark.parametrize(
    ("text", "is_loop"),
    [
        ("He was hit by a car, by a car, by a car.", True),
        ("He was hit by a car, by a car.", False),
        ("No, no, no, no, no, no, no, no, no!", False),
    ],
)
def test_a_short_loop_is_told_from_emphasis(text, is_loop):
    words = [Word(word, 0, 1, 1) for word in text.split()]
    assert hallucinations.is_runaway(TokenPath([], [], [], 0, False), words) == is_loop


def test_a_translation_loses_no_word_to_its_rough_times(model, monkeypatch):
    monkeypatch.setattr(transcriber, "token_starts", lambda scores: [0] * scores.shape[1])
    assert transcript_of(model, QUESTION).is_runaway
    translated = transcript_of(model, QUESTION, task="translate").hypotheses[0].words
    assert join_words(translated) == clips.QUESTION.text


def test_a_stock_phrase_is_not_believed_of_a_knock_but_a_word_or_a_faint_sentence_is():
    def is_guess(text, language_log_prob, *speech):
        return hallucinations.is_guess(
            [Word(word, 0, 1, 1) for word in text.split()], language_log_prob, speech
        )

    assert is_guess("ご視聴ありがとうございました", -2.3, 0.16, 0.13)
    assert is_guess("Thank you.", -1.0, 0.3)
    assert is_guess("Woo, " * 9, -1.0, *[0.3] * 5)
    assert not is_guess("Tomorrow.", -0.9, 0.15)
    assert not is_guess("We walked along the river.", -0.02, 0.3, 0.2)
    assert not is_guess("We walked along the river.", -1.0, 0.9)


def test_every_language_is_detected_after_a_quiet_opening(model, test_data):
    for code in ("de", "es", "fr", "pt", "ja", "zh"):
        [path] = (test_data / "speech" / "fleurs").glob(f"{code}-0.*")
        audio = np.concatenate([np.tile(NO_SPEECH["hiss"], 6), read_audio(path, RATE)])
        events = transcribed(model, audio)
        assert events[-1].language == code
        assert "\ufffd" not in text_of(events)
