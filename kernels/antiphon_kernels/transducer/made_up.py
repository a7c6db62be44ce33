"""A model for checking and compiling searches before a real one is at hand."""

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.fusion.models import FusionModels, prepare_fusion
from antiphon_kernels.transducer.network import Linear, LstmLayer, TransducerNetwork
from antiphon_kernels.vocabulary import Vocabulary


def made_up_model() -> tuple[FusionModels, TransducerNetwork]:
    """A small seeded TDT model."""
    vocab = Vocabulary([*"abcdefgh", *(f"▁{letter}" for letter in "abcdefgh"), "<blank>"], 16)
    rng, width, durations = np.random.default_rng(0), 32, (0, 1, 2)

    def random(*shape: int) -> NDArray[np.float32]:
        return rng.normal(0, width**-0.5, shape).astype(np.float32)

    outputs = len(vocab) + len(durations)
    network = TransducerNetwork(
        embedding=random(len(vocab), width),
        layers=(LstmLayer(random(4 * width, width), random(4 * width, width), random(4 * width)),),
        projector=Linear(random(width, width), random(width)),
        head=Linear(random(outputs, width), random(outputs)),
        activation="relu",
        blank=vocab.blank,
        durations=durations,
        max_symbols=2,
    )
    return prepare_fusion(vocab, None), network
