"""The default model and the real VAD, on the bundled clips."""

import asyncio

import numpy as np
import pytest
import soundfile
import soxr

from antiphon import clips
from antiphon.evaluation.wer import plain_words
from antiphon.speech import messages
from antiphon.speech.ctc.windows import WindowLengths
from antiphon.speech.families import load_recognizer
from antiphon.speech.networks import load_network
from antiphon.speech.runtimes import open_cpu_runtime
from antiphon.speech.types import DEFAULT_SPEECH_MODEL, DecodeOptions, SpeechSpec, TurnDetection
from antiphon.speech.vad import load_vad
from tests.service.speech.harness import (
    RATE,
    events_of,
    pieces,
    serving,
    text_of,
    transcribe,
    transcribed,
    words_of,
)
from tests.service.speech.sounds import NO_SPEECH


def read(path):
    samples, rate = soundfile.read(path, dtype="float32")
    return soxr.resample(samples, rate, RATE)


def hiss(seconds):
    return np.random.default_rng(0).normal(0, 1e-3, round(seconds * RATE)).astype(np.float32)


WALK, QUESTION = read(clips.WALK.path), read(clips.QUESTION.path)


@pytest.fixture(scope="module")
def model():
    return load_recognizer(SpeechSpec(devices=("cpu",)))


def test_speech_comes_out_in_sentence_case_with_times_and_confidences(model):
    words = words_of(transcribed(model, QUESTION))
    assert [word.text for word in words] == ["What", "is", "the", "capital", "of", "france"]
    times = [time for word in words for time in (word.start, word.end)]
    assert times == sorted(times)
    assert len(QUESTION) / RATE - 0.5 < times[-1] <= len(QUESTION) / RATE
    assert all(0.5 < word.confidence <= 1 for word in words)


def test_noise_music_and_a_few_samples_give_an_empty_transcript(model):
    for audio in (*NO_SPEECH.values(), QUESTION[3000:3399], hiss(0.026)):
        assert text_of(transcribed(model, audio)) == ""


def test_a_short_clip_is_the_same_alone_and_batched_with_a_long_one(model):
    [alone], (beside, _) = model.encode([QUESTION[:RATE]]), model.encode([QUESTION[:RATE], WALK])
    decoder = model.make_decoder(None, DecodeOptions())
    assert decoder.decode(alone[None])[0].text == decoder.decode(beside[None])[0].text != ""


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["torch", "onnx"])
def test_a_25_second_batch_mate_changes_the_real_fp32_logits_only_by_rounding(runtime):
    opened, notes = open_cpu_runtime(load_network(DEFAULT_SPEECH_MODEL), runtime)
    [alone] = opened.run([QUESTION[:RATE]])
    beside, _ = opened.run([QUESTION[:RATE], np.resize(WALK, 25 * RATE)])
    assert notes == []
    np.testing.assert_allclose(beside, alone, atol=0.01)


@pytest.mark.parametrize(
    ("windowing", "tenths"),
    [
        pytest.param(WindowLengths(5, 3, 5), (7, 14), id="twice"),
        pytest.param(
            WindowLengths(8, 3, 8), range(30, 66), marks=pytest.mark.slow, id="every-100-ms"
        ),
    ],
)
def test_a_sentence_slid_across_a_windows_edge_keeps_its_words(
    model, monkeypatch, windowing, tenths
):
    monkeypatch.setattr(model, "window_lengths", windowing)
    for tenth in tenths:
        audio = np.concatenate([hiss(tenth / 10), WALK])
        words = plain_words(text_of(transcribed(model, audio)))
        assert words[1:] == plain_words(clips.WALK.text)[1:]  # the first is heard as "a" or "the"


@pytest.mark.parametrize("rate", [8000, 16_000, 22_050])
def test_the_vad_tells_speech_from_noise_however_the_audio_arrives(rate):
    audio = soxr.resample(np.concatenate([hiss(1), QUESTION, hiss(1)]), RATE, rate)
    vad = load_vad()
    whole, stream = vad.stream(rate).feed(audio), vad.stream(rate)
    by_piece = np.concatenate([stream.feed(piece) for piece in np.array_split(audio, 333)])
    assert len(whole) == pytest.approx(len(audio) / rate / 0.032, abs=3)
    np.testing.assert_allclose(by_piece[:100], whole[:100], atol=0.01)
    assert max(whole[:28].max(), whole[-15:].max()) < 0.3
    assert whole[38:65].min() > 0.5


def test_live_utterances_are_found_in_order_and_heard_as_in_a_file(model):
    audio = np.concatenate([hiss(1), QUESTION, hiss(1.5), QUESTION, hiss(1)])
    inputs = [messages.ConfigureStream(DecodeOptions(), TurnDetection()), *pieces(audio, 0.1)]

    async def main():
        async with serving(model) as service:
            return await events_of(service, messages.TranscribeLive(), inputs), await transcribe(
                service, audio
            )

    live, file = asyncio.run(main())
    assert text_of(live) == text_of(file) == " ".join(["What is the capital of france"] * 2)
    for ours, theirs in zip(words_of(live), words_of(file), strict=True):
        assert ours.start == pytest.approx(theirs.start, abs=0.05)
    for item, start in enumerate([1, 2.5 + len(QUESTION) / RATE]):
        events = [event for event in live if getattr(event, "item", None) == item]
        *turns, completed = (event for event in events if not isinstance(event, messages.LiveText))
        assert [turn.step for turn in turns] == ["speech_started", "speech_stopped", "committed"]
        assert turns[0].seconds == pytest.approx(start - 0.3, abs=0.15)
        assert completed is events[-1]
        assert completed.duration == pytest.approx(turns[1].seconds - turns[0].seconds)
