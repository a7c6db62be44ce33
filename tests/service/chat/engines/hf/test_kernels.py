import importlib.util
import os
import subprocess
import sys

import pytest
import torch

from antiphon.chat.engines.hf.backends.cpu.backend import CpuBackend
from antiphon.chat.engines.hf.backends.selection import compare
from tests.service.chat.engines.hf import triton_checks
from tests.service.chat.engines.hf.triton_checks import attention


@pytest.mark.parametrize(
    ("shape", "weights"),
    [
        (attention(1, 1, 2), torch.float32),
        (attention(11, 1, 80, window=33, normed=True), torch.bfloat16),
        (attention(4, 4, 128, window=1), torch.float16),
        (attention(2, 1, 8), torch.int8),
    ],
)
def test_the_cpu_kernels_agree_with_plain_torch(shape, weights):
    compare(CpuBackend(), shape, 37, weights)


def test_threads_change_no_bit_of_a_matmul():
    weights, x = torch.randn(1, 200, 50).bfloat16(), torch.randn(19, 50)
    alone = CpuBackend().matrices(weights)(x)
    torch.set_num_threads(2)
    matrices = CpuBackend().matrices(weights)
    assert torch.equal(matrices(x), alone)
    assert torch.equal(matrices(x[13:14]), alone[13:14])


def test_swiglu_holds_at_the_extremes():
    gate = torch.tensor([[-1e9, -200, -20, -1e-9, 0, 20, 200, 1e9]])
    result = CpuBackend().swiglu(torch.cat([gate, torch.ones_like(gate)], 1))
    torch.testing.assert_close(result, torch.nn.functional.silu(gate), rtol=1e-6, atol=1e-7)


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is for Linux")
def test_the_triton_kernels_interpret_rightly_and_compile_for_sm_80_and_sm_90(pytestconfig):
    command = [sys.executable, "-m", triton_checks.__name__]
    options = {"cwd": pytestconfig.rootpath, "env": os.environ | {"OMP_NUM_THREADS": "1"}}
    checks = [["interpret"], ["compile", "80", "90"]]
    runs = [subprocess.Popen(command + check, **options) for check in checks]
    assert [run.wait() for run in runs] == [0, 0]
