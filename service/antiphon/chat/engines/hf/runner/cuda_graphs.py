"""The decode step as CUDA graphs, one for each of a few batch sizes."""

from array import array
from typing import NamedTuple

import torch
from torch import Tensor

from antiphon.chat.engines.hf.backends.batch import PackedBatch, pack
from antiphon.chat.engines.hf.backends.reference import KvCache
from antiphon.chat.engines.hf.decoder.model import Decoder
from antiphon.chat.engines.hf.scheduling.block_pool import blocks_for
from antiphon.chat.engines.hf.scheduling.scheduler import Chunk
from antiphon.chat.engines.hf.scheduling.sequence import Sequence
from antiphon.chat.engines.interface import EngineRequest, Sampling
from antiphon.system.wording import first_line

_LEAST_ROWS = 64  # so that a short turn after a cached history is a replay too
_TOLERANCE = 1e-2  # of the output's range: the same kernels run either way


class _Graph(NamedTuple):
    graph: "torch.cuda.CUDAGraph"
    out: Tensor


class DecodeGraphs:
    """Any step of up to `rows` tokens, each as a chunk of its own.

    A step is padded to the next size with tokens that write to the cache's last block.
    """

    def __init__(self, decoder: Decoder, caches: list[KvCache], max_batch: int, context: int):
        self._decoder, self._caches = decoder, caches
        device, shard = decoder.backend.device, decoder.shard
        spare = array("i", [len(caches[0].keys) - 1])
        sampling = Sequence(EngineRequest((0,), Sampling(1)), 2).next_sampling()
        self._padding = Chunk(array("i", [0]), 0, spare, None, 1, sampling)
        self.rows = rows = max(max_batch, _LEAST_ROWS)
        room = rows * (8 + blocks_for(context)) + 1
        self._values = torch.zeros(room, dtype=torch.int32, device=device)
        self._hidden = None
        if not shard.mapping.is_first_pp_rank():
            self._hidden = torch.zeros(rows, shard.architecture.hidden_size, device=device)
        sizes = {min(size, rows) for size in (1, 2, 4, 8, *range(16, rows + 16, 16))}
        pool = torch.cuda.graph_pool_handle()
        self._graphs = {size: self._capture(size, pool) for size in sorted(sizes, reverse=True)}

    def __call__(self, chunks: list[Chunk], hidden: Tensor | None) -> Tensor:
        """As the decoder. The next call may overwrite the result."""
        singles: list[Chunk] = []
        outputs: list[int] = []
        for chunk in chunks:
            outputs += (len(singles) + place for place in chunk.outputs)
            singles += [
                Chunk(
                    chunk.tokens[i : i + 1],
                    chunk.start + i,
                    chunk.blocks,
                    chunk.adapter,
                    chunk.prompt_length,
                    self._padding.sampling,  # a graph gives logits for every row
                )
                for i in range(len(chunk.tokens))
            ]
        count = len(singles)
        size = min(size for size in self._graphs if size >= count)
        self._load(singles, size)
        if self._hidden is not None and hidden is not None:
            self._hidden[:count] = hidden
            self._hidden[count:size] = 0
        graph, out = self._graphs[size]
        graph.replay()
        self._decoder.on_layer()
        return out[outputs] if self._decoder.head and len(outputs) < count else out[:count]

    def check(self) -> None:
        """Raise unless a replay, on other input than was captured, agrees with a plain run."""
        decoder, errors = self._decoder, []
        for start in range(3):
            token = array("i", [(start + 1) % decoder.shard.architecture.vocab_size])
            chunks = [self._padding._replace(tokens=token, start=start)]
            hidden = None if self._hidden is None else torch.randn_like(self._hidden[:1])
            replayed = self(chunks, hidden).float().clone()
            batch = pack(chunks, decoder.adapters).to(decoder.backend.device)
            wanted = decoder(batch, self._caches, hidden).float()
            errors.append(float((replayed - wanted).abs().max() / wanted.abs().max()))
        if not all(error <= _TOLERANCE for error in errors):  # only now: peers run every round
            raise ArithmeticError(f"a replay is off by {max(errors):.2g} of its range")

    def _load(self, chunks: list[Chunk], size: int) -> PackedBatch:
        packed = pack(chunks + [self._padding] * (size - len(chunks)), self._decoder.adapters)
        self._values[: len(packed.values)].copy_(packed.values, non_blocking=True)
        return packed

    def _capture(self, size: int, pool: "torch.cuda._POOL_HANDLE") -> _Graph:
        batch = self._load([], size).view(self._values)
        hidden = None if self._hidden is None else self._hidden[:size]
        self._decoder(batch, self._caches, hidden)  # compiles and connects, which a capture cannot
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
            out = self._decoder(batch, self._caches, hidden)
        return _Graph(graph, out)


def capture_graphs(
    decoder: Decoder, caches: list[KvCache], max_batch: int, context: int
) -> tuple[DecodeGraphs | None, str]:
    """Checked graphs, or why there are none."""
    try:
        graphs = DecodeGraphs(decoder, caches, max_batch, context)
        graphs.check()
    except (RuntimeError, ArithmeticError) as error:
        return None, first_line(error)
    return graphs, ""
