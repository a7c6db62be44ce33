"""The prediction network and the joint, each for several hypotheses at once."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.decoding.simd import LANES, at_least, pop
from antiphon_kernels.jit import helper, math_helper, wide
from antiphon_kernels.transducer.cpu.matmul import (
    ROWS_AT_ONCE,
    MatmulScratch,
    add_matmul,
    aligned_zeros,
    padded,
)
from antiphon_kernels.transducer.cpu.weights import RELU, TANH, PackedNetwork

NO_SLOT = -1
# A prediction to compute into `slot`: the one in `parent`, or a fresh one, after one more token.
REQUEST = np.dtype([("slot", "i4"), ("parent", "i4"), ("token", "i4")])

_HIDDEN, _CELL = 0, 1
_EXACT_RANGE = 7.0  # labels this close to the best are always scored in 32 bits
_DEVIATIONS = 6.0  # of the 8-bit head's rounding error, which no label is expected to exceed


class Predictions(NamedTuple):
    states: NDArray[np.float32]  # [slots, layers, 2, width]: hidden and cell
    outputs: NDArray[np.float32]  # [slots, width]


class NetworkScratch(NamedTuple):
    """Each array has a row for each hypothesis."""

    below: NDArray[np.float32]  # the input of a layer, or of the head
    hidden: NDArray[np.float32]
    gates: NDArray[np.float32]
    projected: NDArray[np.float32]
    logits: NDArray[np.float32]
    matmul: MatmulScratch


class Labels(NamedTuple):
    """What `normalize` found in one hypothesis's logits."""

    best: int
    log_total: float  # a logit less this is a log-probability
    slack: float  # how far a rough logit may be off


def network_scratch(network: PackedNetwork, predictions: int, joints: int) -> NetworkScratch:
    labels, width = len(network.token_gates), network.head.shape[1]
    return NetworkScratch(
        below=np.zeros((predictions, width), np.float32),
        hidden=np.zeros((predictions, width), np.float32),
        gates=aligned_zeros((predictions, padded(4 * width))),
        projected=aligned_zeros((predictions, padded(width))),
        logits=aligned_zeros((joints, padded(labels))),
        matmul=MatmulScratch(
            np.zeros(ROWS_AT_ONCE, np.int64), np.zeros((predictions, ROWS_AT_ONCE), np.float32)
        ),
    )


@math_helper
def _exp(value: float) -> float:
    """Unlike the library's, it vectorises. Past 40 either way it stays as it is there."""
    x = min(max(value, -40.0), 40.0) * (1 / 256)
    y = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    for _ in range(8):
        y *= y
    return y


@math_helper
def _sigmoid(value: float) -> float:
    return 1 / (1 + _exp(-1.0 * value))


@math_helper
def _tanh(value: float) -> float:
    return 2 / (1 + _exp(-2.0 * value)) - 1


@helper
def _copy(source: NDArray[np.float32], target: NDArray[np.float32]) -> None:
    for index in range(min(len(source), len(target))):
        target[index] = source[index]


@helper
def _update_cell(gates: NDArray[np.float32], state: NDArray[np.float32]) -> None:
    hidden, cell, width = state[_HIDDEN], state[_CELL], state.shape[1]
    forget, value, output = gates[width:], gates[2 * width :], gates[3 * width :]
    for unit in range(width):
        kept = _sigmoid(forget[unit]) * cell[unit]
        cell[unit] = kept + _sigmoid(gates[unit]) * _tanh(value[unit])
    for unit in range(width):
        hidden[unit] = _sigmoid(output[unit]) * _tanh(cell[unit])


