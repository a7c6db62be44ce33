"""The memory that processes hold, and that each GPU has free. Imports no torch."""

import os
import re
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata

import psutil

_QUERY_CARDS = (
    "nvidia-smi",
    "--query-gpu=index,uuid,memory.free,driver_version,compute_cap",
    "--format=csv,noheader,nounits",
)
# The oldest driver and card that torch runs on, when it is built for CUDA 12 and for CUDA 13.
_CUDA_12_NEEDS, _CUDA_13_NEEDS = (525, 5.0), (580, 7.5)


def process_memory(pids: Iterable[int], *, with_children: bool = True) -> int:
    """Resident bytes. On Linux, a page that several processes share is divided between them."""
    total = 0
    for pid in pids:
        with suppress(psutil.Error):  # it has just ended
            parent = psutil.Process(pid)
            for process in (parent, *(parent.children(recursive=True) if with_children else ())):
                memory = process.memory_full_info() if psutil.LINUX else process.memory_info()
                total += getattr(memory, "pss", memory.rss)
    return total


def free_gpu_memory() -> dict[str, int]:
    """Bytes on each card that workers can use, by torch's name for it."""
    if (build := metadata.version("torch")).endswith("+cpu"):
        return {}
    try:
        report = subprocess.run(_QUERY_CARDS, capture_output=True, text=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return {}
    needs = _CUDA_12_NEEDS if "+cu12" in build else _CUDA_13_NEEDS
    return visible_cards(report, os.environ.get("CUDA_VISIBLE_DEVICES"), needs)


def visible_cards(
    report: str, visible: str | None, needs: tuple[int, float] = _CUDA_13_NEEDS
) -> dict[str, int]:
    """nvidia-smi lists every card, and CUDA numbers only those that `visible` names."""
    cards = [row for line in report.splitlines() if len(row := line.split(", ")) == 5]
    names = [index for index, *_ in cards] if visible is None else visible.split(",")
    return {
        f"cuda:{number}": int(mebibytes) << 20
        for number, name in enumerate(map(str.strip, names))
        for index, uuid, mebibytes, *versions in cards
        if (name == index or (name.startswith("GPU-") and uuid.startswith(name)))
        and mebibytes.isdecimal()
        and all(map(_is_at_least, versions, needs))
    }


def _is_at_least(version: str, least: float) -> bool:
    number = re.match(r"\d+(\.\d+)?", version)
    return not number or float(number[0]) >= least


def gigabytes(count: int) -> str:
    return f"{count / 1e9:.2f} GB"
