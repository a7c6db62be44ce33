"""How the machine's cores and memory are shared out. Decisions only: nothing here measures."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from antiphon.errors import Unavailable
from antiphon.kinds import ModelKind, ModelSpec
from antiphon.supervisor.cards import Card, workspace_bytes
from antiphon.system.checkpoints import CheckpointSize
from antiphon.system.memory import gigabytes

HOST = "cpu"
PROCESS_BYTES = 400_000_000  # of the host, for Python, torch and transformers
CUDA_CONTEXT_BYTES = 500_000_000

Memory = Mapping[str, int]  # bytes by device: `HOST`, or a card such as "cuda:0"


class InsufficientMemory(Unavailable):
    pass


@dataclass(frozen=True)
class ResidentModel:
    """A model that is loaded, or is being loaded."""

    name: str
    memory: Memory
    can_unload: bool  # it is idle, and would be loaded again on demand
    last_used: float = 0


def threads_per_process(cores: int, processes: int) -> int | None:
    """The processes of one model are busy together, so they divide the cores.

    A lone process chooses for itself.
    """
    return None if processes == 1 else max(1, cores // processes)


def thread_limit(cores: int, processes: int, other_busy_models: int) -> int | None:
    """For each process of a model. Busy models share the cores evenly, and idle ones take none."""
    return max(1, cores // (1 + other_busy_models) // processes) if other_busy_models else None


def model_devices(kind: ModelKind, spec: ModelSpec, has_gpu: bool) -> list[str]:
    """The device of each rank of each replica."""
    ranks = kind.ranks(spec)
    return [at for each in spec.replicas() for at in _rank_devices(each.devices, ranks, has_gpu)]


def estimate_memory(
    kind: ModelKind, spec: ModelSpec, checkpoint: CheckpointSize, cards: Mapping[str, Card]
) -> Memory:
    """For all replicas of a model that has not been measured."""
    memory: Counter[str] = Counter()
    for device in model_devices(kind, spec, bool(cards)):
        memory[HOST] += PROCESS_BYTES
        memory[device] += kind.memory(spec, checkpoint, device != HOST) // kind.ranks(spec)
        if device != HOST:
            capacity = cards[device].capacity if device in cards else 0
            memory[device] += CUDA_CONTEXT_BYTES + workspace_bytes(capacity)
    return dict(memory)


def models_to_unload(needed: Memory, free: Memory, residents: Sequence[ResidentModel]) -> list[str]:
    """Those that must make room, least recently used first. Raises if all that can are too few.

    A device that is not in `free` could not be measured, and limits nothing.
    """

    def short_on(leaving: Iterable[ResidentModel]) -> list[str]:
        room = Counter(free)
        for model in leaving:
            room.update(model.memory)
        return [device for device in needed if device in free and needed[device] > room[device]]

    leaving = sorted((each for each in residents if each.can_unload), key=lambda m: m.last_used)
    if short := short_on(leaving):
        raise InsufficientMemory(_shortage(short[0], needed, free, residents))
    for model in leaving[::-1]:  # the most recently used have the first chance to stay
        if not short_on(others := [other for other in leaving if other is not model]):
            leaving = others
    return [model.name for model in leaving]


def _rank_devices(devices: tuple[str, ...], ranks: int, has_gpu: bool) -> list[str]:
    if devices in ((), ("auto",)):
        return [f"cuda:{rank}" if has_gpu else HOST for rank in range(ranks)]
    named = ["cuda:0" if device == "cuda" else device for device in devices]
    return named * (ranks // len(named))


def _shortage(device: str, needed: Memory, free: Memory, residents: Sequence[ResidentModel]) -> str:
    holders = [model for model in residents if model.memory.get(device)]
    room = free[device] + sum(model.memory[device] for model in holders if model.can_unload)
    staying = ", ".join(
        f"{model.name} holds {gigabytes(model.memory[device])}"
        for model in holders
        if not model.can_unload
    )
    return (
        f"it needs {gigabytes(needed[device])} of "
        f"{'memory' if device == HOST else f'the memory of {device}'}, "
        f"and {gigabytes(max(0, room))} can be had" + (f" ({staying})" if staying else "")
    )
