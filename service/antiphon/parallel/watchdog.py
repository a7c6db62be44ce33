"""Telling a dead or hung group from one that is idle or slow."""

import os
import threading
from concurrent.futures import Future
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from antiphon.errors import StartupError
from antiphon.parallel.group import RankGroup

_HEARTBEAT_SECONDS = 0.25
_TIMEOUT_VARIABLE = "ANTIPHON_RANK_TIMEOUT"
_GROUP_TIMEOUT, _LONE_TIMEOUT = 8.0, 60.0  # a lone rank has no collective to be stuck in
_GO_ON, _STOP = 0, 1


class Watchdog:
    """A thread on every rank reports to rank 0 how many layers the rank has computed.

    A dead rank closes its connection, and a frozen one stops reporting. One that is stuck while
    its process lives shows as work under way with no layer finishing anywhere.
    """

    def __init__(self, group: RankGroup) -> None:
        self.ended: Future[str | None] = Future()  # why the group broke, or None if it closed
        self.working = False  # rank 0 sets it while a step is under way
        self._group = group
        self._timeout = _timeout(_GROUP_TIMEOUT if group.mapping.world_size > 1 else _LONE_TIMEOUT)
        self._ticks = 0
        self._stop = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def tick(self) -> None:
        self._ticks += 1

    def stop(self) -> None:
        """On rank 0: end the watch on every rank."""
        self._stop.set()
        self.ended.result()

    def _watch(self) -> None:
        self.ended.set_result(self._lead() if self._group.mapping.rank == 0 else self._follow())

    def _lead(self) -> str | None:
        last_ticks, stalled = 0, 0.0
        while True:
            stopping = self._stop.wait(_HEARTBEAT_SECONDS)
            ticks, report = self._ticks, torch.zeros(1, dtype=torch.int64)
            for rank in range(1, self._group.mapping.world_size):
                try:
                    self._exchange(torch.tensor([_STOP if stopping else _GO_ON]), report, rank, 1)
                except RuntimeError:
                    return f"rank {rank} died or stopped answering"
                ticks += int(report)
            if stopping:
                return None
            # Counted in heartbeats, so that a pause of this whole process is not held against it.
            stalled = stalled + _HEARTBEAT_SECONDS if self.working and ticks == last_ticks else 0.0
            last_ticks = ticks
            if stalled > self._timeout:
                return f"a rank hangs: no layer has finished for {self._timeout:g} seconds"

    def _follow(self) -> str | None:
        order = torch.tensor([_GO_ON])
        while int(order) == _GO_ON:
            try:
                # More patient than rank 0, which may be waiting for someone else.
                self._exchange(torch.tensor([self._ticks]), order, 0, 1.5)
            except RuntimeError:
                return "rank 0 is gone, or has given the group up"
        return None

    def _exchange(self, outgoing: Tensor, incoming: Tensor, rank: int, factor: float) -> None:
        channel = self._group.heartbeat_group
        for work in (dist.irecv(incoming, rank, channel), dist.isend(outgoing, rank, channel)):
            assert work is not None
            work.wait(timedelta(seconds=self._timeout * factor))


def _timeout(default: float) -> float:
    text = os.environ.get(_TIMEOUT_VARIABLE) or str(default)
    try:
        if 1 <= float(text) <= 86400:
            return float(text)
    except ValueError:
        pass
    raise StartupError(f"{_TIMEOUT_VARIABLE} must be from 1 to 86400 seconds, not {text!r}")
