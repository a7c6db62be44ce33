"""Which of the machine's GPUs this torch can run on. `device_count()` counts the others too."""

import logging
import re
import warnings
from collections.abc import Iterable
from typing import NamedTuple

from antiphon.errors import StartupError
from antiphon.system.wording import first_line

log = logging.getLogger(__name__)


class Gpu(NamedTuple):
    device: str
    name: str
    fault: str | None = None  # why it cannot be used


def find_gpus() -> list[Gpu]:
    """Starts CUDA, so `CUDA_VISIBLE_DEVICES` has no effect afterwards."""
    import torch

    devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # it warns at length of what is reported here
            if devices:
                torch.cuda.init()
            cards = [torch.cuda.get_device_properties(device) for device in devices]
    except Exception as error:  # such as a driver that is older than torch's CUDA
        fault = first_line(error).partition(" Please ")[0]
        return [Gpu(device, "a GPU", f"CUDA {torch.version.cuda}: {fault}") for device in devices]
    built_for = torch.cuda.get_arch_list() if devices else []
    return [
        Gpu(device, card.name, _lack_of_kernels(10 * card.major + card.minor, built_for))
        for device, card in zip(devices, cards, strict=True)
    ]


def usable_devices(gpus: Iterable[Gpu]) -> list[str]:
    """Logs why any is left out."""
    usable = []
    for gpu in gpus:
        if gpu.fault:
            log.warning("%s (%s) is not used: %s", *gpu)
        else:
            usable.append(gpu.device)
    return usable


def require_usable(device: str, gpus: Iterable[Gpu]) -> None:
    for gpu in gpus:
        if gpu.device == device and gpu.fault:
            raise StartupError(f"{device} ({gpu.name}) cannot be used: {gpu.fault}")


def _lack_of_kernels(capability: int, built_for: list[str]) -> str | None:
    """Code for sm_XY runs on later cards of generation X, and for compute_XY on all later ones."""
    builds = [
        (kind, int(at)) for kind, at in re.findall(r"(sm|compute)_(\d+)", " ".join(built_for))
    ]
    runs = (
        at <= capability and (kind == "compute" or at // 10 == capability // 10)
        for kind, at in builds
    )
    if not builds or any(runs):
        return None
    known = ", ".join(f"{at / 10:.1f}" for at in sorted({at for _, at in builds}))
    return f"its compute capability is {capability / 10:.1f}, and this torch is built for {known}"
