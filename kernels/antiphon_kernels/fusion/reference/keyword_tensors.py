"""The keyword automata of a batch as torch tensors, for the greedy step."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from antiphon_kernels.fusion.keyword_automaton import no_keywords
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.fusion.options import FusionOptions
from antiphon_kernels.fusion.spelling import BOUNDARY


class KeywordTensors:
    """Each row's automaton, one after another. A state is an index into them all."""

    def __init__(
        self, models: FusionModels, rows: Sequence[FusionOptions], device: torch.device
    ) -> None:
        empty = no_keywords(models.spelling.symbol_count)
        automata = [row.keywords.automaton if row.keywords else empty for row in rows]
        distinct = {id(automaton): automaton.cells for automaton in automata}
        sizes = [len(cells) for cells in distinct.values()]
        offsets = np.cumsum([0, *sizes[:-1]])
        offset_of = dict(zip(distinct, offsets.tolist(), strict=True))
        cells, roots = np.concatenate(list(distinct.values())), np.repeat(offsets, sizes)

        def upload(values: np.ndarray) -> Tensor:
            return torch.tensor(values.copy(), device=device)

        self.starts = upload(np.array([offset_of[id(each)] + each.start for each in automata]))
        self._max_fail_depth = max(automaton.max_fail_depth for automaton in automata)
        self._base = upload(cells["base"] + roots)
        self._parent = upload(np.where(cells["parent"] < 0, -1, cells["parent"] + roots))
        self._fail = upload(cells["fail"] + roots)
        self._pending = upload(cells["pending_boost"]), upload(cells["pending_refund"])
        self._earned = upload(cells["earned_boost"]), upload(cells["earned_refund"])

    def advance(self, states: Tensor, symbols: Tensor, lm_weights: Tensor) -> tuple[Tensor, Tensor]:
        """The gains from one symbol each, and the states after it."""
        nodes, after = states, states
        found = torch.zeros_like(states, dtype=torch.bool)
        for _ in range(self._max_fail_depth + 1):
            child = self._base[nodes] + symbols
            exists = self._parent[child] == nodes
            nodes = self._fail[nodes]  # the root fails to itself
            after = torch.where(found, after, torch.where(exists, child, nodes))
            found = found | exists
        gains = _value(self._earned, after, lm_weights) + _value(self._pending, after, lm_weights)
        return gains - _value(self._pending, states, lm_weights), after

    def finish(self, states: Tensor, in_word: Tensor, lm_weights: Tensor) -> Tensor:
        """The gains from ending here: the last word closes, and an unfinished keyword refunds."""
        gains, after = self.advance(states, torch.full_like(states, BOUNDARY), lm_weights)
        refunds = _value(self._pending, torch.where(in_word, after, states), lm_weights)
        return torch.where(in_word, gains, 0.0) - refunds


def _value(table: tuple[Tensor, Tensor], states: Tensor, lm_weights: Tensor) -> Tensor:
    boost, refund = table
    return boost[states] + lm_weights * refund[states]
