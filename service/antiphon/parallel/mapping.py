"""The layout of a model's ranks, with TensorRT-LLM's names."""

from dataclasses import dataclass, fields
from typing import NamedTuple


class Heads(NamedTuple):
    """A rank's attention heads. Its query heads divide evenly among its KV heads."""

    query: range
    kv: range


@dataclass(frozen=True)
class Mapping:
    """One rank's place in a grid of `pp_size` pipeline stages with `tp_size` ranks in each.

    Eight ranks at tp 4 and pp 2:

        stage 0:  0 1 2 3      tp_groups are the rows,
        stage 1:  4 5 6 7      pp_groups are the columns.

    Whatever does not divide evenly leaves one more on each of the first ranks.
    """

    world_size: int = 1
    rank: int = 0
    gpus_per_node: int = 8
    tp_size: int = 1
    pp_size: int = 1

    def __post_init__(self) -> None:
        for field in fields(self):
            value, least = getattr(self, field.name), 0 if field.name == "rank" else 1
            if not isinstance(value, int) or value < least:
                raise ValueError(f"{field.name} must be a whole number from {least}, not {value!r}")
        if self.tp_size * self.pp_size != self.world_size:
            raise ValueError(
                f"tp_size {self.tp_size} times pp_size {self.pp_size} "
                f"is not world_size {self.world_size}"
            )
        if self.rank >= self.world_size:
            raise ValueError(f"rank {self.rank} is outside a world_size of {self.world_size}")

    @property
    def tp_rank(self) -> int:
        return self.rank % self.tp_size

    @property
    def pp_rank(self) -> int:
        return self.rank // self.tp_size

    @property
    def ranks_per_host(self) -> int:
        return min(self.gpus_per_node, self.world_size)

    @property
    def node_rank(self) -> int:
        """The number of the host that runs this rank."""
        return self.rank // self.gpus_per_node

    @property
    def local_rank(self) -> int:
        """The number of this rank's device on its host."""
        return self.rank % self.gpus_per_node

    @property
    def tp_groups(self) -> list[list[int]]:
        starts = range(0, self.world_size, self.tp_size)
        return [list(range(start, start + self.tp_size)) for start in starts]

    @property
    def pp_groups(self) -> list[list[int]]:
        return [list(range(start, self.world_size, self.tp_size)) for start in range(self.tp_size)]

    @property
    def tp_group(self) -> list[int]:
        return self.tp_groups[self.pp_rank]

    @property
    def pp_group(self) -> list[int]:
        return self.pp_groups[self.tp_rank]

    def has_tp(self) -> bool:
        return self.tp_size > 1

    def has_pp(self) -> bool:
        return self.pp_size > 1

    def is_first_pp_rank(self) -> bool:
        return self.pp_rank == 0

    def is_last_pp_rank(self) -> bool:
        return self.pp_rank == self.pp_size - 1

    def prev_pp_rank(self) -> int:
        """The rank that feeds this one. For the first stage it is in the last."""
        return (self.rank - self.tp_size) % self.world_size

    def next_pp_rank(self) -> int:
        """The rank that this one feeds. For the last stage it is in the first."""
        return (self.rank + self.tp_size) % self.world_size

    def pp_layers(self, num_layers: int) -> list[int]:
        """The layers of this rank's stage."""
        if num_layers < self.pp_size:
            raise ValueError(f"{num_layers} layers cannot fill {self.pp_size} pipeline stages")
        return list(_share(num_layers, self.pp_size, self.pp_rank))

    def ep_experts(self, num_experts: int) -> list[int]:
        """This rank's experts. Each layer's experts are split over the tp group."""
        return list(self.tp_slice(num_experts))

    def tp_slice(self, size: int) -> range:
        """This rank's part of anything split over the tp group: MLP columns, the vocabulary."""
        return _share(size, self.tp_size, self.tp_rank)

    def tp_heads(self, num_heads: int, num_kv_heads: int) -> Heads:
        """This rank's heads. A KV head is repeated only if there are fewer of them than ranks."""
        if num_kv_heads < 1 or num_heads % num_kv_heads:
            raise ValueError(f"{num_heads} heads do not divide among {num_kv_heads} KV heads")
        if num_heads < self.tp_size:
            raise ValueError(f"{num_heads} attention heads cannot fill {self.tp_size} tp ranks")
        group = num_heads // num_kv_heads
        if num_kv_heads >= self.tp_size:
            kv = self.tp_slice(num_kv_heads)
            return Heads(range(kv.start * group, kv.stop * group), kv)
        holders = [_share(self.tp_size, num_kv_heads, head) for head in range(num_kv_heads)]
        head = next(head for head, ranks in enumerate(holders) if self.tp_rank in ranks)
        part = _share(group, len(holders[head]), holders[head].index(self.tp_rank))
        first = head * group
        return Heads(range(first + part.start, first + part.stop), range(head, head + 1))


def _share(total: int, parts: int, index: int) -> range:
    size, remainder = divmod(total, parts)
    start = index * size + min(index, remainder)
    return range(start, start + size + (index < remainder))
