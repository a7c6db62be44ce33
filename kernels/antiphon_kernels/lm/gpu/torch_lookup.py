"""The automaton in plain torch. Nothing here waits for the device, so all of it can be captured."""

import numpy as np
import torch
from torch import Tensor

from antiphon_kernels.lm.automaton.layout import Automaton


class TorchAutomaton:
    """A copy of an automaton on one device. States and labels are int64, and must be valid."""

    def __init__(self, automaton: Automaton, order: int, device: torch.device) -> None:
        def column(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values.copy()).to(device)

        states, arcs = automaton.states, automaton.arcs
        self.first_arc, self.arc_count = column(states["first_arc"]), column(states["arc_count"])
        self.backoff = column(states["backoff"])
        self.backoff_weight = column(states["backoff_weight"])
        self.label, self.weight = column(arcs["label"]), column(arcs["weight"])
        self.target = column(arcs["target"])
        self.final_weights = column(automaton.final_weights)
        self.order = order
        self.label_count = int(states["arc_count"][0])
        self._columns = torch.arange(self.label_count, device=device)

    def advance(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Every label's score and next state: [batch] to two [batch, labels]."""
        width = self.label_count
        found = states.new_full((len(states), width), -1, dtype=torch.int64)  # an arc's index
        passed_before = self.weight.new_zeros(found.shape)
        passed = self.weight.new_zeros(len(states), 1)
        for _ in range(self.order - 1):
            first, count = self.first_arc[states, None], self.arc_count[states, None]
            in_run = self._columns < count
            arcs = torch.where(in_run, first + self._columns, 0)
            columns = torch.where(in_run, self.label[arcs].long(), width)  # a spare column
            here = found.new_full((len(states), width + 1), -1).scatter(1, columns, arcs)[:, :-1]
            passed_before = torch.where(found < 0, passed, passed_before)
            found = torch.where(found < 0, here, found)
            passed = passed + self.backoff_weight[states, None]
            states = self.backoff[states]
        passed_before = torch.where(found < 0, passed, passed_before)
        found = torch.where(found < 0, self._columns, found)
        return passed_before + self.weight[found], self.target[found].long()

    def final(self, states: Tensor) -> Tensor:
        return self.final_weights[states]
