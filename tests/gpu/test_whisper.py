"""Whisper's back end on a GPU, against fp32 on the CPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from antiphon.speech.types import join_words
from antiphon.speech.whisper.backends import cuda
from tests.service.speech.whisper.tiny import (
    assert_alike,
    config_for,
    open_transcriber,
    random_tree,
    save_tiny_whisper,
)

pytestmark = pytest.mark.gpu

CLIPS = [
    np.random.default_rng(size).normal(0, 0.1, size).astype(np.float32)
    for size in (16_000, 8_003, 23_333)
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    save_tiny_whisper(folder := tmp_path_factory.mktemp("whisper"))
    return folder


@pytest.mark.parametrize(
    ("runtime", "path", "tolerance"),
    [("auto", "torch-fp16+graph", 0.05), ("torch", "torch-fp32", 2e-3)],
)
def test_trees_of_any_shape_give_what_the_cpu_does(folder, device, runtime, path, tolerance):
    plain = open_transcriber(folder, "torch")[0].backend
    transcriber, _, notes = open_transcriber(folder, runtime, str(device))
    assert (transcriber.backend.name, notes) == (path, [])
    shapes = [{}, {"seed": 1}, {"prefix": 40}, {"beam": 16, "steps": 40}, {"seed": 2}]
    for frames in ([1500] * 3, [100, 300, 200]):
        for shape in shapes:
            found, expected = (
                random_tree(backend, CLIPS, frames, **shape)
                for backend in (transcriber.backend, plain)
            )
            assert_alike(found, expected, tolerance)


def texts(transcriber, model, clips):
    settings = [{}, {"keywords": ("the", "bad")}, {"prompt": "a long prompt " * 9}]
    configs = [config_for(model, **settings[index % 3]) for index in range(len(clips))]
    return [join_words(each.hypotheses[0].words) for each in transcriber.transcribe(clips, configs)]


def test_a_batch_gives_the_cpus_transcripts_whatever_fits_in_the_cache(folder, device, monkeypatch):
    expected = texts(*open_transcriber(folder, "torch")[:2], CLIPS)
    assert any(expected)
    assert texts(*open_transcriber(folder, "torch", str(device))[:2], CLIPS) == expected
    monkeypatch.setattr(cuda, "_CACHE_BYTES", 0)
    transcriber, model, _ = open_transcriber(folder, "torch", str(device))
    assert transcriber.backend.max_clips(2000) < 6
    assert texts(transcriber, model, CLIPS * 2) == expected * 2


def test_threads_take_turns_with_the_graphs(folder, device):
    transcriber, model, _ = open_transcriber(folder, "auto", str(device))
    alone = texts(transcriber, model, CLIPS)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: texts(transcriber, model, CLIPS), range(3))) == [alone] * 3
