"""Whisper on a CPU, over our own kernels: 8-bit matrices, and keys and values in half precision."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from antiphon.speech.arrays import Samples
from antiphon.speech.networks.weights import PlainWeights
from antiphon.speech.runtimes.int8 import matmul
from antiphon.speech.runtimes.int8.cached_attention import (
    PackedKeys,
    attend_to_all,
    attend_to_ancestors,
    pack,
)
from antiphon.speech.runtimes.int8.matmul import GELU, Int8Matrix, new_rows, normalize_rows
from antiphon.speech.runtimes.int8.top_k import top_k
from antiphon.speech.runtimes.int8.vectors import LANES, Floats
from antiphon.speech.runtimes.int8.weights import Int8Weights
from antiphon.speech.runtimes.threads import kernel_threads
from antiphon.speech.whisper.backends.base import (
    CANDIDATES,
    NONE,
    Candidates,
    Dimensions,
    Session,
    Suppression,
    TokenTree,
)
from antiphon.speech.whisper.backends.network import EMBEDDINGS, OUTPUT, POSITIONS, Stem
from antiphon_kernels.interruption import pause_point


class _Layer:
    """The matrices of an encoder's layer, each with the norm or the activation before it."""

    def __init__(self, weights: Int8Weights, name: str) -> None:
        self._weights, self._name = weights, name
        projections = [f"self_attn.{part}_proj" for part in "qkv"]
        self.query_key_value = self._matrix(*projections, norm="self_attn_layer_norm")
        self.attention_output = self._matrix("self_attn.out_proj")
        self.widen = self._matrix("fc1", norm="final_layer_norm")
        self.narrow = self._matrix("fc2", first=GELU)

    def _matrix(self, *parts: str, norm: str | None = None, **options: Any) -> Int8Matrix:
        if norm:
            options |= {"norm": f"{self._name}.{norm}", "folds_norm_bias": True}
        return self._weights.matrix([f"{self._name}.{part}" for part in parts], True, **options)


class _DecoderLayer(_Layer):
    def __init__(self, weights: Int8Weights, name: str) -> None:
        super().__init__(weights, name)
        self.cross_query = self._matrix("encoder_attn.q_proj", norm="encoder_attn_layer_norm")
        self.cross_key_value = self._matrix("encoder_attn.k_proj", "encoder_attn.v_proj")
        self.cross_output = self._matrix("encoder_attn.out_proj")


class Int8Backend:
    def __init__(
        self, dimensions: Dimensions, extractor: Any, weights: Int8Weights, biases: Floats
    ) -> None:
        if dimensions.head_size % LANES:
            raise ValueError(f"the size of the model's attention heads is no multiple of {LANES}")
        self.name, self.dimensions = f"int8-{matmul.instructions()}", dimensions
        self._stem = Stem(extractor, PlainWeights(weights.tensor))
        self.hop = self._stem.hop
        self._encoder_layers = [
            _Layer(weights, f"model.encoder.layers.{index}")
            for index in range(dimensions.encoder_layers)
        ]
        self._encoder_norm = weights.norm("model.encoder.layer_norm")
        self.decoder_layers = [
            _DecoderLayer(weights, f"model.decoder.layers.{index}")
            for index in range(dimensions.decoder_layers)
        ]
        halved = weights.derived(EMBEDDINGS, lambda: weights.plain.tensor(EMBEDDINGS).half())
        self.embeddings, self.positions = halved.numpy(), weights.tensor(POSITIONS).numpy()
        norm = "model.decoder.layer_norm"
        self.output = weights.matrix([OUTPUT], False, norm=norm, folds_norm_bias=True)
        padding = ((0, 0), (0, -dimensions.vocab % LANES))
        self.biases = np.pad(biases, padding, constant_values=-np.inf)
        layers = [*self._encoder_layers, *self.decoder_layers]
        self._widest = max(3 * dimensions.width, *(layer.widen.outputs for layer in layers))

    def buffers(self, hidden: Floats) -> tuple[Floats, Floats]:
        """These rows as the kernels take them, and room for what a layer makes of them."""
        rows = new_rows(*hidden.shape)
        rows[:, : hidden.shape[1]] = hidden
        return rows, new_rows(len(hidden), self._widest)

    def encode(self, clip: Samples, frames: int) -> Tensor:
        model = self.dimensions
        with torch.inference_mode():
            rows, inner = self.buffers(self._stem(torch.tensor(clip), frames).numpy())
        for layer in self._encoder_layers:
            pause_point()
            with kernel_threads() as threads:
                layer.query_key_value(rows, inner, threads)
                packed = pack(inner, model.width, model.heads, model.head_size, threads)
                attend_to_all(inner, *packed, threads)
                layer.attention_output(inner, rows, threads, add=True)
                layer.widen(rows, inner, threads)
                layer.narrow(inner, rows, threads, add=True)
        normalize_rows(rows, self._encoder_norm)
        return torch.from_numpy(rows[:, : model.width].copy())

    def max_clips(self, capacity: int) -> int:
        return sys.maxsize

    @contextmanager
    def session(self, encoded: Sequence[Tensor], capacity: int) -> Iterator[Session]:
        yield _Session(self, [self._keys_and_values(each.numpy()) for each in encoded], capacity)

    def _keys_and_values(self, encoded: Floats) -> list[PackedKeys]:
        model, layers = self.dimensions, []
        projected = new_rows(len(encoded), 2 * model.width)
        for layer in self.decoder_layers:
            pause_point()
            with kernel_threads() as threads:
                layer.cross_key_value(encoded, projected, threads)
                layers.append(pack(projected, 0, model.heads, model.head_size, threads))
        return layers


