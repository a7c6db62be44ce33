"""The `auto` back end on a GPU: the fastest path that passes the start-up check."""

from functools import cached_property
from typing import Protocol, cast, get_args

import numpy as np
import torch

from antiphon_kernels.caching import cache_while_alive
from antiphon_kernels.ctc.backend import CtcBackend, RowOptions, SearchOptions
from antiphon_kernels.ctc.cpu import CpuBackend
from antiphon_kernels.ctc.gpu.stepwise import StepMode, StepwiseBackend
from antiphon_kernels.ctc.reference import ReferenceBackend
from antiphon_kernels.decoding.inputs import Lengths, LogProbs
from antiphon_kernels.decoding.paths import DecodedPath, describe_difference
from antiphon_kernels.fusion.keywords import Keywords
from antiphon_kernels.fusion.models import FusionModels, prepare_fusion
from antiphon_kernels.gpu.decoder_paths import (
    PROBING_ON_CPU,
    PathChoice,
    allowed_paths,
    first_path,
    warn_of_cpu,
)
from antiphon_kernels.gpu.graphs import resolve_device
from antiphon_kernels.lm import NGramLM
from antiphon_kernels.vocabulary import Vocabulary

_CHECKED_LENGTHS = (24, 0, 17)
_CHECKED_SEARCHES = (SearchOptions(1, 1, 1), SearchOptions(8, 1, 8))
PATHS = ("triton+graph", "triton", *get_args(StepMode), "cpu")  # in the order that they are tried


class DeviceBackend(CtcBackend, Protocol):
    def refusal(self, search: SearchOptions) -> str | None:
        """Why it cannot do this search, if it cannot."""


def check_backend(backend: DeviceBackend, models: FusionModels, device: torch.device) -> None:
    """Raise unless a small batch decodes as on the reference, in each way that `backend` offers."""
    generator, lengths = torch.Generator().manual_seed(0), np.array(_CHECKED_LENGTHS)
    logits = 4 * torch.randn(len(lengths), max(lengths), len(models.vocab), generator=generator)
    logits[:, ::3, models.vocab.blank] += 12
    log_probs = logits.log_softmax(-1)
    # Words that the input nearly spells, so that keywords are sure to be matched.
    likely = models.vocab.text(log_probs[0].argmax(-1).unique_consecutive().tolist()).split()
    keywords = Keywords(models, dict.fromkeys(likely[::2], 1.0))
    plain = RowOptions(0.3, 0.0, None, 6.0, 9.0)

    for search in _CHECKED_SEARCHES:
        if backend.refusal(search) or (search.beam_size == 1 and models.lexicon is not None):
            continue
        for listed in (None, keywords):
            rows = [RowOptions(0.6, 0.5, listed, 8.0, 12.0), plain, plain]
            expected = ReferenceBackend(models).decode(log_probs, lengths, rows, search)
            found = backend.decode(log_probs.to(device), lengths, rows, search)
            for ours, theirs in zip(found, expected, strict=True):
                if difference := describe_difference(ours[0], theirs[0]):
                    raise ValueError(f"at beam {search.beam_size}, {difference}")


class GpuBackend:
    """Decodes on the input's device, and leaves to the CPU the searches that its path cannot do."""

    name = "gpu"

    def __init__(self, models: FusionModels) -> None:
        self._models = models

    def decode(
        self, log_probs: LogProbs, lengths: Lengths, rows: list[RowOptions], search: SearchOptions
    ) -> list[list[DecodedPath]]:
        backend = self.backend_for(torch.as_tensor(log_probs).device, search)
        return backend.decode(log_probs, lengths, rows, search)

    def backend_for(self, device: torch.device, search: SearchOptions) -> CtcBackend:
        path = choose_path(self._models, device).path
        if path == "cpu":
            return self._cpu
        backend = open_path(path, self._models)
        if refusal := backend.refusal(search):
            warn_of_cpu(refusal)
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
    if models.lm and models.lm.probing:
        return PROBING_ON_CPU
    paths = allowed_paths(PATHS, stepwise=get_args(StepMode))
    return _try_paths(models.lm or models.spelling, models.vocab, device, paths)


def check_device(device: torch.device | str) -> PathChoice:
    """Which path decodes on this device, and why no faster one does. Needs no model."""
    vocab = Vocabulary(["<blank>", "|", *"abcdef"])
    return choose_path(prepare_fusion(vocab, None), resolve_device(device))


@cache_while_alive
def _try_paths(
    owner: object, vocab: Vocabulary, device: torch.device, paths: tuple[str, ...]
) -> PathChoice:
    models = prepare_fusion(vocab, owner if isinstance(owner, NGramLM) else None)
    return first_path(paths, lambda path: check_backend(open_path(path, models), models, device))
