"""How many threads are worth running now.

A step has over a hundred points at which its threads wait for each other. If another process
holds one of their cores, every wait lasts a time slice, and two threads are twenty times slower
than one. So the engine leaves to other processes the cores that they are using.
"""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

_WINDOW_SECONDS = 0.2  # the kernel counts in hundredths
_PAUSE_SECONDS = 0.1  # after which the load that was being measured is history
_TOLERATED_LOAD = 0.4  # of a core, such as a gateway's


class CpuLoad(NamedTuple):
    cores: int  # that this process may run on
    foreign_seconds: float  # which other processes have spent on them, from some fixed time


def read_cpu_load() -> CpuLoad | None:
    """None where the system does not say."""
    try:
        own = {f"cpu{core}" for core in os.sched_getaffinity(0)}
        rows = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
    except (AttributeError, OSError):
        return None
    ticks = sum(int(value) for row in rows if row[0] in own for value in row[1:4])  # user to system
    return CpuLoad(len(own), ticks / os.sysconf("SC_CLK_TCK") - time.process_time())


class ThreadCount:
    def __init__(
        self,
        most: int,
        read: Callable[[], CpuLoad | None] = read_cpu_load,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.current = self._most = most
        self._read, self._clock = read, clock
        self._since = self._last_step = float("-inf")
        self._load: CpuLoad | None = None

    def before_step(self) -> int:
        now = self._clock()
        paused = now - self._last_step > _PAUSE_SECONDS
        if self._most > 1 and (paused or now - self._since >= _WINDOW_SECONDS):
            load = self._read()
            if load and self._load and not paused:
                foreign = (load.foreign_seconds - self._load.foreign_seconds) / (now - self._since)
                self.current = max(1, min(int(load.cores - foreign + _TOLERATED_LOAD), self._most))
            self._since, self._load = now, load
        return self.current

    def after_step(self) -> None:
        self._last_step = self._clock()
