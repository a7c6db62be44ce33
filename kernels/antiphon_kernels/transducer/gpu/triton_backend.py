"""The `triton` back end: the search over static buffers, in a loop that stays on the device."""

from dataclasses import replace
from functools import partial

from antiphon_kernels.decoding.gpu.triton_backend import BaseTritonBackend
from antiphon_kernels.decoding.inputs import Floats, Lengths, as_tensor
from antiphon_kernels.decoding.paths import DecodedPath
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.gpu.buckets import bucket, bucket_frames
from antiphon_kernels.gpu.graphs import graphs_on
from antiphon_kernels.gpu.loop import LoopMode
from antiphon_kernels.transducer.backend import RowOptions, SearchOptions
from antiphon_kernels.transducer.gpu.search import DeviceSearch, SearchShape
from antiphon_kernels.transducer.network import TransducerNetwork

MAX_BEAM_SIZE = 64  # a row's successors are one block
MAX_TOKENS = 16
MAX_DURATIONS = 8

_MIN_SLOTS = 4
_LOOPS: dict[str, LoopMode] = {"triton+while": "while", "triton+graph": "graph", "triton": "eager"}


class TritonBackend(BaseTritonBackend[SearchOptions]):
    def __init__(self, models: FusionModels, network: TransducerNetwork, path: str) -> None:
        super().__init__()
        self._models, self._network = models, network
        self.name = "triton" if self._interpreted else path

    def decode(
        self,
        encoder_output: Floats,
        lengths: Lengths,
        rows: list[RowOptions],
        search: SearchOptions,
    ) -> list[list[DecodedPath]]:
        self._check_search(search)
        frames = as_tensor(encoder_output)[:, : int(lengths.max())]
        graphs = graphs_on(self._device_for(frames))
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

    def _limits(self, search: SearchOptions) -> list[tuple[str, int, int]]:
        return [
            ("beam", search.beam_size, MAX_BEAM_SIZE),
            ("list of candidate tokens", search.max_tokens, MAX_TOKENS),
            ("list of durations", search.max_durations, MAX_DURATIONS),
        ]

    def _narrowed(self, row: RowOptions) -> RowOptions:
        """With no fusion, a greedy search need score no token but the best."""
        is_fused = self._models.lm is not None or row.keywords or row.word_bonus
        return row if is_fused else replace(row, token_threshold=0.0)
