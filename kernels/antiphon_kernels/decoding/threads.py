"""Spreads the rows of a batch over threads, for kernels that release the GIL."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numba
import numpy as np

from antiphon_kernels.decoding.inputs import Lengths


def cores() -> int:
    """The cores that this process may run on, unless NUMBA_NUM_THREADS says otherwise."""
    return int(numba.config.NUMBA_NUM_THREADS)


def share_rows(work: Callable[[list[int]], None], lengths: Lengths, threads: int) -> None:
    """Call `work` with even shares of the rows' indices, on this thread and on others."""
    count = max(1, min(threads, len(lengths)))
    by_length = np.argsort(lengths).tolist() if count > 1 else list(range(len(lengths)))
    others = [_pool().submit(work, by_length[n::count]) for n in range(1, count)]
    work(by_length[::count])
    for other in others:
        other.result()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), thread_name_prefix="antiphon-decoder")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of its threads
