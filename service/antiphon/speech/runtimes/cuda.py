"""An acoustic network on a GPU: in half precision, over static buffers, replayed from graphs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.attention import SDPBackend, sdpa_kernel

from antiphon.speech.arrays import LogProbs, Samples
from antiphon.speech.networks import Network
from antiphon_kernels.gpu.buckets import bucket
from antiphon_kernels.gpu.graphs import graphs_on
from antiphon_kernels.gpu.program import BufferSpec, GraphProgram, StagingBuffers, Tensors

PRECISIONS = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}

# A network computes its padding too, so its buckets are finer than a decoder's.
_ROW_STEPS = 2
_LENGTH_STEPS = 4
_MIN_SAMPLES = 32_000
# Not cuDNN's attention, which compiles for each new shape while a request waits.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class NetworkLogProbs(NamedTuple):
    """A network at one shape, as the source of a decoder's log-probabilities."""

    network: Network
    precision: str
    batch: int
    samples: int

    @property
    def frames(self) -> int:
        return self.network.frame_count(self.samples)

    def fields(self) -> Mapping[str, BufferSpec]:
        return {
            "samples": BufferSpec(torch.float32, (self.batch, self.samples)),
            "sample_count": BufferSpec(torch.int64, (self.batch,)),
        }

    def log_probs(self, inputs: Tensors) -> torch.Tensor:
        with sdpa_kernel(_ATTENTION):
            log_probs: torch.Tensor = self.network(inputs["samples"], inputs["sample_count"])[0]
        return log_probs[:, : self.frames].contiguous()


def load_clips(clips: Sequence[Samples], inputs: StagingBuffers) -> None:
    """Write clips over an earlier batch. The rows past them get no samples."""
    samples, counts = inputs.host["samples"], inputs.host["sample_count"]
    for row in range(len(samples)):
        clip = clips[row] if row < len(clips) else samples[row, :0]
        samples[row, : len(clip)] = clip
        samples[row, len(clip) : counts[row]] = 0
        counts[row] = len(clip)


class GpuModel:
    """Takes the network over, and changes it in place."""

    def __init__(
        self,
        network: Network,
        vocab_size: int,
        device: torch.device,
        precision: str,
        captured: bool,
    ) -> None:
        self.graphs = graphs_on(device)
        self.captured = captured
        self._network, self._vocab_size = network, vocab_size
        self.set_precision(precision)
        network.to(device)

    @property
    def name(self) -> str:
        return f"torch-{self.precision}" + "+graph" * self.captured

    def set_precision(self, precision: str) -> None:
        self.precision = precision  # part of each key, so no graph meets weights that have moved
        if precision != "fp32":
            self._network.lower_precision(PRECISIONS[precision])

    def source(self, clips: Sequence[Samples]) -> NetworkLogProbs:
        """The shape that serves these clips."""
        rows = bucket(len(clips), 1, _ROW_STEPS)
        samples = bucket(max(map(len, clips)), _MIN_SAMPLES, _LENGTH_STEPS)
        return NetworkLogProbs(self._network, self.precision, rows, samples)

    def frame_counts(self, clips: Sequence[Samples]) -> NDArray[np.int64]:
        return np.array([self._network.frame_count(len(clip)) for clip in clips], np.int64)

    def log_probs(self, clips: Sequence[Samples]) -> list[LogProbs]:
        with self.graphs.exclusive():
            if not self._network.pads_exactly:
                return [self._unpadded(clip) for clip in clips]
            rows = self._run(clips, to_host=True).outputs.host["log_probs"]
            return [rows[row, :count].copy() for row, count in enumerate(self.frame_counts(clips))]

    def device_log_probs(self, clips: Sequence[Samples]) -> torch.Tensor:
        """[clips, frames, vocab], left on the device."""
        with self.graphs.exclusive():
            return self._run(clips, to_host=False).outputs.device["log_probs"][: len(clips)].clone()

    def _run(self, clips: Sequence[Samples], to_host: bool) -> GraphProgram:
        source = self.source(clips)

        def work(inputs: Tensors, outputs: Tensors) -> None:
            outputs["log_probs"].copy_(source.log_probs(inputs))

        def build() -> GraphProgram:
            shape = (source.batch, source.frames, self._vocab_size)
            outputs = {"log_probs": BufferSpec(torch.float32, shape, to_host)}
            return GraphProgram(self.graphs, source.fields(), outputs, work, captured=self.captured)

        program = self.graphs.cache.get((self.name, source, to_host), build)
        load_clips(clips, program.inputs)
        program.run()
        return program

    def _unpadded(self, clip: Samples) -> LogProbs:
        samples = torch.tensor(clip[None], device=self.graphs.device)
        lengths = torch.tensor([len(clip)], device=self.graphs.device)
        with sdpa_kernel(_ATTENTION):
            log_probs, frames = self._network(samples, lengths)
        row: LogProbs = log_probs[0, : int(frames)].cpu().numpy()
        return row
