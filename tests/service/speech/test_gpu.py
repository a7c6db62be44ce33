"""The GPU runtime's buffers, checks and fall-backs, on a CPU, where no graph can be captured."""

import numpy as np
import pytest
import torch

from antiphon.errors import StartupError
from antiphon.speech.ctc.gpu_runtime import GpuRuntime
from antiphon.speech.networks import wrap
from antiphon.speech.runtimes import TorchRuntime
from antiphon.speech.runtimes.cuda import GpuModel
from antiphon_kernels import CtcDecoder, Vocabulary
from tests.service.speech import tiny

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="relies on there being no GPU")

VOCAB = Vocabulary(tiny.LETTERS)
CLIPS = [np.random.default_rng(n).normal(0, 0.1, n).astype(np.float32) for n in (9000, 700, 5000)]


@pytest.fixture
def network():
    return wrap(*tiny.tiny_wav2vec2())


def recognise(runtime, beam_size):
    rows = {"lm_weight": [0.0] * 3, "word_bonus": [0.0, 1.0, -1.0], "keywords": [None] * 3}
    return runtime.decode(
        CLIPS, CtcDecoder(VOCAB, beam_size=beam_size, backend="cpu"), n_best=1, **rows
    )


def test_batches_that_share_buffers_do_not_touch_each_other(network):
    model = GpuModel(network, len(VOCAB), torch.device("cpu"), "fp32", captured=False)
    five = [*CLIPS, CLIPS[0][::-1], CLIPS[2][:2000]]
    assert model.source(five) == model.source([*five[::-1], CLIPS[1]])
    for clips in ([*five[::-1], CLIPS[1]], five):
        for found, clip in zip(model.run(clips), clips, strict=True):
            [alone] = TorchRuntime(network).run([clip.copy()])
            np.testing.assert_allclose(found, alone, atol=1e-4)


def test_it_reports_the_paths_that_run_and_why_no_faster_one_does(network, monkeypatch):
    monkeypatch.setenv("ANTIPHON_GPU_DECODER", "steps+graph")
    runtime = GpuRuntime(network, VOCAB, "cpu")
    assert runtime.paths == {"acoustic": "torch-fp16", "decoder": "steps"}
    assert runtime.notes[0].startswith("acoustic model torch-fp16+graph was passed over: ")
    assert runtime.notes[1].startswith("decoder steps+graph was passed over: ")

    results = recognise(runtime, beam_size=1)
    for found, frames, bonus in zip(results, runtime.run(CLIPS), (0, 1, -1), strict=True):
        assert found.words == CtcDecoder(VOCAB, word_bonus=bonus).decode(frames[None])[0].words
    assert recognise(runtime, beam_size=8) is None
    assert runtime.notes[-1].startswith("some requests are decoded on the CPU: ")


def test_a_model_that_overflows_fp16_at_start_up_runs_in_bf16(network):
    network.projection.weight *= 1e6
    runtime = GpuRuntime(network, VOCAB, "cpu")
    assert runtime.paths["acoustic"] == "torch-bf16"
    assert "torch-fp16 was passed over: ValueError: its output is not finite" in runtime.notes[1]


def test_audio_that_overflows_fp16_later_moves_the_model_to_bf16():
    model, extractor = tiny.tiny_wav2vec2()
    extractor.do_normalize = False
    network = wrap(model, extractor)
    network.front_end.group_norm.eps = 1e2  # lets loudness through
    network.front_end.group_norm.weight *= 1e3
    network.front_end.rest[0].weight *= 30
    runtime = GpuRuntime(network, VOCAB, "cpu")
    assert runtime.paths["acoustic"] == "torch-fp16"
    [frames] = runtime.run([CLIPS[0] * 1e5])
    assert np.isfinite(frames).all()
    assert runtime.paths["acoustic"] == "torch-bf16"
    assert any("fp16 overflowed" in note for note in runtime.notes)


def test_a_model_that_runs_in_no_way_is_one_clear_error(network, monkeypatch):
    def out_of_memory(model, clips):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(GpuModel, "run", out_of_memory)
    with pytest.raises(StartupError, match=r"does not run on cpu: .*CUDA out of memory"):
        GpuRuntime(network, VOCAB, "cpu")
