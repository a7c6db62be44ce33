"""The `triton` back end: the kernels over static buffers, replayed from CUDA graphs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch

from antiphon_kernels.ctc.backend import RowOptions, SearchOptions
from antiphon_kernels.ctc.gpu.beam import BeamProgress, BeamShape, beam_program
from antiphon_kernels.ctc.gpu.greedy import greedy_paths, greedy_program
from antiphon_kernels.ctc.gpu.rows import load_rows
from antiphon_kernels.decoding.gpu.triton_backend import BaseTritonBackend
from antiphon_kernels.decoding.inputs import Lengths, LogProbs, as_tensor
from antiphon_kernels.decoding.paths import DecodedPath
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.gpu.buckets import bucket, bucket_frames
from antiphon_kernels.gpu.graphs import DeviceGraphs, graphs_on
from antiphon_kernels.gpu.program import (
    BufferSpec,
    GraphProgram,
    LogProbSource,
    StagingBuffers,
    Tensors,
)

MAX_BEAM_SIZE = 64  # a slot is a bit of one integer
MAX_TOKENS = 256  # a candidate's rank is a byte of a key
MAX_VOCAB = 16_384  # a frame is one block
PIECE_FRAMES = 2048  # a beam's records last this long at most

_MIN_SLOTS = 16


class CopiedLogProbs(NamedTuple):
    """The source of log-probabilities that exist already, and are copied into a static buffer."""

    batch: int
    frames: int
    vocab: int
    dtype: torch.dtype

    def fields(self) -> Mapping[str, BufferSpec]:
        shape = (self.batch, self.frames, self.vocab)
        return {"log_probs": BufferSpec(self.dtype, shape, on_host=False)}

    def log_probs(self, inputs: Tensors) -> torch.Tensor:
        return inputs["log_probs"]


class TritonBackend(BaseTritonBackend[SearchOptions]):
    def __init__(self, models: FusionModels, captured: bool = True) -> None:
        super().__init__()
        self._models, self._captured = models, captured and not self._interpreted
        self.name = "triton+graph" if self._captured else "triton"

    def decode(
        self, log_probs: LogProbs, lengths: Lengths, rows: list[RowOptions], search: SearchOptions
    ) -> list[list[DecodedPath]]:
        scores = as_tensor(log_probs)
        longest = int(lengths.max())
        step = max(longest, 1) if search.beam_size == 1 else PIECE_FRAMES
        pieces = []
        for first in range(0, max(longest, 1), step):
            piece = scores[:, first : min(first + step, longest)]
            source = CopiedLogProbs(
                bucket(len(rows)), bucket_frames(piece.shape[1]), scores.shape[2], scores.dtype
            )
            pieces.append((source, partial(_copy, piece), (lengths - first).clip(0, step)))
        return self._decode(self._device_for(scores), pieces, rows, search)

    def decode_from(
        self,
        device: torch.device,
        source: LogProbSource,
        load: Callable[[StagingBuffers], None],
        lengths: Lengths,
        rows: list[RowOptions],
        search: SearchOptions,
    ) -> list[list[DecodedPath]]:
        """Decode in the same graph as `source`, whose inputs `load` writes."""
        return self._decode(device, [(source, load, lengths)], rows, search)

    def _limits(self, search: SearchOptions) -> list[tuple[str, int, int]]:
        return [
            ("beam", search.beam_size, MAX_BEAM_SIZE),
            ("vocabulary", len(self._models.vocab), MAX_VOCAB),
            ("list of candidate tokens", search.max_tokens, MAX_TOKENS),
        ]

    def _decode(
        self,
        device: torch.device,
        pieces: Sequence[tuple[LogProbSource, Callable[[StagingBuffers], None], Lengths]],
        rows: list[RowOptions],
        search: SearchOptions,
    ) -> list[list[DecodedPath]]:
        self._check_search(search)
        graphs = graphs_on(device)

        def loaded(index: int, shape: BeamShape | None) -> tuple[GraphProgram, Lengths]:
            source, load, lengths = pieces[index]
            program = self._program(graphs, source, shape)
            load(program.inputs)
            load_rows(program.inputs, lengths, rows, device)
            return program, lengths

        with graphs.exclusive():
            if search.beam_size == 1:
                program, lengths = loaded(0, None)
                return [[path] for path in greedy_paths(program.run(), lengths)]
            slots = bucket(search.beam_size, _MIN_SLOTS)
            progress = BeamProgress(self._models, search, len(rows))
            for index in range(len(pieces) - 1):
                progress.pause(*loaded(index, BeamShape(slots, search.max_tokens, slots)))
            shape = BeamShape(slots, search.max_tokens, bucket(search.n_best))
            return progress.finish(*loaded(-1, shape))

    def _program(
        self, graphs: DeviceGraphs, source: LogProbSource, shape: BeamShape | None
    ) -> GraphProgram:
        def build() -> GraphProgram:
            if shape is None:
                return greedy_program(graphs, self._models, source, self._captured)
            return beam_program(graphs, self._models, source, shape, self._captured)

        key = (self.name, self._models.vocab, self._models.lm, source, shape)
        return graphs.cache.get(key, build)


def _copy(log_probs: torch.Tensor, inputs: StagingBuffers) -> None:
    batch, frames, _ = log_probs.shape
    inputs.device["log_probs"][:batch, :frames].copy_(log_probs)
