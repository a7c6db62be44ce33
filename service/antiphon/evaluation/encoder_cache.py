"""Encodes clips for tuning, and keeps the encodings on disk so that the model runs only once."""

import hashlib
import logging
import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from antiphon import __version__
from antiphon.speech.arrays import NO_SAMPLES, Samples
from antiphon.speech.recognizer import Encoding, Recognizer, Window
from antiphon.speech.types import SpeechSpec
from antiphon_kernels.disk_cache import mark_used, trim
from antiphon_kernels.files import atomic_write, cache_dir

logger = logging.getLogger(__name__)

_ROOM_BYTES = 256 << 20  # made at a time, since that looks at every file

EncodedClip = list[tuple[Window, Encoding]]


class CachingEncoder:
    def __init__(self, recognizer: Recognizer, spec: SpeechSpec) -> None:
        self._recognizer = recognizer
        identity = f"{__version__} {spec.runtime} {_model_version(spec.model)}"
        identity += spec.target_language or ""
        self._model_digest = hashlib.sha256(os.fsencode(identity)).hexdigest()[:16]
        self._folder = cache_dir() / "encodings"
        self._room = 0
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
        digest = hashlib.sha256(samples.tobytes()).hexdigest()[:32]
        path = self._folder / f"{self._model_digest}-{digest}.npz"  # which has a checksum
        with suppress(Exception), path.open("rb") as file:  # damage has many kinds of error
            mark_used(path)
            return np.load(file)["encoding"]
        [encoding] = self._recognizer.encode([samples])
        try:
            if self._writable:
                self._store(path, encoding)
        except OSError as error:
            logger.warning("the model's output cannot be cached in %s: %s", self._folder, error)
            self._writable = False
        return encoding

    def _store(self, path: Path, encoding: Encoding) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            np.savez(file, encoding=encoding)
            self._room -= file.tell()
        if self._room < 0:
            trim(path, _ROOM_BYTES)
            self._room = _ROOM_BYTES


def _model_version(source: str) -> str:
    """Changes when a folder's files do, or when a hub model has a new revision."""
    from transformers.utils.hub import cached_file

    folder = Path(cached_file(source, "config.json") or source).parent.resolve()
    if not Path(source).is_dir():
        return str(folder)
    files = sorted(path for path in folder.iterdir() if path.is_file())
    return repr([(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files])
