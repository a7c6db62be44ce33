"""Encodes clips for tuning, and keeps the encodings on disk so that the model runs only once."""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path

import numpy as np

from antiphon import __version__
from antiphon.speech.arrays import NO_SAMPLES, Samples
from antiphon.speech.recognizer import Encoding, Recognizer, Window
from antiphon.speech.types import SpeechSpec
from antiphon_kernels.files import atomic_write, cache_dir

logger = logging.getLogger(__name__)

EncodedClip = list[tuple[Window, Encoding]]


class CachingEncoder:
    def __init__(self, recognizer: Recognizer, spec: SpeechSpec) -> None:
        self._recognizer = recognizer
        identity = f"{__version__} {spec.runtime} {_model_version(spec.model)}"
        identity += spec.target_language or ""
        model_digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
        self._folder = cache_dir() / "encodings" / model_digest
        self._writable = True

    def encode(self, samples: Samples) -> EncodedClip:
        """The windows that the service would cut this audio into, each with its encoding."""
        windower = self._recognizer.windower(NO_SAMPLES)
        return [
            (window._replace(samples=NO_SAMPLES), self._encode(window.samples))
            for window in (*windower.feed(samples), *windower.finish())
        ]

    def _encode(self, samples: Samples) -> Encoding:
        if not len(samples):
            return None
        path = self._folder / f"{hashlib.sha256(samples.tobytes()).hexdigest()[:32]}.npy"
        with suppress(OSError, ValueError, EOFError):
            return np.load(path)
        [encoding] = self._recognizer.encode([samples])
        try:
            if self._writable:
                self._folder.mkdir(parents=True, exist_ok=True)
                with atomic_write(path) as file:
                    np.save(file, encoding)
        except OSError as error:
            logger.warning("the model's output cannot be cached: %s", error)
            self._writable = False
        return encoding


def _model_version(source: str) -> str:
    """Changes when a folder's files do, or when a hub model has a new revision."""
    from transformers.utils.hub import cached_file

    folder = Path(cached_file(source, "config.json") or source).parent.resolve()
    if not Path(source).is_dir():
        return str(folder)
    files = sorted(path for path in folder.iterdir() if path.is_file())
    return repr([(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files])
