import gc
import logging

import numpy as np
import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from antiphon.speech.networks import parakeet
from antiphon.speech.networks.weights import Checkpoint
from antiphon.speech.runtimes.int8 import matmul
from antiphon.speech.transducer.encoder import load_encoder
from antiphon.speech.types import SpeechSpec
from tests.service.speech.test_int16 import needs_avx2
from tests.service.speech.tiny import save_transducer, tiny_transducer

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_transducer(tmp_path_factory.mktemp("tdt"))


def load(folder, runtime="auto", device="cpu"):
    return load_encoder(SpeechSpec(str(folder), runtime=runtime), device)


def transformers_encoding(model, extractor, clip):
    with torch.inference_mode():
        output = model.get_audio_features(
            **extractor(clip, sampling_rate=16_000, return_tensors="pt")
        )
    return output.pooler_output[0, : output.attention_mask.sum()].numpy()


def error(found, expected):
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("packed", [True, False], ids=["packed", "padded"])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("TDT", {}),
        ("RNNT", {"attention_bias": True, "convolution_bias": True, "scale_input": True}),
        (
            "TDT",
            {"subsampling_factor": 4, "subsampling_conv_kernel_size": 5, "conv_kernel_size": 3},
        ),
    ],
)
def test_a_batch_gives_what_transformers_gives_for_each_clip_alone(
    kind, settings, packed, noises, tmp_path, monkeypatch
):
    monkeypatch.setattr(parakeet, "may_loop", lambda samples: packed)
    encoder = load(save_transducer(tmp_path, kind, **settings), "torch")
    model = tiny_transducer(kind, **settings)
    past_the_cached_distances = np.tile(noises[0], 11)
    for clips in ([*noises, noises[0][:1600]], [past_the_cached_distances, noises[2]]):
        for clip, found in zip(clips, encoder.encode(clips), strict=True):
            np.testing.assert_allclose(found, transformers_encoding(*model, clip), atol=5e-4)


@pytest.mark.parametrize(
    ("runtime", "path", "tolerance"),
    [
        ("onnx", "onnx-fp32", 1e-4),
        ("onnx-int8", "onnx-int8", 0.05),
        ("bf16", "torch-bf16", 0.03),
        pytest.param("int16", "torch-int16", 1e-3, marks=needs_avx2),
        pytest.param("auto", f"int8-{matmul.instructions()}", 0.05, marks=needs_avx2),
    ],
)
def test_each_runtime_is_within_its_rounding_of_torch(runtime, path, tolerance, folder, noises):
    encoder = load(folder, runtime)
    assert (encoder.paths, encoder.notes) == ({"acoustic": path}, ())
    clips = [*noises, noises[0][: encoder.min_samples]]
    for found, expected in zip(
        encoder.encode(clips), load(folder, "torch").encode(clips), strict=True
    ):
        assert found.dtype == np.float32
        assert 0 < error(found, expected) < tolerance


@pytest.mark.skipif(torch.cuda.is_available(), reason="relies on there being no GPU")
def test_a_device_runs_padded_batches_in_half_precision(folder, noises, monkeypatch):
    expected = load(folder, "torch").encode(noises[:3])
    monkeypatch.setattr(parakeet, "may_loop", lambda samples: False)
    encoder = load(folder, "int16", "cpu:0")  # takes a GPU's path, but cannot capture a graph
    assert encoder.paths == {"acoustic": "torch-fp16"}
    assert encoder.notes[0].startswith("acoustic model torch-fp16+graph was passed over")
    assert encoder.notes[1] == "int16 is not used: it is a runtime for the CPU"
    for found, plain in zip(encoder.encode(noises[:3]), expected, strict=True):
        assert error(found, plain) < 5e-3
    batch, steps = encoder.encode_on_device(noises[:3])
    assert (len(batch), steps) == (3, [len(plain) for plain in expected])
    for row, plain in zip(batch.numpy(), expected, strict=True):
        assert error(row[: len(plain)], plain) < 5e-3
    with pytest.raises(FloatingPointError):
        encoder.encode_on_device([noises[1] * np.nan])


@pytest.mark.parametrize(("runtime", "device"), [("bf16", "cpu"), ("auto", "cpu:0")])
def test_the_fp32_weights_do_not_outlive_a_rounded_copy(runtime, device, folder, monkeypatch):
    read, matrices = Checkpoint.read, []

    def watched(checkpoint, name):
        tensor = read(checkpoint, name)
        if name.endswith("linear1.weight"):
            matrices.append(StorageWeakRef(tensor.untyped_storage()))
        return tensor

    monkeypatch.setattr(Checkpoint, "read", watched)
    monkeypatch.setattr(logging.root.manager, "disable", logging.CRITICAL)  # records hold frames
    encoder = load(folder, runtime, device)
    gc.collect()
    assert "16" in encoder.paths["acoustic"]
    assert [matrix.expired() for matrix in matrices] == [True] * 4


def test_a_checkpoint_in_shards_gives_the_same(folder, tmp_path, noises):
    model, extractor = tiny_transducer()
    model.save_pretrained(tmp_path, max_shard_size="60KB")
    extractor.save_pretrained(tmp_path)
    assert not (tmp_path / "model.safetensors").exists()
    np.testing.assert_array_equal(*(load(each).encode(noises[:1]) for each in (tmp_path, folder)))


def test_missing_weights_and_other_architectures_are_refused_by_name(tmp_path):
    with pytest.raises(ValueError, match="not a FastConformer with SiLU"):
        load(save_transducer(tmp_path, hidden_act="gelu"))
    model, _ = tiny_transducer()
    del model.encoder_projector
    model.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"no weights for encoder_projector\.weight"):
        load(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(OSError, match=r"model\.safetensors"):
        load(tmp_path)


def test_audio_that_is_not_a_number_is_an_error(folder, noises):
    with pytest.raises(FloatingPointError):
        load(folder).encode([noises[1], noises[2] * np.nan])
