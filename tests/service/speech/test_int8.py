"""The int8 kernels, each against plain arithmetic."""

from functools import partial

import numba
import numpy as np
import pytest
import torch

from antiphon.speech.runtimes.int8 import amx, matmul, tile
from antiphon.speech.runtimes.int8.matmul import Int8Matrix, new_rows, quantize_weights
from antiphon.speech.runtimes.int8.quantize import (
    GROUP,
    HEADER_WORDS,
    INPUT_LIMITS,
    WEIGHT_LIMITS,
    quantize_row,
    random_signs,
    row_words,
)
from antiphon.speech.runtimes.threads import kernel_threads

pytestmark = needs_int8 = pytest.mark.skipif(not tile.AVAILABLE, reason="needs AVX2 and FMA")


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def multiply(x, weights, bias=None, onto=None, **options):
    out = new_rows(len(x), len(weights))
    out[:, : len(weights)] = np.nan if onto is None else onto
    matrix = Int8Matrix(quantize_weights(weights, bias), **options)
    with kernel_threads() as threads:
        matrix(np.pad(x, ((0, 0), (0, -x.shape[1] % 16))), out, threads, add=onto is not None)
    return out[:, : len(weights)]


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.fixture(params=[False, True], ids=["vectors", "amx"])
def either_unit(request, monkeypatch):
    if request.param and not amx.request():
        pytest.skip("needs AMX")
    monkeypatch.setattr(matmul, "USES_AMX", request.param)


@pytest.mark.usefixtures("either_unit")
@pytest.mark.parametrize(
    ("rows", "depth", "outputs"),
    [(1, 8, 70), (7, 33, 17), (17, 1024, 64), (48, 4096, 35), (401, 200, 129)],
)
def test_a_multiplication_of_any_shape_is_within_rounding(rows, depth, outputs):
    x, weights, bias = normal(rows, depth), normal(outputs, depth), 9 * normal(outputs)
    expected, before = x @ weights.T + bias, 9 * normal(rows, outputs)
    assert error(multiply(x, weights, bias), expected) < 0.02
    assert error(multiply(x, weights, bias, onto=before) - before, expected) < 0.02


def test_a_layer_norm_or_a_silu_can_come_first():
    x, weights, norm = 3 * normal(9, 48) + 1, normal(20, 48), normal(2, 48)
    normed = torch.nn.functional.layer_norm(torch.tensor(x), [48], *torch.tensor(norm)).numpy()
    assert (
        error(multiply(x, weights, first=matmul.LAYER_NORM, norm=norm), normed @ weights.T) < 0.02
    )
    assert error(multiply(x, weights, first=matmul.SILU), x / (1 + np.exp(-x)) @ weights.T) < 0.02


def test_an_outlier_leaves_the_other_inputs_their_precision():
    x, weights = normal(20, 1024), normal(64, 1024)
    x[:, 5], weights[:, 5] = 100, 0
    step = np.float32(100 / 127)
    unrotated = error((x / step).round() * step @ weights.T, x @ weights.T)
    assert error(multiply(x, weights), x @ weights.T) < unrotated / 5


@pytest.mark.usefixtures("either_unit")
def test_a_row_is_untouched_by_its_neighbours_the_threads_and_the_unit(request, monkeypatch):
    x, weights = normal(50, 200), normal(300, 200)
    x[3], x[4, 7], x[6] = 1e6, np.nan, 0
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    together = multiply(x, weights)
    assert np.isnan(together[4]).all()  # which the encoder looks for
    assert not together[6].any()
    torch.set_num_threads(1)
    monkeypatch.setattr(matmul, "USES_AMX", False)
    for row in (0, 3, 5, 31, 49):
        np.testing.assert_array_equal(together[row], multiply(x[[row]], weights)[0])


@numba.njit
def quantized_into(values, signs, limits, out):
    quantize_row(values, signs, limits, out)


def quantized(x, limits):
    """The rows as the kernels take them, and their values."""
    depth = x.shape[1]
    rows = np.zeros((len(x), row_words(depth)), np.int32)
    for values, row in zip(x.copy(), rows, strict=True):
        quantized_into(values, random_signs(depth), limits, row)
    return rows, rows[:, HEADER_WORDS : HEADER_WORDS + depth // 4].view(np.int8).astype(int)


def hardest_rows(depth):
    """Rows that the rotation turns into those that come nearest to overflowing 16 bits."""
    hadamard = np.ones((1, 1))
    while len(hadamard) < depth:
        hadamard = np.block([[hadamard, hadamard], [hadamard, -hadamard]])
    place = np.arange(depth)
    wanted = np.stack([place >= 0, place < 2, place == 1, place % GROUP < 6]).astype(float)
    rows = np.concatenate([wanted, -wanted]) @ hadamard * random_signs(depth)
    return np.concatenate([rows, normal(2, depth)]).astype(np.float32)


@pytest.mark.parametrize("instructions", tile.INSTRUCTION_SETS, ids=lambda each: each.name)
def test_every_instruction_set_gives_the_exact_sums(instructions):
    if instructions not in tile.AVAILABLE:
        pytest.skip("this processor lacks it")
    multiply_tile = tile.tile_kernel(instructions)
    run = numba.njit(
        lambda x, panels, scale, out: multiply_tile(x, panels, scale, out, False, 0, 0)
    )
    x, columns = hardest_rows(256), instructions.panels * tile.PANEL
    weights = np.concatenate([x, normal(columns - len(x), 256)])
    rows, inputs = quantized(x, INPUT_LIMITS)
    exact = inputs @ quantized(weights, WEIGHT_LIMITS)[1].T
    assert exact[0, 0] > 0.95 * 2**15 * (256 // 16)  # each half of a group is near its limit
    rows[:, 0] = np.float32(1).view(np.int32)
    panels = quantize_weights(weights, None).panels
    unscaled = np.stack([np.ones(columns), np.zeros(columns)]).astype(np.float32)
    for count in range(1, tile.ROWS + 1):
        for first in (0, len(x) - count):
            out = np.zeros((tile.ROWS, columns), np.float32)
            run(rows[first : first + count], panels, unscaled, out)
            np.testing.assert_array_equal(out[:count], exact[first : first + count])
            assert not out[count:].any()
