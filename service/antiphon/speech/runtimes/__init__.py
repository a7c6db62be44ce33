"""Choose the fastest way to run a network that works here, and say why others were passed over."""

import logging
from collections.abc import Callable, Sequence

import torch

from antiphon.speech import types
from antiphon.speech.networks import Network
from antiphon.speech.runtimes.base import Runtime, check_output, probe_clips, shallow_copy
from antiphon.speech.runtimes.eager import TorchRuntime
from antiphon.speech.runtimes.trial import why_not_bf16, why_not_int16
from antiphon.system.wording import first_line

__all__ = ["Runtime", "TorchRuntime", "open_cpu_runtime", "passed_over"]

logger = logging.getLogger(__name__)

# For `check_output`.
_FP32_TOLERANCE = 1e-3
_INT16_TOLERANCE = 0.01
_ROUNDED_TOLERANCE = 0.1


def open_cpu_runtime(
    network: Network, wanted: types.RuntimeName, auto: Sequence[str] = ("bf16", "int16", "onnx")
) -> tuple[Runtime, list[str]]:
    """The runtime that was asked for, or else the next best, and notes on what went wrong."""
    plain = TorchRuntime(network)
    notes: list[str] = []

    def checked(runtime: Runtime, tolerance: float) -> Runtime:
        _compare(runtime, plain, network, tolerance)
        return runtime

    def bf16() -> Runtime:
        if wanted == "auto" and not network.pads_exactly:
            raise ValueError("it would round this architecture's norms too, so it is opt-in")
        if wanted == "auto" and (reason := why_not_bf16()):
            raise ValueError(reason)
        return checked(TorchRuntime(shallow_copy(network), bf16=True), _ROUNDED_TOLERANCE)

    def int16() -> Runtime:
        from antiphon.speech.runtimes.int16 import Int16Runtime

        if not network.pads_exactly:
            raise ValueError("this architecture's layers are not known to be replaceable")
        if wanted == "auto" and (reason := why_not_int16()):
            raise ValueError(reason)
        return checked(Int16Runtime(shallow_copy(network)), _INT16_TOLERANCE)

    def onnx(int8: bool) -> Runtime:
        from antiphon.speech.runtimes.onnx import OnnxRuntime, exported

        if not network.pads_exactly:
            raise ValueError("this architecture is not one that can be exported")
        threads, tolerance = (
            torch.get_num_threads(),
            _ROUNDED_TOLERANCE if int8 else _FP32_TOLERANCE,
        )
        folder = exported(network, int8=int8)
        try:
            return checked(OnnxRuntime(folder, threads, int8=int8), tolerance)
        except Exception as error:
            logger.warning("the export in %s is of no use (%s)", folder, first_line(error))
        folder = exported(network, int8=int8, again=True)
        return checked(OnnxRuntime(folder, threads, int8=int8), tolerance)

    def int8() -> Runtime:
        raise ValueError("it is a runtime for transducers")

    openers: dict[str, Callable[[], Runtime]] = {
        "int8": int8,
        "bf16": bf16,
        "int16": int16,
        "onnx": lambda: onnx(int8=False),
        "onnx-int8": lambda: onnx(int8=True),
    }
    for name in {"auto": auto, "torch": ()}.get(wanted, (wanted,)):
        try:
            return openers[name](), notes
        except Exception as error:
            notes.append(passed_over(name, error, wanted))
    return plain, notes


def passed_over(name: str, error: Exception, wanted: types.RuntimeName) -> str:
    """Log why a runtime is not used, and give that as a note."""
    note = f"{name} is not used: {first_line(error)}"
    logger.log(logging.INFO if wanted == "auto" else logging.WARNING, "%s", note)
    return note


def _compare(runtime: Runtime, plain: Runtime, network: Network, tolerance: float) -> None:
    clips = probe_clips(network.hop)[: None if network.pads_exactly else 1]
    for ours, expected in zip(runtime.run(clips), plain.run(clips), strict=True):
        check_output(network, ours, expected, tolerance)
