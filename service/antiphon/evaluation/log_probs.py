"""An acoustic model's output for clips, kept on disk so that tuning runs the model only once."""

import hashlib
import logging
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from antiphon import __version__
from antiphon.evaluation.manifest import Clip
from antiphon.speech.acoustic import AcousticModel
from antiphon.speech.arrays import LogProbs
from antiphon.speech.types import SpeechSpec
from antiphon_kernels.files import atomic_write, cache_dir

logger = logging.getLogger(__name__)


class LogProbCache:
    def __init__(self, spec: SpeechSpec) -> None:
        self._spec = spec
        identity = f"{__version__} {spec.runtime} {_model_version(spec.model)}"
        self._folder = (
            cache_dir() / "log-probs" / hashlib.sha256(identity.encode()).hexdigest()[:16]
        )
        self._writable = True

    def get(self, clip: Clip) -> LogProbs:
        with clip.path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(repr(clip.span).encode())
        path = self._folder / f"{digest.hexdigest()[:32]}.npy"
        with suppress(OSError, ValueError, EOFError):
            return np.asarray(np.load(path))
        log_probs = self._model.log_probs(clip.samples(self._model.sample_rate))
        if self._writable:
            self._keep(log_probs, path)
        return log_probs

    @cached_property
    def _model(self) -> AcousticModel:
        return AcousticModel.load(self._spec, self._spec.devices[0])

    def _keep(self, log_probs: LogProbs, path: Path) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with atomic_write(path) as file:
                np.save(file, log_probs)
        except OSError as error:
            logger.warning("the model's output cannot be cached: %s", error)
            self._writable = False


def _model_version(source: str) -> str:
    """Changes when a folder's files do, or when a hub model has a new revision."""
    from transformers.utils.hub import cached_file

    folder = Path(cached_file(source, "config.json") or source).parent.resolve()
    if not Path(source).is_dir():
        return str(folder)
    files = sorted(path for path in folder.iterdir() if path.is_file())
    return repr([(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files])
