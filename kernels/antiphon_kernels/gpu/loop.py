"""A loop whose length only the device knows, run without waiting for the device at each step."""

from collections.abc import Callable
from typing import Literal

import torch

from antiphon_kernels.gpu.graphs import DeviceGraphs

# The whole loop in one graph; a graph of the step, replayed; the step, launched each time.
LoopMode = Literal["while", "graph", "eager"]

STEPS_PER_WAIT = 16


class DeviceLoop:
    """`set_up`, then `step` until it leaves `more` false. Make and run it in `exclusive`.

    `step` may run some more times after that, and must then do no harm. What lasts from one step
    to the next must have been allocated before, since the graphs of a device share their scratch.
    """

    def __init__(
        self,
        graphs: DeviceGraphs,
        set_up: Callable[[], None],
        step: Callable[[], None],
        more: torch.Tensor,  # one bool
        mode: LoopMode,
    ) -> None:
        self._more = more
        self._steps_per_wait = STEPS_PER_WAIT if more.is_cuda else 1
        self._start = set_up
        self._step: Callable[[], None] | None = step
        if mode == "graph":
            self._step = graphs.capture(step).replay
        elif mode == "while":
            from antiphon_kernels.gpu.while_node import WhileGraph

            parts = [graphs.capture(part, raw=True) for part in (set_up, step)]
            self._start, self._step = WhileGraph(parts[0], parts[1], more).replay, None

    def run(self) -> None:
        self._start()
        while self._step is not None:
            for _ in range(self._steps_per_wait):
                self._step()
            if not self._more.item():
                return

    def run_steps(self, count: int) -> None:
        """Like `run`, but it never waits: the host knows that so many steps are enough."""
        self._start()
        if self._step is not None:
            for _ in range(count):
                self._step()
