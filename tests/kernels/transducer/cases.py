"""Seeded random transducers, with vocabularies, LMs, keywords and encoder frames for them."""

import string
from typing import NamedTuple

import numpy as np

from antiphon_kernels import TransducerNetwork, Vocabulary
from antiphon_kernels.fusion.keywords import Keywords
from antiphon_kernels.fusion.models import FusionModels, prepare_fusion
from antiphon_kernels.transducer.backend import RowOptions
from antiphon_kernels.transducer.network import Linear, LstmLayer
from tests.kernels.ctc.gpu.cases import UNSEEN, random_lm, random_vocabulary

TDT, RNNT = (0, 1, 2, 3, 4), ()


class Case(NamedTuple):
    models: FusionModels
    network: TransducerNetwork
    frames: np.ndarray  # [batch, frames, width], NaN past each row's length
    lengths: np.ndarray
    rows: list[RowOptions]


def random_network(rng, vocab, durations, width=20, layers=2, activation="relu"):
    def normal(scale, *shape):
        return rng.normal(0, scale, shape).astype(np.float32)

    def linear(scale, outputs):
        return Linear(normal(scale / width**0.5, outputs, width), normal(0.2, outputs))

    def lstm_layer():
        return LstmLayer(linear(1.5, 4 * width).weight, *linear(1.0, 4 * width))

    head = linear(2.5, len(vocab) + len(durations))
    head.weight[:] -= head.weight.mean(axis=1, keepdims=True)  # or one label would always win
    head.weight[:] *= 3 if activation == "sigmoid" else 1
    head.bias[vocab.blank] += np.log(len(vocab)) - 1
    return TransducerNetwork(
        embedding=normal(1.0, len(vocab), width),
        layers=tuple(lstm_layer() for _ in range(layers)),
        projector=linear(3.0, width),
        head=head,
        activation=activation,
        blank=vocab.blank,
        durations=durations,
        max_symbols=int(rng.integers(2, 5)),
    )


def random_case(seed, unit, durations, lengths, pieces=0, written=False):
    """Each row has other weights, thresholds and keywords. `written` adds capitals and marks."""
    rng = np.random.default_rng(seed)
    letters = list(string.ascii_lowercase[: 3 + pieces // 20])
    words = sorted({"".join(rng.choice(letters, rng.integers(1, 4))) for _ in range(30)})
    vocab = random_vocabulary(rng, letters, pieces)
    if written:
        vocab = Vocabulary([*vocab.tokens, *UNSEEN], vocab.blank)
    models = prepare_fusion(vocab, unit and random_lm(rng, vocab, words, unit), fold_case=written)
    width, activation = [20, 7, 32][seed % 3], ["relu", "tanh", "relu", "sigmoid"][seed % 4]
    network = random_network(rng, vocab, durations, width, 1 + seed % 3, activation)
    frames = rng.normal(0, 1.5, (len(lengths), max(1, *lengths), width)).astype(np.float32)
    for row, length in enumerate(lengths):
        frames[row, length:] = np.nan

    def random_row(index):
        phrases = [" ".join(rng.choice(words, rng.integers(1, 3))) for _ in range(6)]
        weights = {phrase: rng.choice([-1.0, 0.3, 1.0]) for phrase in [*phrases, "cabca"]}
        return RowOptions(
            lm_weight=rng.uniform(0, 1),
            word_bonus=0.0 if index % 2 else rng.uniform(-1, 2),
            keywords=Keywords(models, weights) if index % 3 != 1 else None,
            token_threshold=rng.uniform(4, 16),
            insertion_threshold=rng.uniform(3, 12),
            beam_threshold=rng.uniform(2, 7),
            boost_threshold=rng.uniform(2, 9),
        )

    rows = [random_row(index) for index in range(len(lengths))]
    return Case(models, network, frames, np.array(lengths), rows)
