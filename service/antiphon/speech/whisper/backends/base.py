"""What the search needs of the network.

All the tokens that the decoder has been given for a clip form a tree, and each attends to its
ancestors. So hypotheses share the keys and values of their common past, and none is ever copied.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from antiphon.speech.arrays import Samples

Indices = NDArray[np.int64]

NONE = -1  # for a token, a column that a clip leaves unused; for a parent, a root
CANDIDATES = 64
MAX_BEAM_SIZE = 16


class Suppression(IntEnum):
    """Which tokens are ruled out: a row of a back end's biases."""

    NOTHING = 0
    FIRST_TOKEN = 1
    LATER_TOKEN = 2


class Candidates(NamedTuple):
    """The likeliest next tokens, best first. Those after an unused column mean nothing."""

    tokens: Indices  # [clips, columns, CANDIDATES]
    log_probs: NDArray[np.float32]


@dataclass(frozen=True)
class Dimensions:
    width: int
    heads: int
    encoder_layers: int
    decoder_layers: int
    vocab: int
    frames: int  # of the encoder's output for its full 30 seconds
    positions: int  # of the decoder
    alignment_heads: tuple[tuple[int, int], ...]  # layer and head: those that follow the audio
    names_its_heads: bool  # if not, they are all those of the upper layers, and times are rough

    @classmethod
    def of(cls, config: Any, alignment_heads: Sequence[Sequence[int]] | None) -> Self:
        if config.activation_function != "gelu" or config.scale_embedding:
            raise ValueError("its activation or its embeddings' scale is not Whisper's")
        if config.encoder_attention_heads != config.decoder_attention_heads:
            raise ValueError("its encoder and its decoder have different numbers of heads")
        layers, heads = config.decoder_layers, config.decoder_attention_heads
        named = [(layer, head) for layer, head in alignment_heads or ()]
        # A distilled model may have kept the list of its teacher.
        fits = bool(named) and all(layer < layers and head < heads for layer, head in named)
        if not fits:
            named = [(layer, head) for layer in range(layers // 2, layers) for head in range(heads)]
        sizes = config.vocab_size, config.max_source_positions, config.max_target_positions
        return cls(config.d_model, heads, config.encoder_layers, layers, *sizes, tuple(named), fits)

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    def aligning(self, layer: int) -> list[int]:
        return [head for its_layer, head in self.alignment_heads if its_layer == layer]


class TokenTree:
    """The nodes of a batch of clips. A node is named by its column."""

    def __init__(self, clips: int, capacity: int) -> None:
        self.tokens, self.parents = np.full((2, clips, capacity), NONE)
        self.depths = np.zeros((clips, capacity), np.int64)
        self.size = 0

    def add(self, tokens: Indices, parents: Indices) -> slice:
        """Both are [clips, columns]. A parent may be an earlier one of these same nodes."""
        added, clips = slice(self.size, self.size + tokens.shape[1]), np.arange(len(tokens))
        self.tokens[:, added], self.parents[:, added] = tokens, np.where(tokens < 0, NONE, parents)
        is_chained = parents.max() >= self.size
        for nodes in [[node] for node in range(added.start, added.stop)] if is_chained else [added]:
            above = self.parents[:, nodes]
            self.depths[:, nodes] = np.where(above < 0, 0, self.depths[clips[:, None], above] + 1)
        self.size = added.stop
        return added

    def path(self, clip: int, node: int) -> list[int]:
        """From the root to this node."""
        parents, nodes = self.parents[clip].tolist(), []
        while node != NONE:
            nodes.append(node)
            node = parents[node]
        return nodes[::-1]


class Session(Protocol):
    """The decoder's state for a batch of clips."""

    tree: TokenTree

    def run(self, nodes: slice, outputs: int, suppression: Suppression) -> Candidates:
        """Run the tree's newest nodes, and give what may follow the last `outputs` of them."""

    def alignment_scores(self, clip: int, nodes: Sequence[int]) -> Tensor:
        """[alignment heads, nodes, frames]: the cross-attention, before its softmax."""


class Backend(Protocol):
    """Can be shared between threads."""

    name: str
    dimensions: Dimensions
    hop: int  # samples from one frame to the next

    def encode(self, clip: Samples, frames: int) -> Tensor:
        """[frames, width], with silence after the clip."""

    def max_clips(self, capacity: int) -> int:
        """In one session, whose tree has room for this many nodes of each."""

    def session(
        self, encoded: Sequence[Tensor], capacity: int
    ) -> AbstractContextManager[Session]: ...


def suppression_biases(
    vocab: int, first: Sequence[int], later: Sequence[int]
) -> NDArray[np.float32]:
    """[Suppression, vocab]"""
    biases = np.zeros((len(Suppression), vocab), np.float32)
    biases[Suppression.FIRST_TOKEN, first] = biases[Suppression.LATER_TOKEN, later] = -np.inf
    return biases
