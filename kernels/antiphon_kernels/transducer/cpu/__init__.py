"""The `cpu` back end: numba kernels that release the GIL, with the batch spread over threads."""

from antiphon_kernels.decoding.inputs import Floats, Lengths, as_float32
from antiphon_kernels.decoding.paths import DecodedPath
from antiphon_kernels.decoding.threads import cores, share_rows
from antiphon_kernels.fusion.cpu.scorer import CpuFusion
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.transducer.backend import RowOptions, SearchOptions, check_frames
from antiphon_kernels.transducer.cpu.search import RowSearch, SearchBatch
from antiphon_kernels.transducer.cpu.weights import pack_network
from antiphon_kernels.transducer.network import TransducerNetwork

_MIN_FRAMES_PER_THREAD = 32
_MAX_ROWS_AT_ONCE = 16  # more would push their gates out of the processor's cache


class CpuBackend:
    """`threads` is the most that one call uses; by default, one for each core."""

    name = "cpu"

    def __init__(
        self, models: FusionModels, network: TransducerNetwork, threads: int | None = None
    ) -> None:
        self._fusion, self._network = CpuFusion(models), network
        self._threads = threads or cores()

    def decode(
        self,
        encoder_output: Floats,
        lengths: Lengths,
        rows: list[RowOptions],
        search: SearchOptions,
    ) -> list[list[DecodedPath]]:
        frames, network = as_float32(encoder_output), pack_network(self._network)
        for index, length in enumerate(lengths):
            check_frames(frames[index, :length], index)
        paths: list[list[DecodedPath]] = [[] for _ in rows]

        def decode_share(share: list[int]) -> None:
            for start in range(0, len(share), _MAX_ROWS_AT_ONCE):
                indices = share[start : start + _MAX_ROWS_AT_ONCE]
                batch = SearchBatch(self._fusion, network, [rows[n] for n in indices], search)
                batch.advance(frames, indices, lengths[indices].tolist())
                for row, index in enumerate(indices):
                    paths[index] = batch.paths(row)

        wanted = min(self._threads, int(lengths.sum()) // _MIN_FRAMES_PER_THREAD)
        share_rows(decode_share, lengths, wanted)
        return paths

    def open(self, row: RowOptions, search: SearchOptions, max_undecided: int) -> RowSearch:
        """A search that is fed in pieces. 0 sets no bound on how long a token stays undecided."""
        return RowSearch(self._fusion, pack_network(self._network), [row], search, max_undecided)
