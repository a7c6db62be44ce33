"""The start-up check: a path is used only once it has agreed with the reference."""

from typing import Protocol

import numpy as np
import torch

from antiphon_kernels.ctc.backend import CtcBackend, RowOptions, SearchOptions
from antiphon_kernels.ctc.reference import ReferenceBackend
from antiphon_kernels.decoding.paths import describe_difference
from antiphon_kernels.fusion.keywords import Keywords
from antiphon_kernels.fusion.models import FusionModels

_LENGTHS = (24, 0, 17)
_SEARCHES = (SearchOptions(1, 1, 1), SearchOptions(8, 1, 8))


class DeviceBackend(CtcBackend, Protocol):
    def refusal(self, search: SearchOptions) -> str | None:
        """Why it cannot do this search, if it cannot."""


def check_backend(backend: DeviceBackend, models: FusionModels, device: torch.device) -> None:
    """Raise unless a small batch decodes as on the reference, in each way that `backend` offers."""
    generator = torch.Generator().manual_seed(0)
    logits = 4 * torch.randn(len(_LENGTHS), max(_LENGTHS), len(models.vocab), generator=generator)
    logits[:, ::3, models.vocab.blank] += 12
    log_probs, lengths = logits.log_softmax(-1), np.array(_LENGTHS)
    # Words that the input nearly spells, so that keywords are sure to be matched.
    likely = models.vocab.text(log_probs[0].argmax(-1).unique_consecutive().tolist()).split()
    keywords = Keywords(models, dict.fromkeys(likely[::2], 1.0))

    for search in _SEARCHES:
        if backend.refusal(search) or (search.beam_size == 1 and models.lexicon is not None):
            continue
        for listed in (None, keywords):
            rows = [
                RowOptions(0.6, 0.5, listed, 8.0, 12.0),
                *[RowOptions(0.3, 0.0, None, 6.0, 9.0)] * 2,
            ]
            expected = ReferenceBackend(models).decode(log_probs, lengths, rows, search)
            found = backend.decode(log_probs.to(device), lengths, rows, search)
            for ours, theirs in zip(found, expected, strict=True):
                if difference := describe_difference(ours[0], theirs[0]):
                    raise ValueError(f"at beam {search.beam_size}, {difference}")
