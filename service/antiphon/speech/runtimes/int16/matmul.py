"""Matrix multiplication in 16-bit integers, which rounds about as finely as fp16 does.

Each row of the input, and each output's weights, is scaled to one length and rounded. A dot
product is at most the product of the lengths, so no sum can overflow 32 bits, whatever the depth
and the outliers. The sums are exact, so a row's result does not depend on the rows beside it.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from antiphon.speech.runtimes.int16.tile import PANEL, ROWS, multiply_tile
from antiphon.speech.runtimes.threads import kernel_threads, next_task
from antiphon_kernels.jit import math_kernel

Floats = NDArray[np.float32]
Shorts = NDArray[np.int16]

_LENGTH = 32_700  # one element may hold all of it, and rounding adds a little
_BLOCK_BYTES = 192 << 10  # of input, which stays in the second-level cache while the weights pass
_TASK_PANELS = 4


class Matrix:
    """Multiplies by weights [outputs, depth], adds a bias, and perhaps applies a GELU."""

    def __init__(self, weights: Floats, bias: Floats | None, *, gelu: bool = False) -> None:
        self._gelu = gelu
        self._outputs, self._depth = weights.shape
        rounded, steps = _rounded(weights.reshape(-1), self._depth, self._depth, PANEL)
        panels = rounded.reshape(len(rounded) // PANEL, PANEL, -1, 2).transpose(0, 2, 1, 3)
        self._panels = np.ascontiguousarray(panels)
        biases = np.zeros_like(steps)
        biases[: self._outputs] = 0.0 if bias is None else bias
        self._affine = np.stack([steps, biases])

    def __call__(self, values: Floats, stride: int) -> Floats:
        """[rows, outputs], for the rows that start every `stride` in the flat `values`."""
        x, steps = _rounded(values, self._depth, stride, ROWS)
        out = np.empty((len(x), self._affine.shape[1]), np.float32)
        with kernel_threads() as threads:
            _multiply(x, steps, self._panels, self._affine, self._gelu, threads, out)
        return out[: _row_count(values, self._depth, stride), : self._outputs]


def _row_count(values: Floats, depth: int, stride: int) -> int:
    return max((len(values) - depth) // stride + 1, 0)


def _rounded(values: Floats, depth: int, stride: int, multiple: int) -> tuple[Shorts, Floats]:
    """Rows as integers, and what each row's 1 stands for. Zeros pad them to whole tiles."""
    count = _row_count(values, depth, stride)
    rows = np.empty((count + -count % multiple, depth + depth % 2), np.int16)
    steps = np.zeros(len(rows), np.float32)
    rows[count:] = rows[:, depth:] = 0
    with kernel_threads():
        _round_rows(values, depth, stride, rows[:count], steps)
    return rows, steps


@math_kernel()
def _round(values: Floats, out: Shorts) -> np.float32:
    squares = np.float32(1e-30)  # so that a row of zeros has a step too
    for i in range(len(values)):
        squares += values[i] * values[i]
    step = np.float32(np.sqrt(squares) / _LENGTH)
    scale = np.float32(1) / step
    for i in range(len(values)):
        out[i] = np.int32(np.rint(values[i] * scale))
    return step


@math_kernel(parallel=True)
def _round_rows(values: Floats, depth: int, stride: int, rows: Shorts, steps: Floats) -> None:
    for row in numba.prange(len(rows)):
        steps[row] = _round(values[row * stride : row * stride + depth], rows[row])


@math_kernel()
def _apply_gelu(values: Floats) -> None:
    """With erf by Abramowitz and Stegun's 7.1.28, which is within 3e-7 and vectorises."""
    f32 = np.float32
    for i in range(len(values)):
        size = abs(values[i])
        z = size * f32(0.5**0.5)
        series = f32(0.0001520143) + z * (f32(0.0002765672) + z * f32(0.0000430638))
        series = f32(0.0422820123) + z * (f32(0.0092705272) + z * series)
        tail = f32(1) + z * (f32(0.0705230784) + z * series)
        for _ in range(4):
            tail *= tail
        values[i] = f32(0.5) * (values[i] + size - size / tail)


@math_kernel(parallel=True)
def _multiply(
    x: Shorts, steps: Floats, panels: Shorts, affine: Floats, gelu: bool, threads: int, out: Floats
) -> None:
    block = max(_BLOCK_BYTES // (2 * x.shape[1] * ROWS), 1) * ROWS
    blocks, groups = -(-len(x) // block), -(-len(panels) // _TASK_PANELS)
    counter = np.zeros(1, np.int64)
    for _ in numba.prange(threads):
        task = next_task(counter)
        while task < blocks * groups:
            start, first = task // groups * block, task % groups * _TASK_PANELS
            stop, last = min(start + block, len(x)), min(first + _TASK_PANELS, len(panels))
            for panel in range(first, last):
                column = panel * PANEL
                for row in range(start, stop, ROWS):
                    multiply_tile(
                        x[row:], steps[row:], panels[panel], affine[:, column:], out[row:, column:]
                    )
            if gelu:
                for row in range(start, stop):
                    _apply_gelu(out[row, first * PANEL : last * PANEL])
            task = next_task(counter)
