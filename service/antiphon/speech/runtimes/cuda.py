"""An acoustic network on a GPU: in half precision, over static buffers, replayed from graphs."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.attention import SDPBackend, sdpa_kernel

from antiphon.errors import StartupError
from antiphon.speech.arrays import Frames, Samples
from antiphon.speech.networks import Network
from antiphon.speech.runtimes.base import probe_clips, shallow_copy
from antiphon_kernels.gpu.buckets import bucket
from antiphon_kernels.gpu.graphs import graphs_on, resolve_device
from antiphon_kernels.gpu.program import BufferSpec, GraphProgram, StagingBuffers, Tensors
from antiphon_kernels.gpu.startup import first_that_works

logger = logging.getLogger(__name__)

PRECISIONS = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}

# A network computes its padding too, so its buckets are finer than a decoder's.
_ROW_STEPS = 2
_LENGTH_STEPS = 4
_MIN_SAMPLES = 32_000
_MAX_ERROR = 0.1  # against fp32 on the CPU, relative to the spread of a frame's outputs
# Not cuDNN's attention, which compiles for each new shape while a request waits.
ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

Opened = TypeVar("Opened")


def path_name(precision: str, captured: bool) -> str:
    return f"torch-{precision}" + "+graph" * captured


def open_fastest(
    attempt: Callable[[str, bool], Opened],
    device: str | torch.device,
    may_capture: bool,
    precisions: Iterable[str] = PRECISIONS,
) -> tuple[Opened, list[str]]:
    """Try each precision with a graph and then without. Also why earlier attempts failed."""
    attempts = {
        path_name(precision, captured): partial(attempt, precision, captured)
        for precision in precisions
        for captured in ((True, False) if may_capture else (False,))
    }
    opened, notes = first_that_works("acoustic model", attempts)
    if opened is None:
        raise StartupError(f"the model does not run on {device}: {notes[-1]}")
    return opened, notes


class ShapedNetwork(NamedTuple):
    """A network at one shape, which can be the source of a CTC decoder's graph."""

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
        with sdpa_kernel(ATTENTION_KERNELS):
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
        width: int,
        device: torch.device,
        precision: str,
        captured: bool,
    ) -> None:
        self.graphs = graphs_on(device)
        self.captured = captured
        self._network, self._width = network, width
        self.set_precision(precision)
        network.to(device)

    @property
    def name(self) -> str:
        return path_name(self.precision, self.captured)

    def set_precision(self, precision: str) -> None:
        self.precision = precision  # part of each key, so no graph meets weights that have moved
        if precision != "fp32":
            self._network.lower_precision(PRECISIONS[precision])

    def source(self, clips: Sequence[Samples]) -> ShapedNetwork:
        """The shape that serves these clips."""
        rows = bucket(len(clips), 1, _ROW_STEPS)
        samples = bucket(max(map(len, clips)), _MIN_SAMPLES, _LENGTH_STEPS)
        return ShapedNetwork(self._network, self.precision, rows, samples)

    def frame_counts(self, clips: Sequence[Samples]) -> NDArray[np.int64]:
        return np.array([self._network.frame_count(len(clip)) for clip in clips], np.int64)

    def run(self, clips: Sequence[Samples]) -> list[Frames]:
        with self.graphs.exclusive():
            if not self._network.pads_exactly:
                return [self._unpadded(clip) for clip in clips]
            rows = self._run(clips, to_host=True).outputs.host["output"]
            return [rows[row, :count].copy() for row, count in enumerate(self.frame_counts(clips))]

    def run_on_device(self, clips: Sequence[Samples]) -> torch.Tensor:
        """[clips, frames, width], left on the device."""
        with self.graphs.exclusive():
            return self._run(clips, to_host=False).outputs.device["output"][: len(clips)].clone()

    def _run(self, clips: Sequence[Samples], to_host: bool) -> GraphProgram:
        source = self.source(clips)

        def work(inputs: Tensors, outputs: Tensors) -> None:
            outputs["output"].copy_(source.log_probs(inputs))

        def build() -> GraphProgram:
            shape = (source.batch, source.frames, self._width)
            outputs = {"output": BufferSpec(torch.float32, shape, to_host)}
            return GraphProgram(self.graphs, source.fields(), outputs, work, captured=self.captured)

        program = self.graphs.cache.get((self.name, source, to_host), build)
        load_clips(clips, program.inputs)
        program.run()
        return program

    def _unpadded(self, clip: Samples) -> Frames:
        samples = torch.tensor(clip[None], device=self.graphs.device)
        lengths = torch.tensor([len(clip)], device=self.graphs.device)
        with sdpa_kernel(ATTENTION_KERNELS):
            output, frames = self._network(samples, lengths)
        row: Frames = output[0, : int(frames)].cpu().numpy()
        return row


class CudaRuntime:
    """The first way of running a network on a device that gives what it gives on the CPU."""

    def __init__(self, network: Network, device: str) -> None:
        clips = probe_clips(network.hop)
        with torch.inference_mode():
            expected = [
                network(torch.tensor(clip[None]), torch.tensor([len(clip)])) for clip in clips
            ]
        width = expected[0][0].shape[-1]

        def attempt(precision: str, captured: bool) -> GpuModel:
            own = shallow_copy(network)  # the next attempt needs the weights unrounded
            model = GpuModel(own, width, resolve_device(device), precision, captured)
            with model.graphs.on_trial():
                for found, (rows, frames) in zip(model.run(clips), expected, strict=True):
                    _check_close(found, rows[0, : int(frames)].numpy())
            return model

        self.model, self.notes = open_fastest(attempt, device, may_capture=network.pads_exactly)

    @property
    def paths(self) -> dict[str, str]:
        return {"acoustic": self.model.name}

    def run(self, clips: Sequence[Samples]) -> list[Frames]:
        rows = self.model.run(clips)
        overflowed = self.model.precision == "fp16" and any(
            not np.isfinite(row).all() and np.isfinite(clip).all()
            for row, clip in zip(rows, clips, strict=True)
        )
        if not overflowed:
            return rows
        self._leave_fp16()
        return self.model.run(clips)

    def run_on_device(self, clips: Sequence[Samples]) -> tuple[torch.Tensor, list[int]]:
        """The host reads one flag: whether the output is finite."""
        output = self.model.run_on_device(clips)
        if output.isfinite().all():
            return output, self.model.frame_counts(clips).tolist()
        if self.model.precision != "fp16" or not all(np.isfinite(clip).all() for clip in clips):
            raise FloatingPointError("its output holds NaN")
        self._leave_fp16()
        return self.run_on_device(clips)

    def _leave_fp16(self) -> None:
        self.notes.append("acoustic model: fp16 overflowed on some audio, so bf16 is used instead")
        logger.warning("%s", self.notes[-1])
        self.model.set_precision("bf16")


def _check_close(found: Frames, expected: Frames) -> None:
    if not np.isfinite(found).all():
        raise ValueError("its output is not finite")
    spread = np.linalg.norm(expected - expected.mean(axis=1, keepdims=True))
    error = np.linalg.norm(found - expected) / spread
    if error > _MAX_ERROR:
        raise ValueError(f"its output is {error:.0%} off that of fp32 on the CPU")
