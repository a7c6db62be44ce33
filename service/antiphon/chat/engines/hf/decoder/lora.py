"""A rank's slices of the LoRA adapters, with empty slots for those that are loaded later."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from antiphon.chat.engines.hf.backends.reference import Matrices
from antiphon.chat.engines.hf.layout.shard import Projection
from antiphon.chat.model_files.lora_adapters import LoraAdapter

Factors = tuple[Tensor, Tensor]  # A as [rank, inputs], and the scaled B as [outputs, rank]


class _Stack(NamedTuple):
    projections: list[Projection]
    rank: int
    a: Matrices
    b: Matrices


class LoraWeights:
    """Slots are overwritten in place, so CUDA graphs stay valid and no memory is taken later."""

    def __init__(
        self, adapters: Mapping[str | None, LoraAdapter], slots: int = 0, slot_rank: int = 0
    ) -> None:
        self._fixed = list(adapters.values())
        self.slots = range(len(adapters), len(adapters) + slots)
        self.slot_rank = slot_rank if slots else 0
        self.names = [*adapters, *map(_unused, self.slots)]  # in the order of their matrices
        self._stacks: list[_Stack] = []

    def stack(
        self, projections: list[Projection], place: Callable[[Tensor], Matrices]
    ) -> tuple[Matrices, Matrices] | None:
        """A and B for each projection and adapter in turn, padded to the highest rank."""
        adapters = [*self._fixed, *[None] * len(self.slots)]
        factors = [_factors(adapter, p) for p in projections for adapter in adapters]
        modules = {piece.module for piece in projections[0].pieces if piece.expert is None}
        rank = max([self.slot_rank * len(modules), *(len(a) for a, _ in factors)])
        if not rank:
            return None
        padded = [_padded(pair, rank) for pair in factors]
        a, b = (place(torch.stack(each)) for each in zip(*padded, strict=True))
        self._stacks.append(_Stack(projections, rank, a, b))
        return a, b

    def free_slot(self) -> int:
        return next(slot for slot in self.slots if self.names[slot] == _unused(slot))

    def write(self, slot: int, adapter: LoraAdapter, on_progress: Callable[[], None]) -> None:
        """Raises `StartupError` if its shapes are another model's."""
        for stack in self._stacks:
            for number, projection in enumerate(stack.projections):
                a, b = _padded(_factors(adapter, projection), stack.rank)
                stack.a.assign(number * len(self.names) + slot, a)
                stack.b.assign(number * len(self.names) + slot, b)
                on_progress()

    def release(self, name: str) -> None:
        slot = self.names.index(name)
        self.names[slot] = _unused(slot)


def _unused(slot: int) -> str:
    return f"<unused slot {slot}>"


def _padded(factors: Factors, rank: int) -> Factors:
    a, b = factors
    return pad(a, (0, 0, 0, rank - len(a))), pad(b, (0, rank - len(a)))


def _factors(adapter: LoraAdapter | None, projection: Projection) -> Factors:
    """One pair with the effect of all the pieces' own.

    Each module brings its rows of A, and its block of B. The rank is 0 if none is adapted.
    """
    pieces = projection.pieces
    a = torch.zeros(0, len(pieces[0].columns))
    if adapter is None:
        return a, torch.zeros(sum(len(piece.rows) for piece in pieces), 0)
    ranks: dict[str, slice] = {}
    for piece in pieces:
        if piece.module in adapter.factors and piece.module not in ranks:
            key = adapter.factors[piece.module]["A"]
            shape = (adapter.weights.shape(key)[0], piece.shape[1])
            part = adapter.weights.read(key, shape, (slice(None), piece.region[-1]))
            ranks[piece.module] = slice(len(a), len(a) + len(part))
            a = torch.cat([a, part.float()])
    blocks = [torch.zeros(len(piece.rows), len(a)) for piece in pieces]
    for piece, block in zip(pieces, blocks, strict=True):
        if own := ranks.get(piece.module):
            key, rank = adapter.factors[piece.module]["B"], own.stop - own.start
            part = adapter.weights.read(key, (piece.shape[0], rank), piece.region[:1])
            block[:, own] = part.float() * adapter.scale(piece.module, rank)
    return a, torch.cat(blocks)
