import numpy as np
import pytest

from antiphon.speech import runtimes
from antiphon.speech.networks import wrap
from antiphon.speech.runtimes import TorchRuntime, onnx, open_cpu_runtime
from tests.service.speech.test_int16 import needs_avx2
from tests.service.speech.tiny import tiny_parakeet, tiny_wav2vec2

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.mark.parametrize("make", [tiny_wav2vec2, tiny_parakeet])
@pytest.mark.parametrize(
    ("wanted", "path", "between_batches", "from_torch"),
    [
        ("torch", "torch-fp32", 2e-5, 2e-5),
        ("onnx", "onnx-fp32", 2e-5, 1e-3),
        ("onnx-int8", "onnx-int8", 0.0, 0.3),
        ("bf16", "torch-bf16", 0.05, 0.2),
        pytest.param("int16", "torch-int16", 2e-3, 5e-3, marks=needs_avx2),
    ],
)
def test_batch_mates_change_logits_only_by_rounding(
    make, wanted, path, between_batches, from_torch, noises
):
    expected = TorchRuntime(wrap(*make())).run(noises)
    runtime, notes = open_cpu_runtime(wrap(*make()), wanted)
    assert (runtime.paths, notes) == ({"acoustic": path}, [])
    for clip, batched, plain in zip(noises, runtime.run(noises), expected, strict=True):
        assert batched.dtype == np.float32
        np.testing.assert_allclose(batched, runtime.run([clip])[0], atol=between_batches)
        np.testing.assert_allclose(batched, plain, atol=from_torch)
    if wanted in ("onnx-int8", "bf16"):
        assert np.abs(batched - plain).max() > 1e-4  # the precision really is lower


def test_an_export_is_made_once_for_each_set_of_weights_and_mended_if_damaged(empty_cache):
    network = wrap(*tiny_wav2vec2())
    file = onnx.exported(network) / "model.onnx"
    written = file.stat().st_mtime_ns
    open_cpu_runtime(wrap(*tiny_wav2vec2()), "onnx")
    assert file.stat().st_mtime_ns == written

    file.write_bytes(file.read_bytes()[:1000])
    runtime, notes = open_cpu_runtime(network, "onnx")
    assert (runtime.paths["acoustic"], notes) == ("onnx-fp32", [])

    network.head.bias.data += 1
    assert onnx.exported(network) != file.parent


def test_a_failed_export_leaves_nothing_and_torch_takes_over(empty_cache, monkeypatch, noises):
    def fail_half_way(network, path):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(onnx, "_export", fail_half_way)
    monkeypatch.setattr(runtimes, "why_not_bf16", lambda: "the processor has no bf16 instructions")
    monkeypatch.setattr(runtimes, "why_not_int16", lambda: "it is no faster")
    runtime, notes = open_cpu_runtime(wrap(*tiny_wav2vec2()), "auto")
    assert runtime.paths["acoustic"] == "torch-fp32"
    assert notes == [
        "bf16 is not used: the processor has no bf16 instructions",
        "int16 is not used: it is no faster",
        "onnx is not used: No space left on device",
    ]
    assert not list(empty_cache.rglob("*.onnx"))


def test_a_runtime_that_gives_wrong_results_is_passed_over_and_leaves_fp32_intact(
    monkeypatch, noises
):
    network = wrap(*tiny_wav2vec2())
    [expected] = TorchRuntime(network).run(noises[:1])
    lower_precision = type(network).lower_precision

    def spoil(self, dtype):
        lower_precision(self, dtype)
        self.head.weight.data = -3 * self.head.weight.data

    monkeypatch.setattr(type(network), "lower_precision", spoil)
    runtime, [note] = open_cpu_runtime(network, "bf16")
    assert note.startswith("bf16 is not used: its probabilities differ")
    np.testing.assert_array_equal(runtime.run(noises[:1])[0], expected)
