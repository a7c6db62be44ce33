"""The ways in which a decoder can run on a GPU, and the choice among them."""

import logging
import os
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

from antiphon_kernels.errors import DecodeError
from antiphon_kernels.gpu.startup import first_that_works

log = logging.getLogger(__name__)

FIRST_PATH_VARIABLE = "ANTIPHON_GPU_DECODER"
# In the order that they are tried. Each decoder has some of them.
_ORDER = ("triton+while", "triton+graph", "triton", "steps+while", "steps+graph", "steps", "cpu")


class PathChoice(NamedTuple):
    path: str
    notes: tuple[str, ...]  # why each one before it was passed over


# KenLM's hash tables stay in their mapped file.
PROBING_ON_CPU = PathChoice(
    "cpu", ("requests with a KenLM probing LM are decoded on the CPU; a trie runs on the GPU",)
)


def allowed_paths(paths: Sequence[str], stepwise: Sequence[str]) -> tuple[str, ...]:
    """Those of a decoder's paths that run on the device, from where the environment starts them.

    Its `stepwise` ones are slower than the CPU, so they are tried only if one of them is named.
    """
    first = os.environ.get(FIRST_PATH_VARIABLE, "").strip().lower() or _ORDER[0]
    if first not in _ORDER:
        names = ", ".join(_ORDER)
        raise DecodeError(f"{FIRST_PATH_VARIABLE} must be one of {names}, not {first!r}")
    allowed = set(paths) if first in stepwise else set(paths) - set(stepwise)
    return tuple(path for path in _ORDER[_ORDER.index(first) : -1] if path in allowed)


def first_path(paths: Sequence[str], check: Callable[[str], None]) -> PathChoice:
    """The first path whose check does not raise, or else the CPU."""

    def attempt(path: str) -> str:
        check(path)
        return path

    path, notes = first_that_works("decoder", {path: partial(attempt, path) for path in paths})
    return PathChoice(path or "cpu", tuple(notes))


@cache
def warn_of_cpu(refusal: str) -> None:
    """Say, once for each reason, that a search is left to the CPU."""
    log.warning("Decoding on the CPU: %s", refusal)
