"""A transducer's encoder, from audio to its side of the joint network's input."""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import AutoConfig, AutoFeatureExtractor

from antiphon.speech.arrays import Frames, Samples
from antiphon.speech.networks import Network, parakeet
from antiphon.speech.networks.weights import Checkpoint, PlainWeights
from antiphon.speech.recognizer import BatchLimits
from antiphon.speech.runtimes import Runtime, TorchRuntime, open_cpu_runtime, passed_over
from antiphon.speech.runtimes.base import DeviceRuntime
from antiphon.speech.runtimes.heap import trim_heap
from antiphon.speech.types import SpeechSpec

# On a CPU clips are packed, so padding costs nothing. Short clips gain by sharing one pass over the
# weights, and past these seconds there is no more to gain.
_CPU_BATCHES = BatchLimits(rows=8, padded_seconds=24.0, waste=1.0)
_GPU_BATCHES = BatchLimits(rows=32, padded_seconds=320.0, waste=0.6)
# Not ONNX, whose export would need several times the model's size in memory.
_AFTER_INT8 = ("bf16", "int16")


class Encoder:
    """For one thread at a time."""

    def __init__(
        self, network: Network, runtime: Runtime, notes: list[str], batch_limits: BatchLimits
    ) -> None:
        self.hop = network.hop  # samples from one step to the next
        self.min_samples = network.min_samples
        self.batch_limits = batch_limits
        self._runtime, self._notes = runtime, notes

    @property
    def paths(self) -> dict[str, str]:
        """The code that runs it, for the status page."""
        return self._runtime.paths

    @property
    def notes(self) -> tuple[str, ...]:
        """Why a faster way of running was passed over."""
        return tuple(self._notes)

    def encode(self, clips: Sequence[Samples]) -> list[Frames]:
        """[steps, joint width] for each clip. No clip is shorter than `min_samples`."""
        encodings = self._runtime.run(clips) if clips else []
        if not all(np.isfinite(encoding).all() for encoding in encodings):
            raise FloatingPointError("its output holds NaN")
        return [encoding.copy() for encoding in encodings]  # a view would keep its batch alive

    def encode_on_device(self, clips: Sequence[Samples]) -> tuple[torch.Tensor, list[int]]:
        """[clips, steps, joint width] and each clip's steps, as `TransducerDecoder.decode` takes.

        A GPU's runtime leaves the batch on its device, unless it is plain `torch`.
        """
        if isinstance(self._runtime, DeviceRuntime):
            return self._runtime.run_on_device(clips)
        encodings = [torch.from_numpy(encoding) for encoding in self.encode(clips)]
        steps = [len(encoding) for encoding in encodings]
        return torch.nn.utils.rnn.pad_sequence(encodings, batch_first=True), steps


def load_encoder(spec: SpeechSpec, device: str) -> Encoder:
    """Load the encoder of a Parakeet TDT or RNN-T model, on the runtime that `spec` asks for."""
    encoder = _load(spec, device)
    trim_heap()
    return encoder


def _load(spec: SpeechSpec, device: str) -> Encoder:
    config, extractor = (
        part.from_pretrained(spec.model, trust_remote_code=spec.trust_remote_code)
        for part in (AutoConfig, AutoFeatureExtractor)
    )
    if not parakeet.supports(config):
        raise ValueError("its encoder is not a FastConformer with SiLU and subsampling by twos")
    checkpoint = Checkpoint(spec.model)
    notes: list[str] = []
    if device == "cpu" and spec.runtime in ("auto", "int8"):
        try:
            from antiphon.speech.runtimes.int8 import open_int8

            int8, notes = open_int8(config, extractor, checkpoint)
            return Encoder(int8.network, int8, notes, _CPU_BATCHES)
        except Exception as error:
            notes = [passed_over("int8", error, spec.runtime)]
    network = parakeet.Parakeet(config, extractor, PlainWeights(checkpoint.read))
    if device == "cpu":
        runtime, more = open_cpu_runtime(network, "auto" if notes else spec.runtime, _AFTER_INT8)
        return Encoder(network, runtime, notes + more, _CPU_BATCHES)
    if spec.runtime == "torch":
        return Encoder(network, TorchRuntime(network, device), [], _GPU_BATCHES)
    from antiphon.speech.runtimes.cuda import CudaRuntime

    cuda = CudaRuntime(network, device)
    if spec.runtime != "auto":
        cuda.notes.append(f"{spec.runtime} is not used: it is a runtime for the CPU")
    return Encoder(network, cuda, cuda.notes, _GPU_BATCHES)
