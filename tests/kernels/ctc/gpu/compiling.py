"""Compiles the kernels without a GPU, exactly as the library launches them."""

import importlib
import pkgutil
from contextlib import suppress
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

import antiphon_kernels
from antiphon_kernels.ctc.gpu.beam import BeamShape, beam_program
from antiphon_kernels.ctc.gpu.greedy import greedy_program
from antiphon_kernels.ctc.gpu.triton_backend import CopiedLogProbs
from antiphon_kernels.gpu.graphs import graphs_on
from antiphon_kernels.lm.gpu.triton_lookup import advance
from tests.kernels.ctc.gpu.cases import random_case


class AbsentGpu:
    """Answers the three questions that Triton asks a driver before it compiles."""

    def __init__(self, capability):
        self.capability = capability

    def get_current_device(self):
        return self.capability  # Triton keeps kernels by device

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)


def kernel_names():
    """Every Triton function in the package that is launched and not inlined."""
    names = set()
    for module in pkgutil.walk_packages(antiphon_kernels.__path__, "antiphon_kernels."):
        with suppress(ModuleNotFoundError):  # the CUDA bindings
            for name, value in vars(importlib.import_module(module.name)).items():
                if isinstance(value, triton.JITFunction) and name.endswith("_kernel"):
                    names.add(name)
    return names


def compile_kernels(capability, pieces, dtype, slots):
    """The compiled kernels by name."""
    compiled, launch = {}, triton.JITFunction.run

    def compile_only(kernel, *arguments, warmup, **options):
        compiled[kernel.__name__] = launch(kernel, *arguments, warmup=True, **options)

    models = random_case(0, "token", [1], pieces=pieces).models
    graphs, source = (
        graphs_on(torch.device("cpu")),
        CopiedLogProbs(2, 128, len(models.vocab), dtype),
    )
    with (
        mock.patch.object(triton.runtime.driver, "_active", AbsentGpu(capability)),
        mock.patch.object(triton.JITFunction, "run", compile_only),
    ):
        advance(models.lm.compiled, torch.zeros(2, dtype=torch.int64))
        greedy_program(graphs, models, source, captured=False).run()
        beam_program(graphs, models, source, BeamShape(slots, 8, 1), captured=False).run()
    return compiled
