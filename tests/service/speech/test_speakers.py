"""Diarisation's parts, without a service."""

import asyncio
import tracemalloc
from itertools import islice, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import audio_utils

from antiphon.audio import read_audio
from antiphon.clips import WALK
from antiphon.errors import InvalidRequest, StartupError
from antiphon.speech.messages import Audio
from antiphon.speech.speakers.clustering import Voiceprints, find_speakers, match_known
from antiphon.speech.speakers.embedder import SpeakerEmbedder
from antiphon.speech.speakers.excerpts import cut_excerpts, with_speakers
from antiphon.speech.speakers.features import filter_banks
from antiphon.speech.speakers.messages import Diarize, KnownVoice, SpeakerNames
from antiphon.speech.speakers.names import anonymous_names, channel_name
from antiphon.speech.speakers.service import open_service
from antiphon.speech.speakers.types import Excerpt, SpeakerSpec
from antiphon.speech.types import Segment, Word
from tests.service.speech.speaker_models import save_band_model

THRESHOLD = SpeakerSpec().threshold
VOICES = np.random.default_rng(0).standard_normal((30, 192)) + 0.5 * np.sin(np.arange(192))


def prints_of(truth, seconds=2.0, rectified=False, seed=1):
    """As noisy as a real model's: two excerpts of one voice have a cosine near 0.6."""
    noise = np.random.default_rng(seed).standard_normal((len(truth), 192))
    embeddings = (VOICES[truth] + 1.2 * noise / np.sqrt(seconds)).astype(np.float32)
    embeddings = np.maximum(embeddings, 0) if rectified else embeddings
    return Voiceprints.of(embeddings, np.full(len(truth), seconds, np.float32))


def speakers_of(prints, count=None):
    return find_speakers(prints, np.full(len(prints.weights), 0.5, np.float32), count, THRESHOLD)


def is_same_grouping(labels, truth):
    return len(set(zip(labels, truth, strict=True))) == len(set(labels)) == len(set(truth))


def test_the_filter_banks_are_kaldis():
    samples = read_audio(WALK.path, 16_000)[8000:40_000]
    samples = samples + np.random.default_rng(0).normal(0, 0.002, len(samples)).astype(np.float32)
    filters = audio_utils.mel_filter_bank(
        257, 80, 20, 8000, 16_000, mel_scale="kaldi", triangularize_in_mel_space=True
    )
    expected = audio_utils.spectrogram(
        samples * 32_768, np.hamming(400), 400, 160, 512, power=2.0, center=False,
        preemphasis=0.97, mel_filters=filters, log_mel="log", remove_dc_offset=True,
    ).T  # fmt: skip
    np.testing.assert_allclose(filter_banks(samples), expected - expected.mean(0), atol=0.01)
    np.testing.assert_allclose(filter_banks(samples / 300), filter_banks(samples), atol=0.01)


@pytest.mark.parametrize("rectified", [False, True])
@pytest.mark.parametrize("count", [1, 2, 3, 6, 20])
def test_speakers_are_counted_and_told_apart(count, rectified):
    truth = np.tile(np.repeat(np.arange(count), 3), 2)
    assert is_same_grouping(speakers_of(prints_of(truth, rectified=rectified)), truth)


@pytest.mark.parametrize("count", [1, 2, 3, 5, 12, 50])
def test_a_stated_number_is_kept_to_if_there_are_enough_excerpts(count):
    labels = speakers_of(prints_of(np.repeat(np.arange(3), 4)), count)
    assert len(set(labels)) == min(count, 12)


@pytest.mark.parametrize("excerpts", [1, 2, 5])
@pytest.mark.parametrize("count", [None, 2])
def test_embeddings_that_say_nothing_get_labels_too(excerpts, count):
    empty = Voiceprints.of(np.zeros((excerpts, 8), np.float32), np.full(excerpts, 1e-4, np.float32))
    assert len(set(speakers_of(empty, count))) == min(excerpts, count or 1)


def test_six_hours_take_little_memory_and_keep_a_speaker_of_half_a_minute():
    truth = np.repeat(np.random.default_rng(2).integers(0, 8, 2200), 5)
    truth[5990:6005] = 9
    prints = prints_of(truth)
    tracemalloc.start()
    labels = speakers_of(prints)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert is_same_grouping(labels, truth)
    assert peak < 60e6  # the distances between all pairs would take 480 MB


