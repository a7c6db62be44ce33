"""What runs a network."""

import copy
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from numpy.typing import NDArray

from antiphon.speech.arrays import Frames, Samples
from antiphon.speech.networks import Network


class Runtime(Protocol):
    """Called from one thread at a time."""

    @property
    def paths(self) -> dict[str, str]:
        """The code that runs each part, for the status page."""

    def run(self, clips: Sequence[Samples]) -> list[Frames]:
        """Run one batch. No clip is shorter than the network's `min_samples`."""


@runtime_checkable
class DeviceRuntime(Protocol):
    def run_on_device(self, clips: Sequence[Samples]) -> tuple[torch.Tensor, list[int]]:
        """[clips, frames, width], padded and left on the device, and each clip's frames."""


def padded(clips: Sequence[Samples], multiple: int = 1) -> tuple[Samples, NDArray[np.int64]]:
    """Clips as one [batch, samples] array, and their lengths."""
    lengths = np.array([len(clip) for clip in clips], np.int64)
    batch = np.zeros((len(clips), -(-lengths.max() // multiple) * multiple), np.float32)
    for row, clip in zip(batch, clips, strict=True):
        row[: len(clip)] = clip
    return batch, lengths


def shallow_copy(network: Network) -> Network:
    """A copy that can be rounded or moved without touching the original, or doubling memory."""
    shared: dict[int, object] = {id(buffer): buffer for buffer in network.buffers()}
    for parameter in network.parameters():
        shared[id(parameter)] = torch.nn.Parameter(parameter.data, requires_grad=False)
    return copy.deepcopy(network, shared)


def probe_clips(hop: int) -> list[Samples]:
    """Two short clips of unequal length, like a buzzing voice, for checks at start-up."""
    steps = np.arange(16 * hop + 6000)
    voice = (steps * 0.009 % 1 - 0.5) * np.sin(steps * 0.001) ** 2
    clip = (voice + np.random.default_rng(0).normal(0, 0.02, len(steps))).astype(np.float32)
    return [clip, clip[: len(clip) * 2 // 3]]


def check_output(network: Network, found: Frames, expected: Frames, tolerance: float) -> None:
    """The distance is the probability moved in a mean frame or, for vectors, the relative error."""
    if network.gives_log_probs:
        what, distance = "probabilities", np.abs(np.exp(found) - np.exp(expected)).sum(1).mean() / 2
    else:
        what, distance = "outputs", np.linalg.norm(found - expected) / np.linalg.norm(expected)
    if not distance <= tolerance:
        raise ValueError(f"its {what} differ from torch's by {distance:.2g}")
