from unittest.mock import Mock

import numpy as np
import pytest
import torch

from antiphon.speech.networks import wav2vec2, weights, wrap
from antiphon.speech.runtimes import TorchRuntime
from tests.service.speech.tiny import tiny_parakeet, tiny_wav2vec2

LARGE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
EXACT = {
    "group-norm": tiny_wav2vec2,
    "group-norm-with-bias": lambda: tiny_wav2vec2(conv_bias=True),
    "layer-norm": lambda: tiny_wav2vec2(**LARGE),
    "mms": lambda: tiny_wav2vec2(**LARGE, adapter_attn_dim=4),
    "hubert": lambda: tiny_wav2vec2("Hubert", feat_proj_layer_norm=False),
    "unispeech": lambda: tiny_wav2vec2("UniSpeech"),
    "unispeech-sat": lambda: tiny_wav2vec2("UniSpeechSat"),
    "parakeet": tiny_parakeet,
}
OTHERS = {
    "wavlm": (lambda: tiny_wav2vec2("WavLM"), 320),
    "data2vec": (lambda: tiny_wav2vec2("Data2VecAudio"), 320),
    "adapter": (lambda: tiny_wav2vec2(add_adapter=True, num_adapter_layers=2), 1280),
}


def transformers_log_probs(model, extractor, clip):
    with torch.inference_mode():
        inputs = extractor(clip, sampling_rate=16_000, return_tensors="pt")
        return model(**inputs).logits[0].log_softmax(-1).numpy()


@pytest.mark.parametrize("make", EXACT.values(), ids=EXACT)
def test_a_padded_batch_gives_what_transformers_gives_for_each_clip_alone(make, noises):
    model, extractor = make()
    expected = [transformers_log_probs(model, extractor, clip) for clip in noises]
    network = wrap(model, extractor)
    assert network.pads_exactly
    batch = TorchRuntime(network).run(noises)
    for clip, ours, theirs in zip(noises, batch, expected, strict=True):
        # Parakeet's extractor may add a frame of padding.
        assert len(ours) == network.frame_count(len(clip)) in (len(theirs), len(theirs) - 1)
        np.testing.assert_allclose(ours, theirs[: len(ours)], atol=1e-4)


def test_padding_does_change_a_group_norm_model_in_transformers(noises):
    model, extractor = tiny_wav2vec2()
    alone = transformers_log_probs(model, extractor, noises[1])
    padded = transformers_log_probs(model, extractor, np.pad(noises[1], (0, 34_003)))
    assert np.abs(padded[: len(alone)] - alone).max() > 0.1


@pytest.mark.parametrize(("make", "hop"), OTHERS.values(), ids=OTHERS)
def test_other_architectures_run_unpadded_with_their_own_frame_length(make, hop, noises):
    model, extractor = make()
    network = wrap(model, extractor)
    assert (network.pads_exactly, network.hop) == (False, hop)
    [ours] = TorchRuntime(network).run(noises[:1])
    np.testing.assert_allclose(ours, transformers_log_probs(model, extractor, noises[0]), atol=1e-5)


@pytest.mark.parametrize("make", [tiny_wav2vec2, tiny_parakeet])
def test_empty_and_shortest_rows_are_harmless(make, noises):
    network = wrap(*make())
    clips = [noises[2], noises[0][:0], noises[0][: network.min_samples]]
    first, empty, shortest = TorchRuntime(network).run(clips)
    np.testing.assert_allclose(first, TorchRuntime(network).run(clips[:1])[0], atol=1e-5)
    assert (len(empty), len(shortest)) == (0, 1)
    assert np.isfinite(shortest).all()


def test_the_mask_of_exports_and_graphs_hides_padding_from_huge_attention_scores(
    noises, monkeypatch
):
    monkeypatch.setattr(wav2vec2, "may_loop", lambda samples: False)
    model, extractor = tiny_wav2vec2()
    for layer in model.wav2vec2.encoder.layers:
        layer.attention.q_proj.weight.data *= 1e5
    runtime = TorchRuntime(wrap(model, extractor))
    alone, beside = runtime.run(noises[2:3])[0], runtime.run(noises)[2]
    np.testing.assert_allclose(alone, beside, atol=1e-2)


def test_a_pickled_checkpoint_is_mapped_anew_by_bytes_read_and_not_for_each_tensor(
    tmp_path, monkeypatch
):
    saved = {str(number): torch.full([25], float(number)) for number in range(20)}
    torch.save(saved, tmp_path / "pytorch_model.bin")
    monkeypatch.setattr(torch, "load", load := Mock(wraps=torch.load))
    monkeypatch.setattr(weights, "_MAPPED_BYTES", 950)
    checkpoint = weights.Checkpoint(str(tmp_path))
    checkpoint.read("0").add_(1)  # a copy, which later reads do not see
    torch.testing.assert_close({name: checkpoint.read(name) for name in checkpoint.names}, saved)
    assert load.call_count == 3
