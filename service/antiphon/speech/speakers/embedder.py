"""A speaker embedding model in WeSpeaker's and 3D-Speaker's ONNX form."""

import numpy as np
from numpy.typing import NDArray

from antiphon.errors import StartupError
from antiphon.speech.arrays import Samples
from antiphon.speech.speakers.features import BANDS, filter_banks
from antiphon.speech.speakers.types import SAMPLE_RATE, SpeakerSpec
from antiphon.system.onnx_files import find_onnx_file
from antiphon.system.onnx_session import open_session
from antiphon.system.wording import first_line

_FEWEST_SAMPLES = SAMPLE_RATE // 4  # a network's strides and pooling need some frames
_FORM = f"a speaker model takes [batch, frames, {BANDS}] filter banks and gives [batch, width]"


class SpeakerEmbedder:
    """Each call runs on one core, and any number of threads may call at once.

    The networks are too small to share out one clip well.
    """

    def __init__(self, spec: SpeakerSpec) -> None:
        """Raises `StartupError`."""
        self.path = find_onnx_file(spec.model, spec.file)
        noise = np.random.default_rng(0).standard_normal(SAMPLE_RATE, np.float32)
        try:
            self._session = open_session(self.path, threads=1)
            self._input = self._session.get_inputs()[0].name
            shapes = {self.embed(clip).shape for clip in (noise, noise[:_FEWEST_SAMPLES])}
        except Exception as error:  # ONNX Runtime's share no base class
            cause = first_line(error)
            raise StartupError(f"{self.path} cannot be run ({cause}); {_FORM}") from error
        if len(shapes) > 1 or len(shapes.pop()) != 1:
            raise StartupError(f"{self.path} gives no embedding; {_FORM}")

    def embed(self, samples: Samples) -> NDArray[np.float32]:
        """[width]. A clip that is too short is repeated."""
        features = filter_banks(np.resize(samples, max(len(samples), _FEWEST_SAMPLES)))
        embedding = self._session.run(None, {self._input: features[None]})[-1][0]
        return np.nan_to_num(np.asarray(embedding, np.float32), posinf=0, neginf=0)