class _Session:
    """Only the nodes that are used are computed, and only theirs of the cache is ever touched."""

    def __init__(self, backend: Int8Backend, cross: list[list[PackedKeys]], capacity: int) -> None:
        model, total = backend.dimensions, len(cross) * capacity
        self.tree = TokenTree(len(cross), capacity)
        self._backend, self._cross = backend, cross  # [clips][layers]
        self._places = np.empty((len(cross), capacity), np.int64)  # of each node, in what follows
        self._parents, self._used = np.empty(total, np.int64), 0
        self._cache = np.empty((model.decoder_layers, total, 2 * model.width), np.uint16)
        aligning = sorted({layer for layer, _ in model.alignment_heads})
        self._queries = {layer: np.empty((total, model.width), np.float32) for layer in aligning}

    def run(self, nodes: slice, outputs: int, suppression: Suppression) -> Candidates:
        backend, tree, model = self._backend, self.tree, self._backend.dimensions
        clips, columns = np.nonzero(tree.tokens[:, nodes] != NONE)
        used = clips, columns + nodes.start
        span = slice(self._used, self._used + len(clips))
        self._places[used] = places = np.arange(span.start, span.stop)
        above, self._used = tree.parents[used], span.stop
        self._parents[span] = np.where(above == NONE, NONE, self._places[clips, above])
        edges = np.searchsorted(clips, range(len(self._cross) + 1)).tolist()
        embedded = backend.embeddings[tree.tokens[used]] + backend.positions[tree.depths[used]]
        rows, inner = backend.buffers(embedded)
        queries = [
            (inner[first:last], cross)
            for first, last, cross in zip(edges, edges[1:], self._cross, strict=False)
            if first < last
        ]
        with kernel_threads() as threads:
            for index, layer in enumerate(backend.decoder_layers):
                layer.query_key_value(rows, inner, threads)
                cache = self._cache[index]
                attend_to_ancestors(inner, cache, places, self._parents, model.heads, threads)
                layer.attention_output(inner, rows, threads, add=True)
                layer.cross_query(rows, inner, threads)
                if index in self._queries:
                    self._queries[index][span] = inner[:, : model.width]
                for own, cross in queries:
                    attend_to_all(own, *cross[index], threads)
                layer.cross_output(inner, rows, threads, add=True)
                layer.widen(rows, inner, threads)
                layer.narrow(inner, rows, threads, add=True)
            columns = columns - (nodes.stop - nodes.start - outputs)
            wanted = columns >= 0
            best = self._best(rows[wanted], suppression, threads)
        shape = (len(self._cross), outputs, CANDIDATES)
        found = Candidates(np.zeros(shape, np.int64), np.zeros(shape, np.float32))
        filled = clips[wanted], columns[wanted]
        found.tokens[filled], found.log_probs[filled] = best
        return found

    def _best(self, rows: Floats, suppression: Suppression, threads: int) -> Candidates:
        logits, shape = new_rows(len(rows), self._backend.output.outputs), (len(rows), CANDIDATES)
        best = Candidates(np.empty(shape, np.int64), np.empty(shape, np.float32))
        self._backend.output(rows, logits, threads)
        top_k(logits, self._backend.biases[suppression], *best)
        return best

    def alignment_scores(self, clip: int, nodes: Sequence[int]) -> Tensor:
        model, places, scores = self._backend.dimensions, self._places[clip, nodes], []
        for layer, kept in self._queries.items():
            heads, cross = model.aligning(layer), self._cross[clip][layer]
            queries = torch.from_numpy(kept[places]).view(len(nodes), model.heads, -1)[:, heads]
            panels = torch.from_numpy(cross.keys[heads].view(np.float16)).float()
            keys = panels.transpose(1, 2).flatten(2)[:, :, : cross.steps]
            scores.append(queries.transpose(0, 1) @ keys)
        return torch.cat(scores) * float(model.head_size**-0.5)
