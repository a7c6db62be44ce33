"""A speaker embedding model in WeSpeaker's and 3D-Speaker's ONNX form."""

import os
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from antiphon.errors import StartupError
from antiphon.speech.arrays import Samples
from antiphon.speech.speakers.features import BANDS, filter_banks
from antiphon.speech.speakers.types import SAMPLE_RATE, SpeakerSpec
from antiphon.system.model_hub import hub_file

_FEWEST_SAMPLES = SAMPLE_RATE // 4  # a network's strides and pooling need some frames
_FORM = f"a speaker model takes [batch, frames, {BANDS}] filter banks and gives [batch, width]"


class SpeakerEmbedder:
    """Each call runs on one core, and any number of threads may call at once.

    The networks are too small to share out one clip well.
    """

    def __init__(self, spec: SpeakerSpec) -> None:
        """Raises `StartupError`."""
        self.path = _find_file(spec)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_mem_pattern = False  # which is kept for each length of clip
        options.log_severity_level = 4  # errors are raised as well
        noise = np.random.default_rng(0).standard_normal(SAMPLE_RATE, np.float32)
        try:
            self._session = onnxruntime.InferenceSession(
                str(self.path), options, providers=["CPUExecutionProvider"]
            )
            self._input = self._session.get_inputs()[0].name
            shapes = {self.embed(clip).shape for clip in (noise, noise[:_FEWEST_SAMPLES])}
        except Exception as error:  # ONNX Runtime's share no base class
            cause = str(error).strip().partition("\n")[0]
            raise StartupError(f"{self.path} cannot be run ({cause}); {_FORM}") from error
        if len(shapes) > 1 or len(shapes.pop()) != 1:
            raise StartupError(f"{self.path} gives no embedding; {_FORM}")

    def embed(self, samples: Samples) -> NDArray[np.float32]:
        """[width]. A clip that is too short is repeated."""
        features = filter_banks(np.resize(samples, max(len(samples), _FEWEST_SAMPLES)))
        embedding = self._session.run(None, {self._input: features[None]})[-1][0]
        return np.nan_to_num(np.asarray(embedding, np.float32), posinf=0, neginf=0)


def _find_file(spec: SpeakerSpec) -> Path:
    path = Path(os.path.expanduser(spec.model))  # noqa: PTH111 (it never raises)
    if path.is_file():
        return path
    if not path.is_dir():
        if spec.model.startswith((".", "/", "~")) or path.suffix.lower() == ".onnx":
            raise StartupError(f"there is no file or folder {spec.model}")
        if spec.file and (fetched := hub_file(spec.model, spec.file)):
            return fetched
        path = _download_onnx_files(spec.model)
    names = sorted(str(file.relative_to(path)) for file in path.rglob("*.[oO][nN][nN][xX]"))
    if spec.file in names or (len(names) == 1 and not spec.file):
        return path / (spec.file or names[0])
    if not names:
        raise StartupError(f"{spec.model} has no .onnx file; {_FORM}")
    raise StartupError(f"set `file` to one of those of {spec.model}: {', '.join(names[:10])}")


def _download_onnx_files(model: str) -> Path:
    import huggingface_hub as hub

    try:
        return Path(hub.snapshot_download(model, allow_patterns="*.onnx"))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise StartupError(
            f"{model} is not a file or a folder, and cannot be fetched from the hub: {cause}"
        ) from error
