"""Running numba's parallel kernels on as many threads as torch has."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numba
import torch
from numba.extending import intrinsic

_ONE_CALLER = threading.RLock()  # numba's last-resort thread pool aborts under two at once


@contextmanager
def kernel_threads() -> Iterator[int]:
    """Parallel kernels are called inside this. It gives the number of threads."""
    with _ONE_CALLER:
        wanted = torch.get_num_threads()
        numba.set_num_threads(threads := min(wanted, numba.config.NUMBA_NUM_THREADS))
        # numba's first call resets the OpenMP that they share.
        if torch.get_num_threads() != wanted:
            torch.set_num_threads(wanted)
        yield int(threads)


@intrinsic  # type: ignore[untyped-decorator]
def next_task(context: Any, counter: Any) -> Any:
    """Give counter[0] and add one to it, atomically.

    Threads take the next task as they come free, since cores seldom run at one speed.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(counter)(context, builder, values[0]).data
        return builder.atomic_rmw("add", data, context.get_constant(numba.int64, 1), "monotonic")

    return numba.int64(counter), generate
