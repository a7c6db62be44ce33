"""A transducer's paths on a GPU, and the choice among them."""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import torch

from antiphon_kernels.caching import cache_while_alive
from antiphon_kernels.decoding.gpu.auto_backend import AutoBackend
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.gpu.decoder_paths import (
    PROBING_ON_CPU,
    PathChoice,
    allowed_paths,
    first_path,
)
from antiphon_kernels.gpu.graphs import resolve_device
from antiphon_kernels.transducer.backend import RowOptions, SearchOptions, TransducerBackend
from antiphon_kernels.transducer.gpu.check import check_backend
from antiphon_kernels.transducer.host import open_host_backend
from antiphon_kernels.transducer.made_up import made_up_model
from antiphon_kernels.transducer.network import TransducerNetwork

if TYPE_CHECKING:
    from antiphon_kernels.transducer.gpu.triton_backend import TritonBackend

PATHS = ("triton+while", "triton+graph", "triton", "cpu")  # in the order that they are tried


def open_path(path: str, models: FusionModels, network: TransducerNetwork) -> "TritonBackend":
    """The back end for any of PATHS but the last, unchecked."""
    from antiphon_kernels.transducer.gpu.triton_backend import TritonBackend

    return TritonBackend(models, network, path)


class GpuBackend(AutoBackend[SearchOptions, RowOptions]):
    def __init__(
        self, models: FusionModels, network: TransducerNetwork, threads: int | None = None
    ) -> None:
        self._models, self._network, self._threads = models, network, threads

    def _choose_path(self, device: torch.device) -> PathChoice:
        return choose_path(self._models, self._network, device)

    def _open_path(self, path: str) -> "TritonBackend":
        return open_path(path, self._models, self._network)

    def _open_cpu(self) -> TransducerBackend:
        return open_host_backend(self._models, self._network, self._threads)[0]


def choose_path(
    models: FusionModels, network: TransducerNetwork, device: torch.device
) -> PathChoice:
    """The first path that agrees with the reference. Each LM is checked once on each device."""
    if models.lm and models.lm.probing:
        return PROBING_ON_CPU

    def check(path: str) -> None:
        check_backend(open_path(path, models, network), models, network, device)

    # With no graph, Python launches each of a step's kernels and torch calls for every token.
    paths, owner = allowed_paths(PATHS, stepwise=["triton"]), models.lm or models.spelling
    choices = _choices(network, models.vocab, device, paths)
    if owner not in choices:
        choices[owner] = first_path(paths, check)
    return choices[owner]


def check_device(device: torch.device | str) -> PathChoice:
    """Which path decodes on this device, and why no faster one does. Needs no model."""
    return choose_path(*made_up_model(), resolve_device(device))


@cache_while_alive
def _choices(network: TransducerNetwork, *key: object) -> WeakKeyDictionary[object, PathChoice]:
    """By LM, so that a choice keeps neither that nor the network alive."""
    return WeakKeyDictionary()
