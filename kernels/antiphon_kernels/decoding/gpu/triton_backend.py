"""What the `triton` back ends share: where their kernels run, and how they refuse a search."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Generic, TypeVar

import torch
import triton

from antiphon_kernels.errors import DecodeError
from antiphon_kernels.gpu.graphs import resolve_device

Search = TypeVar("Search")


class BaseTritonBackend(ABC, Generic[Search]):
    """Decodes on the input's GPU, or else on the current one, or in Triton's interpreter."""

    def __init__(self) -> None:
        self._interpreted = bool(triton.knobs.runtime.interpret)
        if not self._interpreted and not torch.cuda.is_available():
            raise DecodeError("the triton back end needs a CUDA device; try backend='cpu'")

    def refusal(self, search: Search) -> str | None:
        """Why this search is beyond the kernels, if it is."""
        for what, size, limit in self._limits(search):
            if size > limit:
                return f"the Triton kernels take a {what} of at most {limit}"
        return None

    def _check_search(self, search: Search) -> None:
        if refusal := self.refusal(search):
            raise DecodeError(f"{refusal}; try backend='auto' or 'cpu'")

    def _device_for(self, inputs: torch.Tensor) -> torch.device:
        if self._interpreted:
            return torch.device("cpu")
        return resolve_device(inputs.device if inputs.is_cuda else "cuda")

    @abstractmethod
    def _limits(self, search: Search) -> Iterable[tuple[str, int, int]]:
        """Each thing that the kernels bound: its name, its size in this search, and the bound."""
