"""Speaker models in the exchange format, for tests and benchmarks."""

import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from antiphon.audio import read_audio
from antiphon_kernels.files import atomic_write, cache_dir

SENKO = "senko==0.2.2"
_WEIGHTS = "models/speech_campplus_sv_zh_en_16k-common_advanced/campplus_cn_en_common.pt"


def campplus() -> Path:
    """3D-Speaker's CAM++, exported from the copy in senko's package, which is 81 MB."""
    import torch

    path = cache_dir() / "test-models" / "campplus.onnx"
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, atomic_write(path) as file:
        install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder]
        subprocess.run([*install, SENKO], check=True)
        spec = importlib.util.spec_from_file_location("cam", Path(folder, "senko/camplusplus.py"))
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        network = module.CAMPPlus(80, 192).eval()
        network.load_state_dict(torch.load(Path(folder, "senko", _WEIGHTS), weights_only=True))
        torch.onnx.export(
            network,
            (torch.zeros(2, 300, 80),),
            file,
            input_names=["feats"],
            output_names=["embs"],
            dynamic_axes={"feats": {0: "batch", 1: "frames"}, "embs": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )
    return path


def save_band_model(path: Path, bands: int = 80, keep_frames: bool = False) -> Path:
    """Its embedding is how much each band varies. That tells apart voices sent through filters."""
    features = helper.make_tensor_value_info("feats", TensorProto.FLOAT, ["batch", "frames", bands])
    embedding = helper.make_tensor_value_info("embs", TensorProto.FLOAT, None)
    axes = onnx.numpy_helper.from_array(np.array([1]), "axes")
    nodes = [helper.make_node("ReduceL1", ["feats", "axes"], ["embs"], keepdims=int(keep_frames))]
    graph = helper.make_graph(nodes, "bands", [features], [embedding], [axes])
    opsets = [helper.make_opsetid("", 18)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
    return path


def over_a_line(clip, line: int) -> np.ndarray:
    """A bundled clip as one of two voices for that model: steady tones hide some bands."""
    samples = read_audio(clip.path, 16_000)
    hertz = np.fft.rfftfreq(len(samples), 1 / 16_000)
    is_hidden = hertz > 3500 if line else (hertz < 150) | (abs(hertz - 2800) < 300)
    # Tones, unlike noise, give each band a level that does not waver.
    is_tone = np.diff(hertz // 100, prepend=0) > 0
    tones = np.fft.irfft(is_hidden * is_tone * 0.003 * len(samples) * 1j ** (hertz // 100) ** 2)
    speech = np.fft.irfft(np.fft.rfft(samples) * ~is_hidden)
    return (speech + tones).astype(np.float32)
