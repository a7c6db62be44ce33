"""Silero's voice activity model, on ONNX Runtime."""

from functools import cache
from importlib import metadata

import numpy as np
import onnxruntime
import soxr

from antiphon.speech.arrays import NO_SAMPLES, Samples

CHUNK = 512  # samples at 16 kHz for each probability

_RATE = 16_000
_CONTEXT = 64  # samples before each chunk; without them the model finds no speech


class SileroVad:
    """The model, which any number of streams and threads share."""

    def __init__(self) -> None:
        # Importing silero_vad would set torch's thread count, so only its file is used.
        package = metadata.distribution("silero-vad")
        path = package.locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            str(path), options, providers=["CPUExecutionProvider"]
        )

    def stream(self, sample_rate: int) -> "SileroStream":
        return SileroStream(self._session, sample_rate)


class SileroStream:
    """Fed samples in pieces of any size, it gives a probability of speech for each 32 ms."""

    def __init__(self, session: onnxruntime.InferenceSession, sample_rate: int) -> None:
        self._session = session
        self._resampler = None
        if sample_rate != _RATE:
            self._resampler = soxr.ResampleStream(sample_rate, _RATE, 1, quality="LQ")
        self._held: Samples = np.zeros(_CONTEXT, np.float32)
        self._hidden = self._cell = np.zeros((1, 1, 128), np.float32)

    def feed(self, samples: Samples) -> Samples:
        if self._resampler is not None:
            samples = self._resampler.resample_chunk(samples)
        self._held = np.concatenate([self._held, samples])
        if len(self._held) < _CONTEXT + CHUNK:
            return NO_SAMPLES
        chunks = np.lib.stride_tricks.sliding_window_view(self._held, _CONTEXT + CHUNK)[::CHUNK]
        inputs = {"input": np.ascontiguousarray(chunks), "h": self._hidden, "c": self._cell}
        probabilities, self._hidden, self._cell = self._session.run(None, inputs)
        self._held = self._held[len(chunks) * CHUNK :]
        return np.asarray(probabilities, np.float32)


@cache
def load_vad() -> SileroVad:
    return SileroVad()
