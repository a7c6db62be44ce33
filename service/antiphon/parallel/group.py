"""One replica's processes, joined over torch.distributed as their `Mapping` lays them out."""

import os
import socket
import time
import uuid
from collections import defaultdict, deque
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.rendezvous import rendezvous

from antiphon.errors import StartupError
from antiphon.parallel.mapping import Mapping

_JOIN_TIMEOUT = timedelta(minutes=10)
_NEVER = timedelta(days=3650)  # a rank may idle for ever; telling a hang is the watchdog's job


class RankGroup:
    """Tensors travel by NCCL on GPUs and by gloo on CPUs. Messages always travel by gloo.

    A group of one rank opens nothing.
    """

    def __init__(self, mapping: Mapping, device: torch.device) -> None:
        self.mapping, self.device = mapping, device
        self.heartbeat_group: Any = None  # the watchdog's own channel
        self._tp: Any = None
        self._pp: Any = None
        self._sends: dict[tuple[Any, int], deque[Any]] = defaultdict(deque)
        if mapping.world_size == 1:
            return
        try:
            _join(mapping)
            self.heartbeat_group = dist.new_group(timeout=_NEVER)
            if mapping.has_tp():
                self._tp = self._own_group(mapping.tp_groups)
            if mapping.has_pp():
                self._pp = self._own_group(mapping.pp_groups)
        except (RuntimeError, ValueError) as error:
            raise StartupError(f"rank {mapping.rank} could not join its group: {error}") from error

    def all_reduce(self, x: Tensor) -> Tensor:
        """Sum over the tp group, in place."""
        if self._tp is not None:
            dist.all_reduce(x, group=self._tp)
        return x

    def gather_columns(self, x: Tensor, width: int) -> Tensor | None:
        """Join the tp group's `tp_slice(width)` columns on its first rank. The others get None."""
        if self._tp is None:
            return x
        size, first = self.mapping.tp_size, self.mapping.tp_group[0]
        widths = [len(Mapping(size, rank, tp_size=size).tp_slice(width)) for rank in range(size)]
        padded = torch.nn.functional.pad(x, (0, widths[0] - x.shape[1])).contiguous()
        if self.mapping.rank != first:
            dist.gather(padded, None, first, self._tp)
            return None
        parts = [torch.empty_like(padded) for _ in widths]
        dist.gather(padded, parts, first, self._tp)
        return torch.cat([part[:, :own] for part, own in zip(parts, widths, strict=True)], 1)

    def send_forward(self, x: Tensor) -> None:
        """Start sending to the next stage. `x` must not be written to afterwards."""
        self._start_send(x, self.mapping.next_pp_rank(), self._pp)

    def receive_forward(self, *shape: int) -> Tensor:
        x = torch.empty(shape, device=self.device)
        dist.recv(x, self.mapping.prev_pp_rank(), self._pp)
        return x

    def send(self, message: bytes, rank: int) -> None:
        """Start sending a message, which must not be empty."""
        self._start_send(torch.tensor([len(message)]), rank, None)
        self._start_send(torch.frombuffer(bytearray(message), dtype=torch.uint8), rank, None)

    def receive(self, rank: int) -> bytes:
        size = torch.zeros(1, dtype=torch.int64)
        dist.recv(size, rank)
        message = torch.empty(int(size), dtype=torch.uint8)
        dist.recv(message, rank)
        return message.numpy().tobytes()

    def exchange(self, message: bytes) -> list[bytes]:
        """Every rank's message, on every rank."""
        if self.mapping.world_size == 1:
            return [message]
        ranks, own = range(self.mapping.world_size), self.mapping.rank
        for rank in ranks:
            if rank != own:
                self.send(message, rank)
        messages = [message if rank == own else self.receive(rank) for rank in ranks]
        self.flush()
        return messages

    def flush(self) -> None:
        """Wait until all that this rank has sent has left."""
        for sends in self._sends.values():
            while sends:
                sends.popleft().wait()

    def leave(self) -> None:
        if self.mapping.world_size > 1:
            dist.destroy_process_group()

    def _own_group(self, groups: list[list[int]]) -> Any:
        backend = "nccl" if self.device.type == "cuda" else "gloo"
        made = [dist.new_group(ranks, _NEVER, backend) for ranks in groups]  # by all, in one order
        return next(g for g, ranks in zip(made, groups, strict=True) if self.mapping.rank in ranks)

    def _start_send(self, x: Tensor, rank: int, group: Any) -> None:
        sends = self._sends[group, rank]
        sends.append(dist.isend(x, rank, group))
        # A step sends a peer two tensors at most, and pp_size steps are under way at most.
        while len(sends) > 2 * self.mapping.pp_size:
            sends.popleft().wait()


def _join(mapping: Mapping) -> None:
    if os.environ.get("MASTER_ADDR") in ("127.0.0.1", "localhost", "::1"):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_nameindex()[0][1])  # the loopback
    rank, size = mapping.rank, mapping.world_size
    store, _, _ = next(rendezvous("env://", rank, size, timeout=_JOIN_TIMEOUT))
    attempt = _open_attempt(store, size) if rank == 0 else _enter_attempt(store, rank)
    fresh = dist.PrefixStore(attempt, store)  # type: ignore[attr-defined]
    dist.init_process_group("gloo", store=fresh, rank=rank, world_size=size, timeout=_NEVER)


# torchrun keeps its store across restarts, with the addresses of dead ranks still in it, and its
# hosts do not agree on a restart count. So the ranks settle on a new key prefix: each announces a
# random name, and rank 0 answers every name that it sees, stale or not, with the prefix.


def _open_attempt(store: Any, size: int) -> str:
    attempt, deadline = uuid.uuid4().hex, time.monotonic() + _JOIN_TIMEOUT.total_seconds()
    while (joined := store.add(f"{attempt}/joined", 0)) < size - 1:
        if time.monotonic() > deadline:
            raise StartupError(f"only {joined + 1} of {size} ranks started")
        for rank in range(1, size):
            if store.check([f"name/{rank}"]):
                store.set(f"attempt/{store.get(f'name/{rank}').decode()}", attempt)
        time.sleep(0.05)
    return attempt


def _enter_attempt(store: Any, rank: int) -> str:
    name = uuid.uuid4().hex
    store.set(f"name/{rank}", name)
    attempt: str = store.get(f"attempt/{name}").decode()
    store.add(f"{attempt}/joined", 1)
    return attempt
