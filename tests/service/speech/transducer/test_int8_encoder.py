"""The int8 runtime as a whole: its results, its cache, and what takes over from it."""

import logging
import os
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

from antiphon.audio import read_audio
from antiphon.speech.networks import wrap
from antiphon.speech.runtimes import int8, open_cpu_runtime
from antiphon.speech.runtimes.int8 import conformer, tile
from tests.service.speech.test_int8 import needs_int8
from tests.service.speech.tiny import save_transducer, tiny_wav2vec2
from tests.service.speech.transducer.test_encoder import error, load

pytestmark = [needs_int8, pytest.mark.usefixtures("empty_cache")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_transducer(tmp_path_factory.mktemp("tdt"))


@pytest.fixture
def conversions(caplog):
    caplog.set_level(logging.INFO, int8.__name__)
    return lambda: sum(message.startswith("converting") for message in caplog.messages)


def load_int8(folder):
    encoder = load(folder)
    assert encoder.paths["acoustic"].startswith("int8-"), encoder.notes
    return encoder


def test_biases_long_clips_and_batches_are_within_rounding_and_alone_give_the_same(
    tmp_path, noises
):
    settings = {"attention_bias": True, "convolution_bias": True, "scale_input": True}
    folder = save_transducer(tmp_path, "RNNT", conv_kernel_size=5, hidden_size=96, **settings)
    past_the_cached_distances = np.tile(noises[0], 11)
    clips = [*noises[:3], past_the_cached_distances, noises[0][:320]]
    encoder, plain = load_int8(folder), load(folder, "torch")
    for clip, found in zip(clips, encoder.encode(clips), strict=True):
        assert error(found, plain.encode([clip])[0]) < 0.05
        np.testing.assert_array_equal(found, encoder.encode([clip])[0])


def test_weights_are_converted_once_with_progress(folder, conversions, caplog, noises):
    first = load_int8(folder)
    assert "converted 60% of the encoder's weights" in caplog.messages
    np.testing.assert_array_equal(load_int8(folder).encode(noises[:1]), first.encode(noises[:1]))
    assert conversions() == 1


@pytest.mark.parametrize("fault", ["cut off", "one bit", "newer checkpoint"])
def test_a_cache_of_no_use_is_replaced(fault, folder, empty_cache, conversions):
    load_int8(folder)
    [path] = (empty_cache / "int8").glob("*.pt")
    data = bytearray(path.read_bytes())
    if fault == "newer checkpoint":
        os.utime(f"{folder}/model.safetensors")
    else:
        data[len(data) // 2] ^= 1
        path.write_bytes(data[: -1000 if fault == "cut off" else None])
    path.with_name(f".{path.name}.0.partial").touch()  # as a killed worker leaves
    assert load_int8(folder).notes == load_int8(folder).notes == ()
    assert conversions() == 2
    assert {each.suffix for each in path.parent.iterdir()} <= {".pt", ".lock"}


def test_it_runs_without_a_cache_and_says_so(folder, empty_cache):
    empty_cache.write_text("a file, where the folder should be")
    [note] = load_int8(folder).notes
    assert note.startswith("the int8 weights are made anew at each start: cannot write")


def test_kernels_that_give_wrong_results_are_passed_over(folder, noises, monkeypatch):
    monkeypatch.setattr(conformer, "attend", lambda *arguments: None)
    encoder = load(folder)
    assert encoder.notes[0].startswith("int8 is not used: its outputs differ from torch's by")
    assert error(encoder.encode(noises[:1])[0], load(folder, "torch").encode(noises[:1])[0]) < 0.03


def test_a_processor_without_avx2_takes_the_next_runtime(folder, empty_cache, monkeypatch):
    monkeypatch.setattr(tile, "AVAILABLE", [])
    encoder = load(folder)
    assert encoder.notes[0] == "int8 is not used: the processor has no AVX2 instructions"
    assert encoder.paths["acoustic"] in ("torch-bf16", "torch-int16", "torch-fp32")
    assert not empty_cache.exists()


def test_a_ctc_model_is_told_that_int8_is_not_for_it():
    runtime, notes = open_cpu_runtime(wrap(*tiny_wav2vec2()), "int8")
    assert runtime.paths == {"acoustic": "torch-fp32"}
    assert notes == ["int8 is not used: it is a runtime for transducers"]


ENCODE_ELSEWHERE = """
import sys, numpy
from antiphon.speech.transducer.encoder import load_encoder
from antiphon.speech.types import SpeechSpec
encoder = load_encoder(SpeechSpec(sys.argv[1]), "cpu")
numpy.save(sys.argv[2], encoder.encode([numpy.load(sys.argv[2])])[0])
print(encoder.paths["acoustic"])
"""


@pytest.mark.slow
def test_kernels_compiled_for_avx2_alone_run_this_processors_cache(folder, tmp_path, noises):
    [expected] = load_int8(folder).encode(noises[:1])
    np.save(clip := tmp_path / "clip.npy", noises[0])
    haswell = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    command = [sys.executable, "-c", ENCODE_ELSEWHERE, folder, clip]
    done = subprocess.run(command, env=os.environ | haswell, capture_output=True, text=True)
    assert (done.stdout, "of no use" in done.stderr) == ("int8-avx2\n", False), done.stderr
    assert error(np.load(clip), expected) < 0.03


@pytest.mark.slow
def test_the_real_model_is_within_rounding_on_speech():
    clips = [read_audio(Path(str(files("antiphon") / "clips" / "walk.flac")), 16_000)]
    [found] = load_int8("nvidia/parakeet-tdt-0.6b-v3").encode(clips)
    # The median clip is 0.03 off, but the model can magnify any rounding: this one is 0.10 off.
    assert error(found, load("nvidia/parakeet-tdt-0.6b-v3", "torch").encode(clips)[0]) < 0.2
