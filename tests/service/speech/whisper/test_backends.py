"""Each way of running the network, against transformers' on a model with random weights."""

import numpy as np
import pytest
import torch
from transformers import WhisperFeatureExtractor

from antiphon.speech.runtimes.int8 import tile
from antiphon.speech.runtimes.int8.top_k import top_k
from antiphon.speech.whisper.backends import cuda, int8
from tests.service.speech.whisper.tiny import (
    assert_alike,
    open_transcriber,
    random_tree,
    save_tiny_whisper,
)

needs_int8 = pytest.mark.skipif(not tile.AVAILABLE, reason="needs AVX2")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    return folder, save_tiny_whisper(folder)


@pytest.fixture(scope="module")
def plain(saved):
    return open_transcriber(saved[0], "torch")[0].backend


def test_a_node_gives_what_transformers_does_for_its_path(saved, plain, noises):
    tokens, log_probs, scores, leaves = random_tree(plain, noises[:3], [1500] * 3)
    saved[1].set_attn_implementation("eager")
    for clip, leaf in enumerate(leaves):
        features = WhisperFeatureExtractor()(
            noises[clip], sampling_rate=16_000, return_tensors="pt"
        )
        with torch.inference_mode():
            output = saved[1](
                **features, decoder_input_ids=torch.tensor([leaf]), output_attentions=True
            )
        expected = output.logits[0, -1].log_softmax(0)[tokens[clip]]
        np.testing.assert_allclose(log_probs[clip], expected, atol=2e-3)
        heads = torch.stack([output.cross_attentions[at][0, at] for at in (0, 1)])
        torch.testing.assert_close(scores[clip].softmax(2), heads, rtol=0.01, atol=1e-6)


@needs_int8
@pytest.mark.parametrize(
    "shape", [{}, {"prefix": 40, "beam": 16, "steps": 3}, {"beam": 2, "steps": 30}]
)
def test_int8_is_close_to_fp32_on_clips_of_unlike_lengths(saved, plain, noises, shape):
    transcriber, _, notes = open_transcriber(saved[0])
    assert transcriber.backend.name.startswith("int8-")
    assert notes == []
    found, expected = (
        random_tree(backend, noises[:3], [203, 96, 1500], **shape)
        for backend in (transcriber.backend, plain)
    )
    assert_alike(found, expected, 0.2)


@needs_int8
def test_a_clip_gives_the_same_bits_whatever_is_beside_it(saved, noises):
    backend = open_transcriber(saved[0])[0].backend
    one, other = (random_tree(backend, [noises[0], each], [200, 150]) for each in noises[1:3])
    np.testing.assert_array_equal(one[1][0], other[1][0])
    assert not np.array_equal(one[1][1], other[1][1])


@needs_int8
def test_kernels_that_go_wrong_are_passed_over(saved, empty_cache, monkeypatch):
    monkeypatch.setattr(int8, "attend_to_ancestors", lambda rows, *_: rows.fill(3))
    transcriber, _, [note] = open_transcriber(saved[0])
    assert transcriber.backend.name == "torch-fp32"
    assert note.startswith("int8 is not used: its log-probabilities are")


def test_a_runtime_of_another_family_is_named(saved):
    assert open_transcriber(saved[0], "onnx")[2][0] == (
        "onnx is not used: it is not a runtime for Whisper on cpu"
    )


@pytest.mark.parametrize("captured", [False, True])
def test_the_gpus_padding_and_shared_cache_change_nothing(plain, noises, monkeypatch, captured):
    monkeypatch.setattr("antiphon_kernels.gpu.graphs.DeviceGraphs.capture", lambda _, work: work())
    monkeypatch.setattr(cuda, "_CACHE_SHARE", 0)
    backend = cuda.CudaBackend(plain._network, plain.dimensions, plain._biases, "fp32", captured)
    assert backend.max_clips(500) == 4
    for seed, frames in enumerate([[200, 100, 150], [200] * 3, [200, 100, 150]]):
        found, expected = (
            random_tree(each, noises[:3], frames, seed=seed) for each in (backend, plain)
        )
        assert_alike(found, expected, 1e-3)


def test_top_k_is_torchs():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 4, (3, 1040)).astype(np.float32)
    logits[1].sort()
    bias = np.where(rng.random(1024) < 0.3, -np.inf, 0).astype(np.float32)
    expected = torch.tensor(logits[:, :1024] + bias).log_softmax(1).topk(64)
    tokens, log_probs = np.empty((3, 64), np.int64), np.empty((3, 64), np.float32)
    top_k(logits, bias, tokens, log_probs)
    np.testing.assert_array_equal(tokens, expected.indices)
    np.testing.assert_allclose(log_probs, expected.values, atol=1e-4)
