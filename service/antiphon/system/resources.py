"""The cores and memory that a process may use. In a container, that is less than it sees."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")


def usable_cores() -> int:
    return min(_visible_cores(), cpu_quota() or _visible_cores())


def keep_to_quota() -> None:
    """Call before torch or numba is imported: they would start a thread for every core they see.

    Those threads would spend the quota early in each period, and then all be stopped together.
    """
    if (cores := usable_cores()) < _visible_cores():
        for name in _THREAD_VARIABLES:
            os.environ.setdefault(name, str(cores))


def usable_memory(root: Path = Path("/")) -> int:
    """Bytes: the machine's or, if it has less, the container's."""
    limits = _cgroup_limits(root, "memory", ("memory.limit_in_bytes",), "memory.max")
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(n for [n] in limits)])


def cpu_quota(root: Path = Path("/")) -> int | None:
    """The least that this process's cgroup or any above it allows, in whole cores."""
    limits = _cgroup_limits(root, "cpu", ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cpu.max")
    quotas = [time / period for time, period in limits if time > 0]
    return max(1, math.floor(min(quotas))) if quotas else None


def _cgroup_limits(
    root: Path, controller: str, v1_files: tuple[str, ...], v2_file: str
) -> Iterator[list[int]]:
    """The numbers in these files, for each level from this process's cgroup up that has any."""
    try:
        entries = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return
    for _, controllers, group in (entry.split(":", 2) for entry in entries):
        if controllers and controller not in controllers.split(","):
            continue
        files, own = v1_files if controllers else (v2_file,), Path(group.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / controllers / up for up in (own, *own.parents)):
            with suppress(OSError, ValueError):  # no such level, or "max"
                yield [int(n) for file in files for n in (folder / file).read_text().split()]


def _visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
