"""CTC's paths on a GPU, and the start-up check that chooses among them."""

from typing import cast, get_args

import numpy as np
import torch

from antiphon_kernels.caching import cache_while_alive
from antiphon_kernels.ctc.backend import CtcBackend, RowOptions, SearchOptions
from antiphon_kernels.ctc.cpu import CpuBackend
from antiphon_kernels.ctc.gpu.stepwise import StepMode, StepwiseBackend
from antiphon_kernels.ctc.reference import ReferenceBackend
from antiphon_kernels.decoding.backend import DeviceBackend
from antiphon_kernels.decoding.gpu.auto_backend import AutoBackend
from antiphon_kernels.decoding.paths import describe_difference
from antiphon_kernels.fusion.keywords import Keywords
from antiphon_kernels.fusion.models import FusionModels, prepare_fusion
from antiphon_kernels.gpu.decoder_paths import (
    PROBING_ON_CPU,
    PathChoice,
    allowed_paths,
    first_path,
)
from antiphon_kernels.gpu.graphs import resolve_device
from antiphon_kernels.lm import NGramLM
from antiphon_kernels.vocabulary import Vocabulary

_CHECKED_LENGTHS = (24, 0, 17)
_CHECKED_SEARCHES = (SearchOptions(1, 1, 1), SearchOptions(8, 1, 8))
PATHS = ("triton+graph", "triton", *get_args(StepMode), "cpu")  # in the order that they are tried


CtcDeviceBackend = DeviceBackend[SearchOptions, RowOptions]


def check_backend(backend: CtcDeviceBackend, models: FusionModels, device: torch.device) -> None:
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


class GpuBackend(AutoBackend[SearchOptions, RowOptions]):
    def __init__(self, models: FusionModels, threads: int | None = None) -> None:
        self._models, self._threads = models, threads

    def _choose_path(self, device: torch.device) -> PathChoice:
        return choose_path(self._models, device)

    def _open_path(self, path: str) -> CtcDeviceBackend:
        return open_path(path, self._models)

    def _open_cpu(self) -> CtcBackend:
        return CpuBackend(self._models, self._threads)


def open_path(path: str, models: FusionModels) -> CtcDeviceBackend:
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
