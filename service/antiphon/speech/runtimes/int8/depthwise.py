"""The middle of a conformer's convolution module, in fp32, over clips packed end to end."""

import numba
import numpy as np
from numpy.typing import NDArray

from antiphon.speech.runtimes.int8.vectors import LANES, Floats, load, sigmoid, store
from antiphon_kernels.jit import kernel, math_kernel


@math_kernel(parallel={"prange": True})
def gate_and_convolve(x: Floats, edges: NDArray[np.int64], taps: Floats, threads: int) -> None:
    """A GLU of each row's two halves, then the filter over time. The result is the first half.

    Clips lie between `edges`. taps is [kernel size + 1, width], and its last row is the bias.
    """
    across = taps.shape[1] // LANES
    for part in numba.prange(threads):
        start, stop = across * np.int64(part) // threads, across * np.int64(part + 1) // threads
        for clip in range(len(edges) - 1):
            _columns(x[edges[clip] : edges[clip + 1]], taps, start * LANES, stop * LANES)


@kernel
def _columns(clip: Floats, taps: Floats, start: int, stop: int) -> None:
    size, width, stride = len(taps) - 1, taps.shape[1], clip.shape[1]
    reach = size // 2
    for newest in range(len(clip) + reach):
        if newest < len(clip):
            row = clip[newest]
            for i in range(start, stop, LANES):
                store(row, width + i, load(row, i) * sigmoid(load(row, width + i)))
        if newest >= reach:
            oldest = newest - 2 * reach
            for i in range(start, stop, LANES):
                total = load(taps, size * width + i)
                for tap in range(max(-oldest, 0), min(len(clip) - oldest, size)):
                    gated = load(clip, (oldest + tap) * stride + width + i)
                    total = total + gated * load(taps, tap * width + i)
                store(clip[newest - reach], i, total)
