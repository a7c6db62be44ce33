"""The start-up check: a path is used only once it has agreed with the reference."""

import logging
from collections.abc import Callable, Mapping
from typing import Protocol, TypeVar

import numpy as np
import torch

from antiphon_kernels.ctc.backend import Backend, Models, Path, Row, Search
from antiphon_kernels.ctc.reference import ReferenceBackend
from antiphon_kernels.fusion.keywords import Keywords

log = logging.getLogger(__name__)

Candidate = TypeVar("Candidate")

_LENGTHS = (24, 0, 17)
_SEARCHES = (Search(1, 1, 1), Search(8, 1, 8))
_REASON_WIDTH = 300


class LimitedBackend(Backend, Protocol):
    def refusal(self, search: Search) -> str | None:
        """Why it cannot do this search, if it cannot."""


def first_that_works(
    what: str, attempts: Mapping[str, Callable[[], Candidate]]
) -> tuple[Candidate | None, list[str]]:
    """What the first attempt that does not raise returns, and why those before it failed."""
    notes: list[str] = []
    for name, attempt in attempts.items():
        try:
            return attempt(), notes
        except Exception as error:  # drivers and compilers raise all kinds
            notes.append(f"{what} {name} was passed over: {describe(error)}")
            log.warning("%s", notes[-1])
            log.debug("The error in full", exc_info=True)
    return None, notes


def describe(error: BaseException) -> str:
    """One line for the error that began a chain of them."""
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:_REASON_WIDTH]


def check_backend(backend: LimitedBackend, models: Models, device: torch.device) -> None:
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
            rows = [Row(0.6, 0.5, listed, 8.0, 12.0), *[Row(0.3, 0.0, None, 6.0, 9.0)] * 2]
            expected = ReferenceBackend(models).decode(log_probs, lengths, rows, search)
            found = backend.decode(log_probs.to(device), lengths, rows, search)
            for ours, theirs in zip(found, expected, strict=True):
                if difference := describe_difference(ours[0], theirs[0]):
                    raise ValueError(f"at beam {search.beam_size}, {difference}")


def describe_difference(found: Path, expected: Path) -> str | None:
    """How a path differs from the reference's by more than rounding, if it does."""
    for field in ("token", "start", "end"):
        ours, theirs = found.emissions[field].tolist(), expected.emissions[field].tolist()
        if ours != theirs:
            return f"its {field}s are {ours}, and the reference's {theirs}"
    if not np.isclose(found.score, expected.score, rtol=1e-4, atol=1e-3):
        return f"its score is {found.score:.4f}, and the reference's {expected.score:.4f}"
    return None
