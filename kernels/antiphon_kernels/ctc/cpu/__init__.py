"""The `cpu` back end: numba kernels that release the GIL, with the batch spread over threads."""

from antiphon_kernels.ctc.backend import RowOptions, SearchOptions
from antiphon_kernels.ctc.cpu.beam import BeamBatch, BeamSearch
from antiphon_kernels.ctc.cpu.greedy import GreedySearch, decode_greedily
from antiphon_kernels.decoding.inputs import Lengths, LogProbs, as_float32
from antiphon_kernels.decoding.paths import DecodedPath
from antiphon_kernels.decoding.threads import cores, share_rows
from antiphon_kernels.fusion.cpu.scorer import CpuFusion
from antiphon_kernels.fusion.models import FusionModels

# Hypotheses times frames below which waking another thread costs more than it saves.
_MIN_WORK_PER_THREAD = 4096


class CpuBackend:
    """`threads` is the most that one call uses; by default, one for each core."""

    name = "cpu"

    def __init__(self, models: FusionModels, threads: int | None = None) -> None:
        self._fusion = CpuFusion(models)
        self._threads = threads or cores()

    def decode(
        self, log_probs: LogProbs, lengths: Lengths, rows: list[RowOptions], search: SearchOptions
    ) -> list[list[DecodedPath]]:
        scores = as_float32(log_probs)
        paths: list[list[DecodedPath]] = [[] for _ in rows]

        def decode_share(indices: list[int]) -> None:
            by_keywords: dict[object, list[int]] = {}
            for index in indices:
                by_keywords.setdefault(rows[index].keywords, []).append(index)
            for group in by_keywords.values():
                if search.beam_size > 1:
                    found = BeamBatch(self._fusion, rows, group, search).decode(scores, lengths)
                else:
                    found = decode_greedily(self._fusion, scores, lengths, rows, group)
                for index, row_paths in zip(group, found, strict=True):
                    paths[index] = row_paths

        work = int(lengths.sum()) * search.beam_size
        share_rows(decode_share, lengths, min(self._threads, work // _MIN_WORK_PER_THREAD))
        return paths

    def open(
        self, row: RowOptions, search: SearchOptions, max_undecided: int
    ) -> GreedySearch | BeamSearch:
        """A search that is fed in pieces. 0 sets no bound on how long a token stays undecided."""
        if search.beam_size == 1:
            return GreedySearch(self._fusion, row)
        return BeamSearch(self._fusion, row, search, max_undecided)
