"""Compiles the kernels without a GPU, exactly as the library launches them."""

import importlib
import pkgutil
from contextlib import contextmanager, suppress
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget

import antiphon_kernels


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
    """Every Triton function in the package that is launched and not inlined, with its module."""
    names = set()
    for module in pkgutil.walk_packages(antiphon_kernels.__path__, "antiphon_kernels."):
        with suppress(ModuleNotFoundError):  # the CUDA bindings
            for name, value in vars(importlib.import_module(module.name)).items():
                if isinstance(value, triton.JITFunction) and name.endswith("_kernel"):
                    names.add(f"{value.__module__}.{name}")
    return names


@contextmanager
def compiling(capability):
    """Launches only compile. Gives the compiled kernels by those names."""
    compiled, launch = {}, triton.JITFunction.run

    def compile_only(kernel, *arguments, warmup, **options):
        name = f"{kernel.__module__}.{kernel.__name__}"
        compiled[name] = launch(kernel, *arguments, warmup=True, **options)

    with (
        mock.patch.object(triton.runtime.driver, "_active", AbsentGpu(capability)),
        mock.patch.object(triton.JITFunction, "run", compile_only),
    ):
        yield compiled
    for kernel in compiled.values():
        assert f".target sm_{capability}" in kernel.asm["ptx"]
        assert kernel.asm["cubin"].startswith(b"\x7fELF")
