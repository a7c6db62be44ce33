"""The Triton kernels without a GPU. Each check needs a process of its own.

python -m tests.service.chat.engines.hf.triton_checks interpret
python -m tests.service.chat.engines.hf.triton_checks compile 80 90
"""

import os
import sys
from types import SimpleNamespace
from unittest import mock

import torch

from antiphon.chat.engines.hf.backends.reference import AttnSpec
from antiphon.chat.engines.hf.backends.selection import compare, probe

CPU = torch.device("cpu")
SHARED_MEMORY = 99 * 1024  # of the smallest cards since sm_80


def attention(heads, kv_heads, head_dim, window=None, normed=False, device=CPU):
    norm = torch.linspace(0.5, 1.5, 2 * head_dim, device=device).view(2, -1) if normed else None
    return AttnSpec(heads, kv_heads, head_dim, window, norm, 1e-5)


def interpret():
    from tests.kernels.gpu.interpreting import start_interpreter

    start_interpreter()
    from antiphon.chat.engines.hf.backends.gpu.backend import TritonBackend

    for dtype, shape in (
        (torch.float32, attention(3, 1, 24, window=40, normed=True)),
        (torch.float16, attention(2, 2, 16)),
    ):
        compare(TritonBackend(CPU, dtype), shape, 72, dtype)


def compile_for(*capabilities):
    import triton
    from triton.backends.compiler import GPUTarget

    from antiphon.chat.engines.hf.backends.gpu import attention as paged
    from antiphon.chat.engines.hf.backends.gpu import layers
    from antiphon.chat.engines.hf.backends.gpu.backend import TritonBackend

    everything = [*vars(paged).values(), *vars(layers).values()]
    kernels = {value.__name__ for value in everything if isinstance(value, triton.JITFunction)}
    launch, compiled = triton.JITFunction.run, {}

    def compile_only(kernel, *arguments, warmup, **options):
        compiled[kernel.__name__] = binary = launch(kernel, *arguments, warmup=True, **options)
        assert binary.asm["cubin"] and binary.metadata.shared <= SHARED_MEMORY

    for capability in map(int, capabilities):
        compiled.clear()
        absent_gpu = SimpleNamespace(
            get_current_device=lambda capability=capability: capability,
            get_current_stream=lambda device: 0,
            get_current_target=lambda capability=capability: GPUTarget("cuda", capability, 32),
        )
        triton.runtime.driver.set_active(absent_gpu)
        with mock.patch.object(triton.JITFunction, "run", compile_only):
            backend = TritonBackend(CPU, torch.bfloat16)
            probe(backend, attention(32, 8, 128, normed=True), 4096, torch.bfloat16)
        assert set(compiled) == kernels
        assert all(f".target sm_{capability}" in each.asm["ptx"] for each in compiled.values())


if __name__ == "__main__":
    os.environ.pop("TRITON_INTERPRET", None)
    {"interpret": interpret, "compile": compile_for}[sys.argv[1]](*sys.argv[2:])
