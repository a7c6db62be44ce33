"""The `triton` back end: the search over static buffers, in a loop that stays on the device."""

from dataclasses import replace
from functools import partial

import torch
import triton

from antiphon_kernels.decoding.inputs import Floats, Lengths, as_tensor
from antiphon_kernels.decoding.paths import DecodedPath
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.gpu.buckets import bucket, bucket_frames
from antiphon_kernels.gpu.graphs import graphs_on, resolve_device
from antiphon_kernels.gpu.loop import LoopMode
from antiphon_kernels.transducer.backend import RowOptions, SearchOptions
from antiphon_kernels.transducer.gpu.search import DeviceSearch, SearchShape
from antiphon_kernels.transducer.network import TransducerNetwork

MAX_BEAM_SIZE = 64  # a row's successors are one block
MAX_TOKENS = 16
MAX_DURATIONS = 8

_MIN_SLOTS = 4
_LOOPS: dict[str, LoopMode] = {"triton+while": "while", "triton+graph": "graph", "triton": "eager"}


class TritonBackend:
    """Decodes on the input's GPU, or else on the current one, or in Triton's interpreter."""

    def __init__(self, models: FusionModels, network: TransducerNetwork, path: str) -> None:
        self._models, self._network = models, network
        self._interpreted = bool(triton.knobs.runtime.interpret)
        self.name = "triton" if self._interpreted else path
        if not self._interpreted and not torch.cuda.is_available():
            raise DecodeError("the triton back end needs a CUDA device; try backend='cpu'")

    def refusal(self, search: SearchOptions) -> str | None:
        """Why this search is beyond the kernels, if it is."""
        for what, value, limit in (
            ("beam", search.beam_size, MAX_BEAM_SIZE),
            ("list of candidate tokens", search.max_tokens, MAX_TOKENS),
            ("list of durations", search.max_durations, MAX_DURATIONS),
        ):
            if value > limit:
                return f"the Triton kernels take a {what} of at most {limit}"
        return None

    def decode(
        self,
        encoder_output: Floats,
        lengths: Lengths,
        rows: list[RowOptions],
        search: SearchOptions,
    ) -> list[list[DecodedPath]]:
        if refusal := self.refusal(search):
            raise DecodeError(f"{refusal}; try backend='auto' or 'cpu'")
        frames = as_tensor(encoder_output)[:, : int(lengths.max())]
        graphs = graphs_on(
            resolve_device(
                "cpu" if self._interpreted else frames.device if frames.is_cuda else "cuda"
            )
        )
        slots = bucket(search.beam_size, _MIN_SLOTS)
        if search.beam_size == 1:
            slots, rows = 1, [self._narrowed(row) for row in rows]
        batch, length = bucket(len(rows)), bucket_frames(frames.shape[1])
        shape = SearchShape(batch, length, slots, search.max_tokens, search.max_durations)
        models, network = self._models, self._network
        key = (self.name, models.vocab, models.lm, models.fold_case, network, shape)
        build = partial(DeviceSearch, graphs, models, network, shape, _LOOPS[self.name])
        with graphs.exclusive():
            return graphs.cache.get(key, build).decode(frames, lengths, rows, search)

    def _narrowed(self, row: RowOptions) -> RowOptions:
        """With no fusion, a greedy search need score no token but the best."""
        is_fused = self._models.lm is not None or row.keywords or row.word_bonus
        return row if is_fused else replace(row, token_threshold=0.0)
