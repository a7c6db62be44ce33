"""Opens the fastest back end that gives what the plain one does."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from antiphon.speech.networks.weights import Checkpoint, PlainWeights, StreamedWeights
from antiphon.speech.runtimes import passed_over
from antiphon.speech.runtimes.base import probe_clips
from antiphon.speech.runtimes.heap import trim_heap
from antiphon.speech.types import RuntimeName
from antiphon.speech.whisper.backends.base import Backend, Dimensions, Suppression
from antiphon.speech.whisper.backends.eager import EagerBackend
from antiphon.speech.whisper.backends.network import WhisperNetwork, weight_reader
from antiphon_kernels.gpu.graphs import graphs_on, resolve_device

logger = logging.getLogger(__name__)

_PROBE_FRAMES = 100
_COMPARED = 8  # of the reference's likeliest tokens
# The last layers of a large encoder magnify any rounding, most in silence: turbo's by 0.3 in int8.
_MAX_ENCODER_ERROR, _MAX_LOG_PROB_ERROR = 0.6, 0.75


class Probe(NamedTuple):
    """What a back end makes of a test signal."""

    encoded: Tensor
    tokens: Tensor
    log_probs: Tensor


@dataclass(frozen=True)
class WhisperFiles:
    checkpoint: Checkpoint
    dimensions: Dimensions
    extractor: Any  # transformers'
    biases: NDArray[np.float32]  # from `suppression_biases`
    prefix: list[int]  # tokens to check a back end with

    def open(self, device: str, runtime: RuntimeName) -> tuple[Backend, list[str]]:
        """A back end, and why faster ones were passed over."""
        notes = []
        if runtime not in ("auto", "torch") and (runtime != "int8" or device != "cpu"):
            reason = ValueError(f"it is not a runtime for Whisper on {device}")
            notes.append(passed_over(runtime, reason, runtime))
        if device != "cpu":
            backend, more = self._on_gpu(resolve_device(device), is_plain=runtime == "torch")
            return backend, notes + more
        if runtime != "torch":
            try:
                backend, more = self._in_int8()
                return backend, notes + more
            except Exception as error:
                notes.append(passed_over("int8", error, runtime))
        return self._plain(PlainWeights), notes

    def probe(self, backend: Backend) -> Probe:
        """The prefix but for its last token, and then that twice, as two hypotheses."""
        clip = probe_clips(backend.hop)[0][: self._probe_frames * backend.hop]
        encoded = backend.encode(clip, self._probe_frames)
        *first, last = self.prefix
        with backend.session([encoded], len(first) + 2) as session:
            nodes = session.tree.add(np.array([first]), np.arange(len(first))[None] - 1)
            found = [session.run(nodes, len(first), Suppression.NOTHING)]
            nodes = session.tree.add(np.array([[last, last]]), np.array([[len(first) - 1, 0]]))
            found.append(session.run(nodes, 2, Suppression.FIRST_TOKEN))
        tokens, log_probs = (np.concatenate(each, axis=1)[0] for each in zip(*found, strict=True))
        return Probe(encoded.cpu().clone(), torch.tensor(tokens), torch.tensor(log_probs))

    @property
    def _probe_frames(self) -> int:
        return min(_PROBE_FRAMES, self.dimensions.frames)

    def _checked(self, backend: Backend, expected: Probe) -> Backend:
        found = self.probe(backend)
        error = (
            (found.encoded - expected.encoded).norm(dim=1) / expected.encoded.norm(dim=1)
        ).median()
        if not error <= _MAX_ENCODER_ERROR:
            raise ValueError(f"its encoder's output is {error:.0%} off that of fp32 on the CPU")
        same = expected.tokens[:, :_COMPARED, None] == found.tokens[:, None]
        ours = torch.where(same, found.log_probs[:, None], found.log_probs[:, None, -1:]).amax(2)
        error = (ours - expected.log_probs[:, :_COMPARED]).abs().mean()
        if not error <= _MAX_LOG_PROB_ERROR:
            raise ValueError(f"its log-probabilities are {error:.2g} off those of fp32 on the CPU")
        return backend

    def _plain(self, weights: Callable[[Callable[[str], Tensor]], PlainWeights]) -> Backend:
        read = weight_reader(self.checkpoint)
        network = WhisperNetwork(self.dimensions, self.extractor, weights(read))
        return EagerBackend(network, self.dimensions, torch.tensor(self.biases))

    def _in_int8(self) -> tuple[Backend, list[str]]:
        from antiphon.speech.runtimes.int8 import require_avx2
        from antiphon.speech.runtimes.int8.cache import Tensors, open_cached
        from antiphon.speech.runtimes.int8.weights import Int8Weights
        from antiphon.speech.whisper.backends.int8 import Int8Backend

        require_avx2()

        def build(tensors: Tensors) -> Backend:
            weights = Int8Weights(PlainWeights(weight_reader(self.checkpoint)), tensors)
            return Int8Backend(self.dimensions, self.extractor, weights, self.biases)

        def convert() -> Tensors:
            logger.info("converting the model's weights to int8")
            probe = self.probe(self._plain(StreamedWeights))
            tensors = {f"probe:{name}": value for name, value in probe._asdict().items()}
            trim_heap()
            build(tensors)
            logger.info("converted the model's weights; compiling and checking its kernels")
            return tensors

        def checked(tensors: Tensors) -> Backend:
            expected = Probe(*(tensors[f"probe:{name}"] for name in Probe._fields))
            return self._checked(build(tensors), expected)

        settings = repr((self.dimensions.heads, self.prefix, np.isinf(self.biases).sum().item()))
        return open_cached(self.checkpoint.files, settings, convert, checked)

    def _on_gpu(self, device: torch.device, is_plain: bool) -> tuple[Backend, list[str]]:
        from antiphon.speech.runtimes.cuda import PRECISIONS, open_fastest
        from antiphon.speech.whisper.backends.cuda import CudaBackend

        expected, read = self.probe(self._plain(StreamedWeights)), weight_reader(self.checkpoint)

        def attempt(precision: str, captured: bool) -> Backend:
            weights = PlainWeights(lambda name: read(name).to(device, PRECISIONS[precision]))
            network = WhisperNetwork(self.dimensions, self.extractor, weights)
            biases = torch.tensor(self.biases, device=device)
            backend = CudaBackend(network, self.dimensions, biases, precision, captured)
            with graphs_on(device).on_trial():
                return self._checked(backend, expected)

        precisions = ["fp32"] if is_plain else PRECISIONS
        return open_fastest(attempt, device, may_capture=not is_plain, precisions=precisions)