@helper
def predict(
    network: PackedNetwork,
    predictions: Predictions,
    requests: NDArray[np.void],  # of REQUEST
    exact: bool,
    scratch: NetworkScratch,
) -> None:
    count, states = len(requests), predictions.states
    below, hidden, gates = scratch.below[:count], scratch.hidden[:count], scratch.gates[:count]
    for layer in range(len(network.gate_biases)):
        for index in range(count):
            slot, parent, token = (
                requests[index].slot,
                requests[index].parent,
                requests[index].token,
            )
            for part in range(2):
                if parent == NO_SLOT:
                    states[slot, layer, part] = 0
                else:
                    _copy(states[parent, layer, part], states[slot, layer, part])
            _copy(states[slot, layer, _HIDDEN], hidden[index])
            _copy(network.gate_biases[layer], gates[index])
            if layer == 0:
                for gate in range(network.token_gates.shape[1]):
                    gates[index, gate] += network.token_gates[token, gate]
        for matrix in range(max(0, 2 * layer - 1), 2 * layer + 1):
            vectors = below if matrix % 2 else hidden
            if exact:
                add_matmul(network.lstm, matrix, vectors, gates, scratch.matmul)
            else:
                add_matmul(network.narrow_lstm, matrix, vectors, gates, scratch.matmul)
        for index in range(count):
            _update_cell(gates[index], states[requests[index].slot, layer])
            _copy(states[requests[index].slot, layer, _HIDDEN], below[index])
    for index in range(count):
        _copy(network.projector_bias, scratch.projected[index])
    add_matmul(network.projector, wide(0), below, scratch.projected[:count], scratch.matmul)
    for index in range(count):
        _copy(scratch.projected[index], predictions.outputs[requests[index].slot])


@helper
def activate(
    network: PackedNetwork,
    frame: NDArray[np.float32],
    prediction: NDArray[np.float32],
    joined: NDArray[np.float32],  # written: the head's input
) -> None:
    for unit in range(len(joined)):
        value = frame[unit] + prediction[unit]
        if network.activation == RELU:
            joined[unit] = max(value, np.float32(0))
        else:
            joined[unit] = _tanh(value) if network.activation == TANH else _sigmoid(value)


@helper
def rough_logits(network: PackedNetwork, count: int, scratch: NetworkScratch) -> None:
    """Fill `logits` from the first `count` rows of `below`."""
    for index in range(count):
        _copy(network.head_bias, scratch.logits[index])
    joined, logits = scratch.below[:count], scratch.logits[:count]
    add_matmul(network.narrow_head, wide(0), joined, logits, scratch.matmul)


@math_helper
def exact_logit(network: PackedNetwork, joined: NDArray[np.float32], output: int) -> float:
    total, weights = np.float32(0), network.head[output]
    for unit in range(len(joined)):
        total += weights[unit] * joined[unit]
    return np.float64(total + network.head_bias[output])


@math_helper
def _slack(network: PackedNetwork, joined: NDArray[np.float32]) -> float:
    squares, scales = np.float32(0), network.narrow_head.scales[0]
    for unit in range(len(joined)):
        squares += (scales[unit] * joined[unit]) ** 2
    return _DEVIATIONS * math.sqrt(squares / 12) + 1e-4


@math_helper
def _sum_exp(logits: NDArray[np.float32], shift: float) -> float:
    total = 0.0
    for label in range(len(logits)):
        total += _exp(logits[label] - shift)
    return total


@helper
def normalize(
    network: PackedNetwork, joined: NDArray[np.float32], logits: NDArray[np.float32]
) -> Labels:
    """Make the logits near the best exact, in place. The errors of the many others cancel out."""
    slack, best = _slack(network, joined), network.blank
    top = logits[best]
    for start in range(0, len(logits), LANES):
        hits = at_least(logits, start, top)
        while hits:
            label, hits = pop(hits, start)
            top = max(top, logits[label])
    floor, best_logit = np.float32(top - max(_EXACT_RANGE, 2 * slack)), -math.inf
    for start in range(0, len(logits), LANES):
        hits = at_least(logits, start, floor)
        while hits:
            label, hits = pop(hits, start)
            logits[label] = logit = exact_logit(network, joined, label)
            if logit > best_logit:
                best, best_logit = label, logit
    return Labels(best, best_logit + math.log(_sum_exp(logits, best_logit)), slack)
