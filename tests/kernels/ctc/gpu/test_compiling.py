"""Every kernel compiles for real GPUs. That needs none."""

import pytest
import torch

pytest.importorskip("triton")

from antiphon_kernels.ctc.gpu.beam import BeamShape, beam_program
from antiphon_kernels.ctc.gpu.greedy import greedy_program
from antiphon_kernels.ctc.gpu.triton_backend import CopiedLogProbs
from antiphon_kernels.gpu.graphs import graphs_on
from antiphon_kernels.lm.gpu.triton_lookup import advance
from tests.kernels.ctc.gpu.cases import random_case
from tests.kernels.gpu.compiling import compiling, kernel_names


@pytest.mark.parametrize(
    ("capability", "pieces", "dtype", "slots"),
    [(80, 1020, torch.float16, 16), (90, 20, torch.float32, 32)],
)
def test_every_kernel_compiles(capability, pieces, dtype, slots):
    models = random_case(0, "token", [1], pieces=pieces).models
    graphs = graphs_on(torch.device("cpu"))
    source = CopiedLogProbs(2, 128, len(models.vocab), dtype)
    with compiling(capability) as compiled:
        advance(models.lm.compiled, torch.zeros(2, dtype=torch.int64))
        greedy_program(graphs, models, source, captured=False).run()
        beam_program(graphs, models, source, BeamShape(slots, 8, 1), captured=False).run()
    assert set(compiled) == {name for name in kernel_names() if ".transducer." not in name}
