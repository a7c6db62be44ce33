"""The prediction network and the joint on a device, for all the slots of a batch at once."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from antiphon_kernels.caching import cache_while_alive
from antiphon_kernels.transducer.network import TransducerNetwork

_ACTIVATIONS = {"relu": torch.relu_, "tanh": torch.tanh_, "sigmoid": torch.sigmoid_}
_precision_lock = threading.Lock()


class DeviceNetwork:
    """Its methods never wait for the device, and their shapes depend on no value.

    A state is [2 * layers + 1, slots, width]: each layer's hidden and cell state, and then the
    prediction.
    """

    def __init__(self, network: TransducerNetwork, device: torch.device) -> None:
        self.tensors: list[Tensor] = []

        def upload(array: NDArray[np.float32]) -> Tensor:
            self.tensors.append(torch.tensor(array, dtype=torch.float32, device=device))
            return self.tensors[-1]

        self._embedding = upload(network.embedding)
        # CUDA's fused cell takes two biases or none.
        self._layers = [
            tuple(map(upload, (*layer, np.zeros_like(layer.bias)))) for layer in network.layers
        ]
        self._projector = tuple(map(upload, network.projector))
        self._head = tuple(map(upload, network.head))
        self._activate = _ACTIVATIONS[network.activation]

    def new_state(self, slots: int) -> Tensor:
        return self._embedding.new_zeros(2 * len(self._layers) + 1, slots, self._embedding.shape[1])

    def advance(self, state: Tensor, parents: Tensor, wrote: Tensor, labels: Tensor) -> None:
        """Give each slot its parent's state, after its label if it wrote one. All are [slots]."""
        before, below = state.index_select(1, parents), self._embedding.index_select(0, labels)
        after: list[Tensor] = []
        with _full_precision(state.device):
            for index, layer in enumerate(self._layers):
                below, cell = torch.lstm_cell(
                    below, (before[2 * index], before[2 * index + 1]), *layer
                )
                after += below, cell
            after.append(torch.nn.functional.linear(below, *self._projector))
        torch.where(wrote[:, None], torch.stack(after), before, out=state)

    def joint(self, frames: Tensor, state: Tensor) -> Tensor:
        """The logits for [batch, window, width] of frames, where the window or the slots are one.

        They are [batch * window * slots, labels + durations].
        """
        batch, _, width = frames.shape
        joined = self._activate(frames + state[-1].view(batch, -1, width))
        with _full_precision(state.device):
            return torch.nn.functional.linear(joined.reshape(-1, width), *self._head)


@cache_while_alive
def device_network(network: TransducerNetwork, device: torch.device) -> DeviceNetwork:
    return DeviceNetwork(network, device)


@contextmanager
def _full_precision(device: torch.device) -> Iterator[None]:
    """Multiply in fp32 though the caller has chosen autocast or TF32, which change transcripts."""
    matmul = torch.backends.cuda.matmul
    with _precision_lock, torch.autocast(device.type, enabled=False):
        reduced = matmul.fp32_precision == "tf32"
        if reduced:
            matmul.fp32_precision = "ieee"
        try:
            yield
        finally:
            if reduced:
                matmul.fp32_precision = "tf32"
