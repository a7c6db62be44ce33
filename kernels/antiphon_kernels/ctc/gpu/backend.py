"""The `auto` back end on a GPU: the fastest path that passes the start-up check."""

import logging
import os
from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import NamedTuple, cast, get_args

import numpy as np
import torch
from numpy.typing import NDArray

from antiphon_kernels.caching import cache_while_alive
from antiphon_kernels.ctc.backend import CtcBackend, RowOptions, SearchOptions
from antiphon_kernels.ctc.cpu import CpuBackend
from antiphon_kernels.ctc.gpu.self_check import DeviceBackend, check_backend
from antiphon_kernels.ctc.gpu.stepwise import StepMode, StepwiseBackend
from antiphon_kernels.decoding.inputs import LogProbs
from antiphon_kernels.decoding.paths import DecodedPath
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.fusion.models import FusionModels, prepare_fusion
from antiphon_kernels.gpu.graphs import resolve_device
from antiphon_kernels.gpu.startup import first_that_works
from antiphon_kernels.lm import NGramLM
from antiphon_kernels.vocabulary import Vocabulary

log = logging.getLogger(__name__)

PATHS = (
    "triton+graph",
    "triton",
    *get_args(StepMode),
    "cpu",
)  # in the order in which they are tried
FIRST_PATH_VARIABLE = "ANTIPHON_GPU_DECODER"


class PathChoice(NamedTuple):
    path: str  # one of PATHS
    notes: tuple[str, ...]  # why each one before it was passed over


class GpuBackend:
    """Decodes on the input's device, and leaves to the CPU the searches that its path cannot do."""

    name = "gpu"

    def __init__(self, models: FusionModels) -> None:
        self._models = models

    def decode(
        self,
        log_probs: LogProbs,
        lengths: NDArray[np.int64],
        rows: Sequence[RowOptions],
        search: SearchOptions,
    ) -> list[list[DecodedPath]]:
        backend = self.backend_for(torch.as_tensor(log_probs).device, search)
        return backend.decode(log_probs, lengths, rows, search)

    def backend_for(self, device: torch.device, search: SearchOptions) -> CtcBackend:
        path = choose_path(self._models, device).path
        if path == "cpu":
            return self._cpu
        backend = open_path(path, self._models)
        if refusal := backend.refusal(search):
            _warn_once(f"Decoding on the CPU: {refusal}")
            return self._cpu
        return backend

    @cached_property
    def _cpu(self) -> CpuBackend:
        return CpuBackend(self._models)


def open_path(path: str, models: FusionModels) -> DeviceBackend:
    """The back end for any of PATHS but the last, unchecked."""
    if path in get_args(StepMode):
        return StepwiseBackend(models, cast(StepMode, path))
    from antiphon_kernels.ctc.gpu.triton_backend import TritonBackend

    return TritonBackend(models, captured=path == "triton+graph")


def choose_path(models: FusionModels, device: torch.device) -> PathChoice:
    """The first path that agrees with the reference. Each LM is checked once on each device."""
    first = os.environ.get(FIRST_PATH_VARIABLE, "").strip().lower() or PATHS[0]
    if first not in PATHS:
        raise DecodeError(f"{FIRST_PATH_VARIABLE} must be one of {', '.join(PATHS)}, not {first!r}")
    return _try_paths(models.lm or models.spelling, models.vocab, device, first)


def check_device(device: torch.device | str) -> PathChoice:
    """Which path decodes on this device, and why no faster one does. Needs no model."""
    vocab = Vocabulary(["<blank>", "|", *"abcdef"])
    return choose_path(prepare_fusion(vocab, None), resolve_device(device))


@cache_while_alive
def _try_paths(owner: object, vocab: Vocabulary, device: torch.device, first: str) -> PathChoice:
    models = prepare_fusion(vocab, owner if isinstance(owner, NGramLM) else None)
    paths = PATHS[PATHS.index(first) : -1]

    def attempt(path: str) -> str:
        backend = open_path(path, models)
        check_backend(backend, models, device)
        return path

    path, notes = first_that_works("decoder", {path: partial(attempt, path) for path in paths})
    return PathChoice(path or "cpu", tuple(notes))


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
