"""The acoustic model in half precision, in one graph with the decoder."""

import copy
from unittest import mock

import numpy as np
import pytest
import transformers
from torch.profiler import ProfilerActivity, profile

from antiphon.speech.ctc.gpu_runtime import GpuRuntime
from antiphon.speech.networks import wrap
from antiphon.speech.networks.transformers_ctc import TransformersCtc
from antiphon.speech.runtimes import TorchRuntime
from antiphon_kernels import CtcDecoder, Vocabulary
from benchmarks.gpu_models import noise, parakeet_extractor
from tests.kernels.ctc.gpu.cases import random_lm
from tests.service.speech import tiny

pytestmark = pytest.mark.gpu

CLIPS = [noise(seconds, seed) for seed, seconds in enumerate((3.1, 0.4, 1.7, 2.2, 0.9))]
LETTERS = Vocabulary(tiny.LETTERS)
JOINED = {"acoustic": "torch-fp16+graph", "decoder": "triton+graph", "graph": "acoustic+decoder"}


def wav2vec2(**settings):
    return wrap(*tiny.tiny_wav2vec2(**settings)), LETTERS


def wav2vec2_with_layer_norm():
    return wav2vec2(feat_extract_norm="layer", do_stable_layer_norm=True, conv_bias=True)


def parakeet():
    with mock.patch.object(transformers, "ParakeetFeatureExtractor", parakeet_extractor):
        return wrap(*tiny.tiny_parakeet()), Vocabulary(tiny.PIECES, len(tiny.PIECES) - 1)


def recognise(runtime, clips, lm=None, beam_size=None, keywords=None, vocab=LETTERS):
    weights, keywords = [0.1 * row for row in range(len(clips))], keywords or [None] * len(clips)
    decoder = CtcDecoder(vocab, lm, beam_size=beam_size, backend="cpu")
    return runtime.decode(
        clips, decoder, keywords=keywords, lm_weight=weights, word_bonus=weights, n_best=1
    )


@pytest.mark.parametrize("build", [wav2vec2, wav2vec2_with_layer_norm, parakeet])
def test_a_padded_half_precision_batch_gives_each_clips_own_fp32_result(device, build):
    network, vocab = build()
    runtime, alone = GpuRuntime(network, vocab, str(device)), TorchRuntime(network)
    assert (runtime.paths, runtime.notes) == (JOINED, ())
    for clips in (CLIPS, CLIPS[::-1], CLIPS[1:2]):
        for found, clip in zip(runtime.run(clips), clips, strict=True):
            np.testing.assert_allclose(found, alone.run([clip])[0], atol=0.03)


@pytest.mark.parametrize("build", [wav2vec2, parakeet])
@pytest.mark.parametrize(("unit", "beam_size"), [("token", 1), ("token", 8), ("word", 8)])
def test_one_graph_gives_what_the_cpu_decoder_makes_of_its_scores(device, build, unit, beam_size):
    network, vocab = build()
    words = ["a", "be", "bad", "cab", "fed", "the", "head"]
    lm = random_lm(np.random.default_rng(0), vocab, words, unit)
    runtime = GpuRuntime(network, vocab, str(device))
    decoder = CtcDecoder(vocab, lm, beam_size=beam_size)
    keywords = [decoder.compile_keywords(words[row:]) for row in range(len(CLIPS))]
    results = recognise(runtime, CLIPS, lm, beam_size, keywords, vocab)
    for row, frames in enumerate(runtime.run(CLIPS)):
        weights = {"lm_weight": 0.1 * row, "word_bonus": 0.1 * row}
        [expected] = decoder.decode(frames[None], keywords=keywords[row], **weights)
        assert results[row].words == expected.words
        assert results[row].score == pytest.approx(expected.score, rel=1e-4)


def test_a_batch_is_one_copy_in_one_graph_and_one_copy_out(device):
    runtime = GpuRuntime(*wav2vec2(), str(device))
    recognise(runtime, CLIPS, beam_size=8)
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        recognise(runtime, CLIPS, beam_size=8)
    names = [event.name for event in profiler.events()]
    calls = [name for name in names if "Launch" in name or name.startswith("cudaMemcpy")]
    assert calls == ["cudaMemcpyAsync", "cudaGraphLaunch", "cudaMemcpyAsync"]


def test_a_beam_over_the_limit_is_left_to_the_cpu_with_a_note(device):
    runtime = GpuRuntime(*wav2vec2(), str(device))
    assert recognise(runtime, CLIPS, beam_size=128) is None
    assert "a beam of at most 64" in runtime.notes[0]


def test_a_model_that_cannot_be_captured_runs_without_a_graph(device):
    network, vocab = wav2vec2()
    expected = recognise(GpuRuntime(network, vocab, str(device)), CLIPS)
    network.register_forward_hook(lambda module, inputs, output: output[1].tolist() and None)
    runtime = GpuRuntime(network, vocab, str(device))
    assert runtime.paths == {"acoustic": "torch-fp16", "decoder": "triton+graph"}
    assert "torch-fp16+graph was passed over" in runtime.notes[0]
    assert [each.words for each in recognise(runtime, CLIPS)] == [each.words for each in expected]


def test_a_model_that_overflows_fp16_runs_in_bf16(device):
    network, vocab = wav2vec2()
    network.projection.weight *= 1e6
    runtime = GpuRuntime(network, vocab, str(device))
    assert runtime.paths == JOINED | {"acoustic": "torch-bf16+graph"}


def test_an_architecture_that_cannot_be_padded_runs_clip_by_clip(device):
    network = TransformersCtc(*tiny.tiny_wav2vec2())
    [expected] = TorchRuntime(copy.deepcopy(network)).run(CLIPS[:1])
    runtime = GpuRuntime(network, LETTERS, str(device))
    assert runtime.paths == {"acoustic": "torch-fp16", "decoder": "cpu"}
    assert recognise(runtime, CLIPS[:1]) is None
    np.testing.assert_allclose(runtime.run(CLIPS[:1])[0], expected, atol=0.05)
