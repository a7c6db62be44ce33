"""A network's weights as the kernels read them. A search is bound by reading them, so they shrink.

- The first LSTM layer's input is a token, so its matrix multiplication is a table look-up.
- A beam runs the LSTM in 16 bits, which moves a logit by about 0.001. Greedy search keeps all 32,
  so that it decides even a near tie as transformers does.
- The head's 8 bits only find the labels that matter, which are then scored in 32.
"""

from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.caching import cache_while_alive
from antiphon_kernels.transducer.cpu.matmul import Matrices, pack
from antiphon_kernels.transducer.network import Activation, TransducerNetwork

RELU, TANH = (get_args(Activation).index(name) for name in ("relu", "tanh"))


class PackedNetwork(NamedTuple):
    token_gates: NDArray[np.float32]  # [labels, 4 * width], without the bias
    gate_biases: NDArray[np.float32]  # [layers, 4 * width]
    # Layer n's hidden weight is matrix 2n, and its input weight is the one before.
    lstm: Matrices
    narrow_lstm: Matrices
    projector: Matrices
    projector_bias: NDArray[np.float32]
    narrow_head: Matrices  # of the labels alone
    head: NDArray[np.float32]  # [labels + durations, width]
    head_bias: NDArray[np.float32]
    durations: NDArray[np.int64]
    activation: int
    blank: int
    max_symbols: int


@cache_while_alive
def pack_network(network: TransducerNetwork) -> PackedNetwork:
    lstm = [each for layer in network.layers for each in (layer.input_weight, layer.hidden_weight)]
    return PackedNetwork(
        token_gates=network.embedding @ lstm[0].T,
        gate_biases=np.stack([layer.bias for layer in network.layers]),
        lstm=pack(lstm[1:], np.float32),
        narrow_lstm=pack(lstm[1:], np.int16),
        projector=pack([network.projector.weight], np.float32),
        projector_bias=np.array(network.projector.bias, np.float32),
        narrow_head=pack([network.head.weight[: network.labels]], np.int8),
        head=np.require(network.head.weight, np.float32, ["C", "W"]),
        head_bias=np.array(network.head.bias, np.float32),
        durations=np.array(network.durations, np.int64),
        activation=get_args(Activation).index(network.activation),
        blank=int(network.blank),
        max_symbols=int(network.max_symbols),
    )
