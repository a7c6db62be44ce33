"""Matrix multiplication in 8 bits, with a norm or an activation first, and a sum after."""

from typing import NamedTuple

import numba
import numpy as np
import torch

from antiphon.speech.networks.conformer import NORM_EPSILON
from antiphon.speech.runtimes.int8 import amx, tile, vectors
from antiphon.speech.runtimes.int8.quantize import (
    GROUP,
    HEADER_WORDS,
    INPUT_LIMITS,
    WEIGHT_LIMITS,
    Words,
    quantize_row,
    random_signs,
    row_words,
)
from antiphon.speech.runtimes.int8.tile import PANEL, ROWS
from antiphon.speech.runtimes.int8.vectors import LANES, Floats, load, new_floats, splat, store
from antiphon.speech.runtimes.threads import next_task
from antiphon_kernels.jit import helper, kernel, math_kernel

AS_IT_IS, LAYER_NORM, SILU, GELU = range(4)  # what is done to the input first

_multiply_tile = tile.tile_kernel(tile.FASTEST)
# Rows, panels, the depth of one step, and the most bytes that a step prefetches.
_VECTOR_TILE = ROWS, tile.FASTEST.panels, GROUP, tile.MOST_PREFETCHED
_AMX_TILE = amx.ROWS, amx.PANELS, amx.DEPTH, amx.DEPTH * amx.PANELS * PANEL
_COLUMN_MULTIPLE = PANEL * max(each.panels for each in tile.INSTRUCTION_SETS)
_TASK_ROWS = 8
_BLOCK_ROWS = 2 * ROWS * amx.ROWS  # that meet a tile's weights in one go
USES_AMX = amx.request()
_NO_NORM = np.zeros((2, 0), np.float32)


class QuantizedWeights(NamedTuple):
    panels: Words  # [outputs / PANEL, depth / 4, PANEL]
    affine: Floats  # [2, outputs]: what each output's 1 stands for, and its bias
    shape: tuple[int, ...]  # outputs and depth, before padding


def instructions() -> str:
    return "amx" if USES_AMX else tile.FASTEST.name


