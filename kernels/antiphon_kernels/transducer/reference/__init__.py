"""The `reference` back end: slow and plain, the definition that the others are tested against."""

from antiphon_kernels.decoding.inputs import Floats, Lengths, as_float32
from antiphon_kernels.decoding.paths import DecodedPath
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.transducer.backend import RowOptions, SearchOptions, check_frames
from antiphon_kernels.transducer.network import TransducerNetwork
from antiphon_kernels.transducer.reference.search import ReferenceSearch


class ReferenceBackend:
    """Runs on the host, in numpy and Python."""

    name = "reference"

    def __init__(self, models: FusionModels, network: TransducerNetwork) -> None:
        self._models, self._network = models, network

    def decode(
        self,
        encoder_output: Floats,
        lengths: Lengths,
        rows: list[RowOptions],
        search: SearchOptions,
    ) -> list[list[DecodedPath]]:
        paths = []
        for index, padded in enumerate(as_float32(encoder_output)):
            frames = padded[: lengths[index]]
            check_frames(frames, index)
            opened = self.open(rows[index], search, 0)
            opened.feed(frames)
            paths.append(opened.paths())
        return paths

    def open(self, row: RowOptions, search: SearchOptions, max_undecided: int) -> ReferenceSearch:
        return ReferenceSearch(self._models, self._network, row, search, max_undecided)
