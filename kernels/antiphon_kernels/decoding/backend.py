"""What a decoder asks of a back end, whatever the model family."""

from typing import Protocol, TypeVar

from antiphon_kernels.decoding.inputs import Floats, Lengths
from antiphon_kernels.decoding.paths import DecodedPath

Search = TypeVar("Search", contravariant=True)  # the settings that the rows of a batch share
Row = TypeVar("Row")  # the settings of one utterance


class Backend(Protocol[Search, Row]):
    """May be called from several threads at once."""

    @property
    def name(self) -> str: ...

    def decode(
        self,
        inputs: Floats,  # [batch, frames, vocab or width], any float dtype, layout and device
        lengths: Lengths,  # [batch], each from 0 to frames
        rows: list[Row],
        search: Search,
        /,
    ) -> list[list[DecodedPath]]:
        """For each row, up to `n_best` paths, best first. Raises `unusable_frame`'s error."""
        ...


class DeviceBackend(Backend[Search, Row], Protocol):
    def refusal(self, search: Search) -> str | None:
        """Why it cannot do this search, if it cannot."""
