"""What the Triton kernels share: a typed `jit`, and records as 32-bit words."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray

jit: Callable[[Callable[..., Any]], Any] = triton.jit

# In a named tuple of arrays: a tensor on the host, and a pointer or a block inside a kernel.
Array = Any


def jit_for_any(*sizes: str) -> Callable[[Callable[..., Any]], Any]:
    """Like `jit`, but one compilation serves all values of these arguments."""
    return lambda kernel: triton.jit(kernel, do_not_specialize=sizes)


def as_words(records: NDArray[Any], device: torch.device) -> torch.Tensor:
    """Records of 32-bit fields as flat int32. Kernels cast the floats back."""
    return torch.tensor(np.ascontiguousarray(records).view(np.int32).ravel(), device=device)


@jit
def load_float(words: tl.tensor) -> tl.tensor:
    return tl.load(words).to(tl.float32, bitcast=True)


@jit
def any_of(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32)) != 0


@jit
def store_all(arrays: tl.tuple, at: tl.tensor, values: tl.tuple) -> None:
    for field in tl.static_range(len(arrays)):
        tl.store(arrays[field] + at, values[field])
