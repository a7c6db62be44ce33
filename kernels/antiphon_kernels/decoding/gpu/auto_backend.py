"""The `auto` back end on a GPU: the fastest path that passes the start-up check."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Generic, TypeVar

import torch

from antiphon_kernels.decoding.backend import Backend, DeviceBackend
from antiphon_kernels.decoding.inputs import Floats, Lengths
from antiphon_kernels.decoding.paths import DecodedPath
from antiphon_kernels.gpu.decoder_paths import PathChoice, warn_of_cpu

Search = TypeVar("Search")
Row = TypeVar("Row")


class AutoBackend(ABC, Generic[Search, Row]):
    """Decodes on the input's device, and leaves to the CPU the searches that its path cannot do."""

    name = "gpu"

    def decode(
        self, inputs: Floats, lengths: Lengths, rows: list[Row], search: Search
    ) -> list[list[DecodedPath]]:
        backend = self.backend_for(torch.as_tensor(inputs).device, search)
        return backend.decode(inputs, lengths, rows, search)

    def backend_for(self, device: torch.device, search: Search) -> Backend[Search, Row]:
        path = self._choose_path(device).path
        if path == "cpu":
            return self._cpu
        backend = self._open_path(path)
        if refusal := backend.refusal(search):
            warn_of_cpu(refusal)
            return self._cpu
        return backend

    @cached_property
    def _cpu(self) -> Backend[Search, Row]:
        return self._open_cpu()

    @abstractmethod
    def _choose_path(self, device: torch.device) -> PathChoice: ...

    @abstractmethod
    def _open_path(self, path: str) -> DeviceBackend[Search, Row]: ...

    @abstractmethod
    def _open_cpu(self) -> Backend[Search, Row]: ...
