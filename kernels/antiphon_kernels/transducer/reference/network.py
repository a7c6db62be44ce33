"""The prediction network and the joint, for one hypothesis."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.transducer.network import TransducerNetwork

Vector = NDArray[np.floating]


class Prediction:
    """The prediction network after one more token. It is run when its output is first needed."""

    def __init__(self, network: TransducerNetwork, token: int, before: "Prediction | None") -> None:
        zeros = np.zeros(network.width, np.float32)
        self._network, self._token = network, token
        self._before = before.state if before else [(zeros, zeros)] * len(network.layers)

    @cached_property
    def state(self) -> list[tuple[Vector, Vector]]:
        """Each layer's hidden and cell state."""
        below, state = self._network.embedding[self._token], []
        for layer, (hidden, cell) in zip(self._network.layers, self._before, strict=True):
            gates = layer.input_weight @ below + layer.hidden_weight @ hidden + layer.bias
            input_gate, forget_gate, value, output_gate = np.split(gates, 4)
            cell = _sigmoid(forget_gate) * cell + _sigmoid(input_gate) * np.tanh(value)
            below = _sigmoid(output_gate) * np.tanh(cell)
            state.append((below, cell))
        return state

    def joint(self, frame: Vector) -> tuple[list[float], list[float]]:
        """The labels' log-probabilities, and the durations' logits."""
        network = self._network
        hidden = frame + (network.projector.weight @ self.state[-1][0] + network.projector.bias)
        logits = network.head.weight @ _ACTIVATIONS[network.activation](hidden) + network.head.bias
        return log_softmax(logits[: network.labels]), logits[network.labels :].tolist()


def log_softmax(logits: Vector) -> list[float]:
    wide = logits.astype(np.float64)
    return list((wide - np.logaddexp.reduce(wide)).tolist())


def _sigmoid(values: Vector) -> Vector:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * values))


def _relu(values: Vector) -> Vector:
    return np.maximum(values, 0)


_ACTIVATIONS = {"relu": _relu, "tanh": lambda values: np.tanh(values), "sigmoid": _sigmoid}
