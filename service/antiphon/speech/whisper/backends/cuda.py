"""Whisper on a GPU: in half precision, with each step of the decoder replayed from a graph."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention import sdpa_kernel

from antiphon.speech.arrays import Samples
from antiphon.speech.runtimes.cuda import ATTENTION_KERNELS, PRECISIONS, path_name
from antiphon.speech.whisper.backends.base import (
    CANDIDATES,
    MAX_BEAM_SIZE,
    Candidates,
    Dimensions,
    Session,
)
from antiphon.speech.whisper.backends.eager import EagerBackend, KvCache
from antiphon.speech.whisper.backends.network import WhisperNetwork
from antiphon_kernels.gpu.buckets import bucket
from antiphon_kernels.gpu.graphs import graphs_on
from antiphon_kernels.gpu.program import BufferSpec, GraphProgram, Tensors

MAX_CLIPS = 16
_CACHE_BYTES = 2 << 30
_CACHE_SHARE = 0.2  # of the memory that is free, if that is less
_FEWEST_NODES = 512
_USUAL_BEAM_SIZE = 5


class CudaBackend(EagerBackend):
    """Sessions take turns in one block of memory, since a graph holds its addresses."""

    def __init__(
        self,
        network: WhisperNetwork,
        dimensions: Dimensions,
        biases: Tensor,
        precision: str,
        captured: bool,
    ) -> None:
        super().__init__(network, dimensions, biases, PRECISIONS[precision])
        self.name = path_name(precision, captured)
        self._graphs, self._captured = graphs_on(biases.device), captured
        free = torch.cuda.mem_get_info(biases.device)[0] if biases.is_cuda else 0
        allowed = int(min(_CACHE_BYTES, _CACHE_SHARE * free)) // self._dtype.itemsize
        wanted = MAX_CLIPS * self._size_of_clip(_USUAL_BEAM_SIZE * dimensions.positions)
        least = self._size_of_clip((MAX_BEAM_SIZE + 1) * dimensions.positions)
        self._memory = biases.new_zeros(max(least, min(wanted, allowed)), dtype=self._dtype)

    def encode(self, clip: Samples, frames: int) -> Tensor:
        with self._graphs.exclusive(), sdpa_kernel(ATTENTION_KERNELS):
            return super().encode(clip, frames)

    def max_clips(self, capacity: int) -> int:
        fitting = min(len(self._memory) // self._size_of_clip(capacity), MAX_CLIPS)
        return 1 << fitting.bit_length() - 1

    @contextmanager
    def session(self, encoded: Sequence[Tensor], capacity: int) -> Iterator[Session]:
        with self._graphs.exclusive(), sdpa_kernel(ATTENTION_KERNELS):
            try:
                with super().session(encoded, capacity) as session:
                    yield session
            except FloatingPointError:
                self._memory.zero_()  # a mask hides what others left there, unless that is NaN
                raise

    def run_step(
        self, cache: KvCache, inputs: dict[str, NDArray[np.generic]], outputs: int
    ) -> Candidates:
        clips, columns, seen = inputs["visible"].shape
        rows, nodes = cache.own.shape[2], cache.own.shape[4]
        for name in inputs.keys() & {"tokens", "positions", "visible", "audible"}:
            inputs[name] = inputs[name].take(range(rows), axis=0, mode="clip")
        visible = np.zeros((rows, columns, min(bucket(seen, _FEWEST_NODES), nodes)), np.bool_)
        visible[:, :, :seen], inputs["visible"] = inputs["visible"], visible
        if not self._captured or columns > MAX_BEAM_SIZE:  # a prompt, of any length
            found = super().run_step(cache, inputs, outputs)
            return Candidates(found.tokens[:clips], found.log_probs[:clips])
        shapes = tuple((name, array.shape) for name, array in inputs.items())
        key = (self, shapes, outputs, nodes, cache.cross.shape)
        program = self._graphs.cache.get(key, lambda: self._capture(cache, inputs, outputs))
        program.inputs.write_rows(**inputs)
        results = program.run()
        return Candidates(results["tokens"][:clips].copy(), results["log_probs"][:clips].copy())

    def _capture(
        self, cache: KvCache, inputs: dict[str, NDArray[np.generic]], outputs: int
    ) -> GraphProgram:
        def work(given: Tensors, results: Tensors) -> None:
            tokens, log_probs = self.step(cache, given, outputs)
            results["tokens"].copy_(tokens)
            results["log_probs"].copy_(log_probs)

        fields = {
            name: BufferSpec(torch.tensor(array).dtype, array.shape)
            for name, array in inputs.items()
        }
        shape = (len(inputs["tokens"]), outputs, CANDIDATES)
        found = {
            "tokens": BufferSpec(torch.int64, shape),
            "log_probs": BufferSpec(torch.float32, shape),
        }
        # The run before a capture writes to the cache, so it must not be a run on zeros.
        return GraphProgram(self._graphs, fields, found, work, captured=True, example=inputs)

    def _size_of_clip(self, capacity: int) -> int:
        nodes = bucket(capacity, _FEWEST_NODES)
        return sum(
            map(math.prod, KvCache.shapes(self.dimensions, 1, nodes, self.dimensions.frames))
        )

    def _new_cache(self, clips: int, nodes: int, frames: int) -> KvCache:
        """It has all the nodes that fit, so that few graphs serve every length of text."""
        rows, nodes = bucket(clips), bucket(nodes, _FEWEST_NODES)
        most = (MAX_BEAM_SIZE + 1) * self.dimensions.positions
        while nodes < most and rows * self._size_of_clip(2 * nodes) <= len(self._memory):
            nodes *= 2
        shapes = KvCache.shapes(self.dimensions, rows, nodes, frames)
        sizes = list(map(math.prod, shapes))
        parts = self._memory[: sum(sizes)].split_with_sizes(sizes)
        return KvCache(*(part.view(shape) for part, shape in zip(parts, shapes, strict=True)))