def quantize_weights(weights: Floats, bias: Floats | None) -> QuantizedWeights:
    """From [outputs, depth]. Zeros pad both to whole tiles."""
    outputs, depth = weights.shape
    padded = np.pad(weights, ((0, -outputs % _COLUMN_MULTIPLE), (0, -depth % amx.DEPTH)))
    rows = np.empty((len(padded), row_words(padded.shape[1])), np.int32)
    _quantize_weights(padded, random_signs(padded.shape[1]), rows)
    values = rows[:, HEADER_WORDS : HEADER_WORDS + padded.shape[1] // 4]
    unsigned = values ^ np.int32(-0x7F7F7F80)  # adds 128 to each byte
    panels = torch.from_numpy(unsigned.reshape(len(rows) // PANEL, PANEL, -1)).transpose(1, 2)
    affine = np.zeros((2, len(rows)), np.float32)
    affine[0], affine[1, :outputs] = rows[:, 0].view(np.float32), 0 if bias is None else bias
    return QuantizedWeights(panels.contiguous().numpy(), affine, weights.shape)


def new_rows(count: int, width: int) -> Floats:
    """Room for an output. Rows start on cache lines, and not all on the same few of the cache."""
    return _aligned(count, width + -width % _COLUMN_MULTIPLE + LANES)


def _aligned(count: int, width: int) -> Floats:
    return torch.empty(count, width, dtype=torch.float32).numpy()


class Int8Matrix:
    """`norm` is a layer norm's [2, depth] gains and biases."""

    def __init__(
        self, weights: QuantizedWeights, first: int = AS_IT_IS, norm: Floats = _NO_NORM
    ) -> None:
        self.outputs, depth = weights.shape
        signs = random_signs(4 * weights.panels.shape[1])
        self._arguments = (weights.panels, weights.affine, signs, depth, first, norm)
        self._row_words = row_words(len(signs))

    def __call__(self, x: Floats, out: Floats, threads: int, add: bool = False) -> None:
        """Write, or add, to `out`, from `new_rows`. Zeros pad x's rows to whole vectors."""
        rows = _aligned(len(x) + -len(x) % amx.ROWS, self._row_words).view(np.int32)
        _matmul(x, *self._arguments, rows[: len(x)], out, add, threads, USES_AMX)


@helper
def _layer_norm(values: Floats, norm: Floats, out: Floats) -> None:
    width, sums, squares = norm.shape[1], splat(0.0), splat(0.0)
    for i in range(0, width, LANES):
        sums = sums + load(values, i)
    mean = splat(vectors.total(sums) / width)
    for i in range(0, width, LANES):
        centred = load(values, i) - mean
        squares = squares + centred * centred
    scale = splat(1 / np.sqrt(vectors.total(squares) / width + NORM_EPSILON))
    for i in range(0, width, LANES):
        store(out, i, (load(values, i) - mean) * scale * load(norm, i) + load(norm, width + i))


@kernel
def normalize_rows(x: Floats, norm: Floats) -> None:
    for row in range(len(x)):
        _layer_norm(x[row], norm, x[row])


@kernel
def _quantize_weights(weights: Floats, signs: Floats, rows: Words) -> None:
    for row in range(len(weights)):
        quantize_row(weights[row], signs, WEIGHT_LIMITS, rows[row])


@kernel
def _quantize_inputs(
    x: Floats,
    signs: Floats,
    depth: int,
    first: int,
    norm: Floats,
    scratch: Floats,
    counter: Words,
    rows: Words,
) -> None:
    start = next_task(counter) * _TASK_ROWS
    while start < len(x):
        for row in range(start, min(start + _TASK_ROWS, len(x))):
            values = x[row]
            if first == LAYER_NORM:
                _layer_norm(values, norm, scratch)
            elif first == GELU:
                for i in range(0, depth, LANES):
                    store(scratch, i, vectors.gelu(load(values, i)))
            else:
                for i in range(0, depth, LANES):
                    value = load(values, i)
                    store(scratch, i, value * vectors.sigmoid(value) if first == SILU else value)
            for i in range(depth, len(scratch), LANES):
                store(scratch, i, 0.0)
            quantize_row(scratch, signs, INPUT_LIMITS, rows[row])
        start = next_task(counter) * _TASK_ROWS


@kernel
def _multiply(
    rows: Words,
    panels: Words,
    affine: Floats,
    out: Floats,
    add: bool,
    threads: int,
    on_amx: bool,
    counter: Words,
) -> None:
    """A task is one tile's columns. Its successor's weights come from memory while it runs."""
    height, width, step, fastest = _AMX_TILE if on_amx else _VECTOR_TILE
    across, steps = len(panels) // width, 4 * panels.shape[1] // step
    tasks, tile_bytes = across * -(-len(rows) // _BLOCK_ROWS), width * panels.strides[0]
    if on_amx:
        amx.claim_registers()
    task = next_task(counter)
    while task < tasks:
        following = next_task(counter) if task + threads < tasks else task  # leave others theirs
        start, panel = task // across * _BLOCK_ROWS, task % across * width
        stop, column = min(start + _BLOCK_ROWS, len(rows)), panel * PANEL
        ahead = (following % across - task % across) * tile_bytes
        pace = min(-(-tile_bytes // (steps * -(-(stop - start) // height))), fastest)
        weights, scaling = panels[panel:], affine[:, column:]
        for row in range(start, stop, height):
            inputs, outputs = rows[row : min(row + height, stop)], out[row:, column:]
            if on_amx:
                amx.multiply_tile(inputs, weights, scaling, outputs, add, ahead, pace)
            else:
                _multiply_tile(inputs, weights, scaling, outputs, add, ahead, pace)
            ahead += pace * steps
        task = following if following > task else next_task(counter)
    if on_amx:
        amx.release_registers()


@math_kernel(parallel={"prange": True})
def _matmul(
    x: Floats,
    panels: Words,
    affine: Floats,
    signs: Floats,
    depth: int,
    first: int,
    norm: Floats,
    rows: Words,
    out: Floats,
    add: bool,
    threads: int,
    on_amx: bool,
) -> None:
    counters = np.zeros((2, 1), np.int64)
    for _ in numba.prange(threads):
        _quantize_inputs(x, signs, depth, first, norm, new_floats(len(signs)), counters[0], rows)
    for _ in numba.prange(threads):
        _multiply(rows, panels, affine, out, add, threads, on_amx, counters[1])
