from functools import partial

import numpy as np
import pytest
import torch

from antiphon.speech.networks.layers import Convolution
from antiphon.speech.runtimes.int16 import Int16Convolution
from antiphon.speech.runtimes.int16.matmul import Matrix
from antiphon.speech.runtimes.int16.tile import HAS_AVX2

pytestmark = needs_avx2 = pytest.mark.skipif(not HAS_AVX2, reason="needs an x86 CPU with AVX2")


def multiply(x, weights, bias=None):
    return Matrix(weights, bias)(x.reshape(-1), x.shape[1])


@pytest.mark.parametrize(
    ("rows", "depth", "outputs"), [(1, 1, 1), (0, 8, 16), (7, 33, 17), (6, 16, 48), (101, 3073, 35)]
)
def test_a_product_of_any_shape_is_within_rounding(rows, depth, outputs):
    random = np.random.default_rng(0)
    x, weights = (random.normal(size=(count, depth)).astype("f4") for count in (rows, outputs))
    bias = random.normal(size=outputs).astype("f4")
    expected = x.astype(float) @ weights.T + bias
    np.testing.assert_allclose(multiply(x, weights, bias), expected, atol=1e-4 * depth)


@pytest.mark.parametrize("size", [1e-9, 1.0, 1e12])
def test_the_largest_possible_sums_do_not_overflow(size):
    level, spike = np.ones(8192), np.eye(1, 8192)[0]
    x = np.stack([level, -level, spike, -spike, 0 * level]).astype("f4")
    expected = x @ x.T
    np.testing.assert_allclose(multiply(x * np.float32(size), x) / size, expected, rtol=2e-3)


def test_a_row_is_untouched_by_its_neighbours_and_by_the_count_of_threads(request):
    random = np.random.default_rng(1)
    x, weights = (random.normal(size=(count, 200)).astype("f4") for count in (20, 40))
    x[3], x[4, 7] = 1e6, np.nan
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    together = multiply(x, weights)
    assert np.isnan(together[4]).all()  # which the batcher looks for
    torch.set_num_threads(1)
    for row in (0, 5, 19):
        np.testing.assert_array_equal(together[row], multiply(x[[row]], weights)[0])


@pytest.mark.parametrize(("width", "stride", "steps"), [(3, 2, 41), (2, 2, 41), (3, 1, 3)])
def test_a_convolution_matches_torchs(width, stride, steps):
    torch.manual_seed(0)
    layer = Convolution(torch.nn.Conv1d(9, 21, width, stride), gelu=True)
    hidden = torch.randn(2, steps, 9)
    torch.testing.assert_close(Int16Convolution(layer)(hidden), layer(hidden), atol=5e-4, rtol=0)


def test_the_gelu_is_torchs_over_its_whole_range():
    values = np.concatenate([np.linspace(-8, 8, 999), [0, 1e-6, 50, -50, 1e9, -1e9]]).astype("f4")
    matrix = Matrix(np.zeros((len(values), 2), "f4"), values, gelu=True)
    expected = torch.nn.functional.gelu(torch.from_numpy(values).double())
    np.testing.assert_allclose(matrix(np.zeros(2, "f4"), 2)[0], expected, atol=3e-6)
