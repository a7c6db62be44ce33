"""Every kernel compiles for real GPUs, at the sizes of Parakeet. That needs no GPU."""

import numpy as np
import pytest
import torch

pytest.importorskip("triton")

from antiphon_kernels import Vocabulary
from antiphon_kernels.fusion.models import prepare_fusion
from antiphon_kernels.transducer import defaults
from antiphon_kernels.transducer.gpu.search import SearchShape, SearchSteps
from tests.kernels.gpu.compiling import compiling, kernel_names
from tests.kernels.transducer.cases import RNNT, TDT, random_network

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("capability", "durations", "slots"),
    [
        (90, TDT, 8),
        pytest.param(80, TDT, 8, marks=slow),
        pytest.param(80, RNNT, 4, marks=slow),
        pytest.param(90, RNNT, 16, marks=slow),
        pytest.param(80, TDT, 32, marks=slow),
        pytest.param(90, TDT, 64, marks=slow),
    ],
)
def test_every_kernel_compiles(capability, durations, slots):
    vocab = Vocabulary([f"▁{index}" for index in range(8192)], blank=8192)
    network = random_network(np.random.default_rng(0), vocab, durations, width=640)
    with compiling(capability) as compiled:
        for beam_size in (1, slots):
            search = defaults.search_options(beam_size, 1)
            shape = SearchShape(2, 128, beam_size, search.max_tokens, search.max_durations)
            steps = SearchSteps(prepare_fusion(vocab, None), network, shape, torch.device("cpu"))
            steps.step()
            steps.finish(2, 1, 100)
    assert set(compiled) == {name for name in kernel_names() if ".transducer." in name}
