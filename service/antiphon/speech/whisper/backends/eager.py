"""Whisper run by torch, one call after another: the plain reference, and the base of the GPU's."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from antiphon.speech.arrays import Samples
from antiphon.speech.whisper.backends.base import (
    CANDIDATES,
    Candidates,
    Dimensions,
    Session,
    Suppression,
    TokenTree,
)
from antiphon.speech.whisper.backends.network import WhisperNetwork
from antiphon_kernels.gpu.program import Tensors


class KvCache(NamedTuple):
    own: Tensor  # [layers, 2, clips, heads, nodes, head size]: keys, then values
    cross: Tensor  # [layers, 2, clips, heads, frames, head size]
    queries: Tensor  # [clips, alignment heads, nodes, head size]: of the cross-attention

    @staticmethod
    def shapes(model: Dimensions, clips: int, nodes: int, frames: int) -> list[tuple[int, ...]]:
        per_head = (model.decoder_layers, 2, clips, model.heads)
        queries = (clips, len(model.alignment_heads), nodes, model.head_size)
        return [(*per_head, nodes, model.head_size), (*per_head, frames, model.head_size), queries]


class EagerBackend:
    def __init__(
        self,
        network: WhisperNetwork,
        dimensions: Dimensions,
        biases: Tensor,  # [Suppression, vocab], on the network's device
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.name, self.dimensions, self.hop = "torch-fp32", dimensions, network.stem.hop
        self._network, self._biases, self._dtype = network, biases, dtype
        self._aligning = [
            torch.tensor(dimensions.aligning(layer), dtype=torch.int64, device=biases.device)
            for layer in range(dimensions.decoder_layers)
        ]

    def encode(self, clip: Samples, frames: int) -> Tensor:
        with torch.inference_mode():
            return self._network.encode(torch.tensor(clip), frames)

    def max_clips(self, capacity: int) -> int:
        return sys.maxsize

    @contextmanager
    def session(self, encoded: Sequence[Tensor], capacity: int) -> Iterator[Session]:
        with torch.inference_mode():
            cache = self._new_cache(len(encoded), capacity, max(map(len, encoded)))
            for index, layer in enumerate(self._network.decoder_layers):
                for clip, frames in enumerate(encoded):
                    for part, projected in enumerate(layer.keys_and_values(frames)):
                        cache.cross[index, part, clip, :, : len(frames)] = projected
            yield _Session(self, cache, [len(frames) for frames in encoded], capacity)

    def run_step(
        self, cache: KvCache, inputs: dict[str, NDArray[np.generic]], outputs: int
    ) -> Candidates:
        """`step`, from the host to the host."""
        device = self._biases.device
        tensors = {name: torch.tensor(array, device=device) for name, array in inputs.items()}
        tokens, log_probs = self.step(cache, tensors, outputs)
        return Candidates(tokens.cpu().numpy(), log_probs.cpu().numpy())

    def step(self, cache: KvCache, inputs: Tensors, outputs: int) -> tuple[Tensor, Tensor]:
        """Never waits for the device, so that a graph can hold it. `_Session` names the inputs."""
        nodes, visible = inputs["nodes"], self._additive(inputs["visible"])
        audible = self._additive(inputs["audible"]) if "audible" in inputs else None

        def attend_to_ancestors(own: Tensor, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            own.index_copy_(3, nodes, torch.stack([key, value]))
            keys, values = own[:, :, :, : visible.shape[-1]]
            return scaled_dot_product_attention(query, keys, values, visible)

        def attend_to_audio(index: int, query: Tensor) -> Tensor:
            if len(heads := self._aligning[index]):
                kept = cache.queries.narrow(1, sum(map(len, self._aligning[:index])), len(heads))
                kept.index_copy_(2, nodes, query.index_select(1, heads))
            keys, values = cache.cross[index]
            return scaled_dot_product_attention(query, keys, values, audible)

        hidden = self._network.embed(inputs["tokens"], inputs["positions"])
        for index, layer in enumerate(self._network.decoder_layers):
            hidden = layer.self_attention(hidden, partial(attend_to_ancestors, cache.own[index]))
            hidden = layer.cross_attention(hidden, partial(attend_to_audio, index))
            hidden = layer.feed_forward(hidden)
        logits = self._network.logits(hidden[:, -outputs:]) + self._biases[inputs["suppression"]]
        log_probs, tokens = logits.log_softmax(dim=-1).topk(CANDIDATES)
        return tokens, log_probs

    def _additive(self, mask: Tensor) -> Tensor:
        """[clips, tokens, keys] of flags, as attention takes it."""
        return torch.where(mask, 0.0, -torch.inf).to(self._dtype)[:, None]

    def _new_cache(self, clips: int, nodes: int, frames: int) -> KvCache:
        own, cross, queries = KvCache.shapes(self.dimensions, clips, nodes, frames)
        return KvCache(torch.empty(own), torch.zeros(cross), torch.empty(queries))


class _Session:
    def __init__(
        self, backend: EagerBackend, cache: KvCache, frames: list[int], capacity: int
    ) -> None:
        self.tree = TokenTree(len(frames), capacity)
        self._backend, self._cache, self._frames = backend, cache, frames
        self._visible = np.zeros((len(frames), capacity, capacity), np.bool_)  # to a node, of nodes

    def run(self, nodes: slice, outputs: int, suppression: Suppression) -> Candidates:
        tree, visible, clips = self.tree, self._visible, np.arange(len(self._frames))
        for node in range(nodes.start, nodes.stop):
            parents = tree.parents[:, node]
            visible[:, node, :node] = visible[clips, parents, :node] & (parents >= 0)[:, None]
            visible[:, node, node] = True
        inputs: dict[str, NDArray[np.generic]] = {
            "tokens": tree.tokens[:, nodes].clip(min=0),  # [clips, columns]
            "positions": tree.depths[:, nodes],
            "visible": visible[:, nodes, : nodes.stop],
            "nodes": np.arange(nodes.start, nodes.stop),
            "suppression": np.array([suppression], np.int64),
        }
        if min(self._frames) < (longest := max(self._frames)):
            inputs["audible"] = np.arange(longest) < np.array(self._frames)[:, None, None]
        return self._backend.run_step(self._cache, inputs, outputs)

    def alignment_scores(self, clip: int, nodes: Sequence[int]) -> Tensor:
        model, cache = self._backend.dimensions, self._cache
        keys = [
            cache.cross[layer, 0, clip, head, : self._frames[clip]]
            for layer in range(model.decoder_layers)
            for head in model.aligning(layer)
        ]
        queries = cache.queries[clip][:, list(nodes)].float() * float(model.head_size**-0.5)
        return queries @ torch.stack(keys).float().transpose(1, 2)
