"""The `auto` back end on a GPU: the fastest path that passes the start-up check."""

from functools import cached_property
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import torch

from antiphon_kernels.caching import cache_while_alive
from antiphon_kernels.decoding.inputs import Floats, Lengths
from antiphon_kernels.decoding.paths import DecodedPath
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.gpu.decoder_paths import (
    PROBING_ON_CPU,
    PathChoice,
    allowed_paths,
    first_path,
    warn_of_cpu,
)
from antiphon_kernels.gpu.graphs import resolve_device
from antiphon_kernels.transducer.backend import RowOptions, SearchOptions, TransducerBackend
from antiphon_kernels.transducer.gpu.check import check_backend, made_up_model
from antiphon_kernels.transducer.host import open_host_backend
from antiphon_kernels.transducer.network import TransducerNetwork

if TYPE_CHECKING:
    from antiphon_kernels.transducer.gpu.triton_backend import TritonBackend

PATHS = ("triton+while", "triton+graph", "triton", "cpu")  # in the order that they are tried


def open_backend(
    models: FusionModels, network: TransducerNetwork, *, strict: bool
) -> TransducerBackend:
    """With `strict`, the kernels unchecked, on the path that asks least of the driver."""
    return open_path("triton+graph", models, network) if strict else GpuBackend(models, network)


def open_path(path: str, models: FusionModels, network: TransducerNetwork) -> "TritonBackend":
    """The back end for any of PATHS but the last, unchecked."""
    from antiphon_kernels.transducer.gpu.triton_backend import TritonBackend

    return TritonBackend(models, network, path)


class GpuBackend:
    """Decodes on the input's device, and leaves to the CPU the searches that its path cannot do."""

    name = "gpu"

    def __init__(self, models: FusionModels, network: TransducerNetwork) -> None:
        self._models, self._network = models, network

    def decode(
        self,
        encoder_output: Floats,
        lengths: Lengths,
        rows: list[RowOptions],
        search: SearchOptions,
    ) -> list[list[DecodedPath]]:
        backend = self.backend_for(torch.as_tensor(encoder_output).device, search)
        return backend.decode(encoder_output, lengths, rows, search)

    def backend_for(self, device: torch.device, search: SearchOptions) -> TransducerBackend:
        path = choose_path(self._models, self._network, device).path
        if path == "cpu":
            return self._cpu
        backend = open_path(path, self._models, self._network)
        if refusal := backend.refusal(search):
            warn_of_cpu(refusal)
            return self._cpu
        return backend

    @cached_property
    def _cpu(self) -> TransducerBackend:
        return open_host_backend(self._models, self._network, threads=None)[0]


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