def test_a_known_voice_names_one_speaker_and_an_absent_one_none():
    truth = np.repeat([0, 1, 2], 4)
    known = prints_of([2, 2, 7, 7, 0], seed=5)
    owners = np.array([0, 0, 1, 1, 2])
    assert match_known(prints_of(truth), truth, known, owners, THRESHOLD) == {2: 0, 0: 2}


WORDS = st.lists(st.tuples(st.floats(-0.1, 1), st.floats(0, 3)), min_size=1, max_size=20)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(WORDS, max_size=4))
def test_excerpts_hold_each_word_once_and_never_overlap(shapes):
    clock, segments = 1.0, []
    for shape in shapes:
        words = []
        for pause, length in shape:
            words.append(Word("a", clock + pause, clock := clock + pause + length, 1))
        segments.append(Segment(tuple(words)))
    excerpts = cut_excerpts(segments)
    assert all(0 <= one.start <= one.end <= other.start for one, other in pairwise(excerpts))
    labelled = with_speakers(segments, excerpts, [str(n % 2) for n in range(len(excerpts))])
    assert [w.start for s in labelled for w in s.words] == [
        w.start for s in segments for w in s.words
    ]
    assert all(len({word.speaker for word in segment.words}) == 1 for segment in labelled)


def test_names_go_on_past_z_and_avoid_known_ones():
    assert list(islice(anonymous_names(["B"]), 26))[::24] == ["A", "Z"]
    assert list(islice(anonymous_names(), 26, 28)) == ["AA", "AB"]
    assert [channel_name(n, ["A"]) for n in range(3)] == ["A", "B", "C"]


def test_a_model_is_found_by_its_file_or_its_folder(tmp_path):
    (tmp_path / "onnx").mkdir()
    first = save_band_model(tmp_path / "onnx/one.ONNX")
    assert SpeakerEmbedder(SpeakerSpec(str(first))).path == first
    assert SpeakerEmbedder(SpeakerSpec(str(tmp_path))).path == first
    second = save_band_model(tmp_path / "two.onnx")
    with pytest.raises(StartupError, match=r"set `file`.*one.ONNX, two.onnx"):
        SpeakerEmbedder(SpeakerSpec(str(tmp_path)))
    assert SpeakerEmbedder(SpeakerSpec(str(tmp_path), "two.onnx")).path == second


def test_a_file_that_is_no_speaker_model_is_named(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "cut.onnx").write_bytes(save_band_model(tmp_path / "whole").read_bytes()[:40])
    for model, cause in (
        (tmp_path / "none.onnx", "no file or folder"),
        (tmp_path / "empty", "has no .onnx file"),
        (tmp_path / "cut.onnx", "cannot be run"),
        (save_band_model(tmp_path / "narrow.onnx", bands=40), r"takes \[batch, frames, 80\]"),
        (save_band_model(tmp_path / "frames.onnx", keep_frames=True), "gives no embedding"),
    ):
        with pytest.raises(StartupError, match=cause):
            SpeakerEmbedder(SpeakerSpec(str(model)))


def test_with_no_excerpts_reference_clips_are_checked_and_not_embedded(tmp_path):
    spec = SpeakerSpec(str(save_band_model(tmp_path / "bands.onnx")))

    async def check(samples):
        service = await open_service("speakers", spec, None)
        job = Diarize((), None, (KnownVoice("Ann", samples.tobytes()),))
        return [event async for event in service.run(job, None)], service.ranks()[0].batches

    assert asyncio.run(check(read_audio(WALK.path, 16_000))) == ([SpeakerNames(())], 0)
    with pytest.raises(InvalidRequest, match="too little speech"):
        asyncio.run(check(np.zeros(32_000, np.float32)))


def test_the_worker_holds_little_of_a_long_recording_and_bears_one_that_ends_early(tmp_path):
    spec = SpeakerSpec(str(save_band_model(tmp_path / "bands.onnx")))
    excerpts = tuple(Excerpt(start, start + 1, 1, 1) for start in range(0, 4000, 500))
    piece = Audio(np.random.default_rng(0).standard_normal(32_000, np.float32).tobytes())

    async def an_hour():
        for _ in range(1600):
            yield piece

    async def diarize():
        service = await open_service("speakers", spec, None)
        tracemalloc.start()
        events = [event async for event in service.run(Diarize(excerpts, 1), an_hour())]
        return events, tracemalloc.get_traced_memory()[1]

    events, peak = asyncio.run(diarize())
    tracemalloc.stop()
    assert events[-1].names == ("A",) * len(excerpts)
    assert peak < 10e6
