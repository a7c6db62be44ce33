"""The decoder's other operations in Triton. Every array is contiguous."""

# mypy: disable-error-code="untyped-decorator"

import triton
import triton.language as tl


@triton.jit
def add_norm(
    hidden: tl.tensor,  # [tokens, SIZE], float32
    update: tl.tensor,  # or None
    weight: tl.tensor,
    out: tl.tensor,
    scale: float,
    eps: float,
    SIZE: tl.constexpr,
    WIDTH: tl.constexpr,  # SIZE, rounded up to a power of two
) -> None:
    """hidden += scale * update; out = hidden / rms(hidden) * weight. One program a token."""
    column = tl.arange(0, WIDTH)
    place, real = tl.program_id(0) * SIZE + column, column < SIZE
    x = tl.load(hidden + place, real, other=0.0)
    if update is not None:
        x += scale * tl.load(update + place, real, other=0.0).to(tl.float32)
        tl.store(hidden + place, x, real)
    factor = tl.rsqrt(tl.sum(x * x) / SIZE + eps)
    tl.store(out + place, x * factor * tl.load(weight + column, real, other=0.0), real)


@triton.jit
def swiglu(gate_up: tl.tensor, out: tl.tensor, SIZE: tl.constexpr, COLUMNS: tl.constexpr) -> None:
    """out [tokens, SIZE] = silu(gate) * up, which lie side by side in gate_up."""
    token, column = tl.program_id(0), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    source, real = gate_up + token * 2 * SIZE + column, column < SIZE
    gate = tl.load(source, real, other=0.0).to(tl.float32)
    up = tl.load(source + SIZE, real, other=0.0).to(tl.float32)
    tl.store(out + token * SIZE + column, gate * tl.sigmoid(gate) * up, real)


@triton.jit
def grouped_matmul(
    x: tl.tensor,  # [tokens, INPUTS]
    weights: tl.tensor,  # [groups, OUTPUTS, INPUTS]
    spans: tl.tensor,  # [groups, 2]
    out: tl.tensor,  # [tokens, OUTPUTS]
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """out[span] = x[span] @ weights[group]^T. The programs along axis 0 take turns at a span."""
    group = tl.program_id(2)
    start, stop = tl.load(spans + 2 * group), tl.load(spans + 2 * group + 1)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    matrix = weights + (group.to(tl.int64) * OUTPUTS + column[None, :]) * INPUTS
    for first in range(start + tl.program_id(0) * ROWS, stop, tl.num_programs(0) * ROWS):
        row = (first + tl.arange(0, ROWS))[:, None]
        sums = tl.zeros([ROWS, COLUMNS], tl.float32)
        for offset in range(0, INPUTS, DEPTH):
            k = offset + tl.arange(0, DEPTH)
            left = tl.load(x + row * INPUTS + k[None, :], (row < stop) & (k < INPUTS)[None, :], 0.0)
            inside = (k < INPUTS)[:, None] & (column < OUTPUTS)[None, :]
            right = tl.load(matrix + k[:, None], inside, other=0.0)
            sums = tl.dot(left, right, sums, input_precision="ieee")
        real = (row < stop) & (column < OUTPUTS)[None, :]
        tl.store(out + row * OUTPUTS + column[None, :], sums, real)
